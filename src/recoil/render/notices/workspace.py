"""The words for reading, writing and listing the project's files."""

from collections.abc import Callable
from functools import partial

from recoil.model.notices import calls as call_notices
from recoil.model.notices import workspace as kinds
from recoil.model.results import call_text
from recoil.render.notices import Wording, word


def _naming_python(sentence: str) -> Callable[[], str]:
    return lambda: sentence.format(word(call_notices.python_tool()))


def _remaining(action: str, unit: str, path: str, offset: int, total: int) -> str:
    more = call_text("files", action=action, path=path, offset=offset)
    return f"{total - offset} of {total} {unit} remain: {more}"


WORDING: Wording = {
    kinds.kept_crlf: "The file has CRLF line ends, so the new text got them too.",
    kinds.replaced_file: "It overwrote the file that was there.",
    kinds.list_project: "Paths are relative to the project; `files list` shows what is there.",
    kinds.list_folder: "Name a file in it; `files list` shows them.",
    kinds.read_parent: "Check which part of the path is a file; `files read` reads one.",
    kinds.keep_secret: _naming_python(
        "Append the new lines only, or edit the file with {}, which sees the real value."
    ),
    kinds.edit_beside_secret: _naming_python(
        "Edit only the text beside it, or change the file with {}, which sees the real value."
    ),
    kinds.write_bytes: _naming_python("Remove it, or write the bytes with {}."),
    kinds.open_in_python: _naming_python("Open it with {}."),
    kinds.not_utf8: _naming_python(
        "\ufffd stands for bytes that are not UTF-8. Edit such a file with {}."
    ),
    kinds.scale_image: _naming_python(
        "In {}, end a cell with PIL.Image.open(path), which shows it scaled down."
    ),
    kinds.file_empty: "The file is empty.",
    kinds.folder_empty: "The folder is empty.",
    kinds.past_last_entry: "The folder has only {total} entries. Use a lower offset.",
    kinds.more_bytes: partial(_remaining, "read", "bytes"),
    kinds.more_entries: partial(_remaining, "list", "entries"),
}
