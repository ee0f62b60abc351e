"""The words for changes to files."""

import shlex
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from recoil.model.results import call_text
from recoil.render.notices import Wording

# The first few paths, as "names", and how many "more" there are.
Paths = Mapping[str, Any]

_REASONS = {
    "edited": "changed since",
    "busy": "still being written",
    "not_kept": "its old contents were not kept",
    "not_empty": "holds other files",
    "forbidden": "no longer writable",
    "open": "its database is open; use undo with files=true",
    "tied": "goes back only with another that was left",
    "no_room": "no room to keep its present contents",
}


def listing(path: str, kind: str, kept: bool, to: str | None) -> str:
    line = f"{kind} {path} -> {to}" if to else f"{kind} {path}"
    return line if kept else f"{line} (old contents not kept)"


def author(session: str | None, cell: int | None, is_revert: bool) -> str:
    if is_revert:
        return "a revert"
    return f"cell {cell} of session {session!r}" if cell else str(session)


def _names(paths: Paths) -> str:
    listed = ", ".join(paths["names"])
    return f"{listed} and {paths['more']:,} more" if paths["more"] else listed


def _sentence(**lists: Paths) -> str:
    text = "; ".join(f"{verb} {_names(paths)}" for verb, paths in lists.items() if paths["names"])
    return text and f"{text[0].upper()}{text[1:]}."


def _call(action: str, session: str | None, cell: int | None, **more: Any) -> str:
    where = {"session": None if session == "default" and cell else session, "cell": cell, **more}
    return call_text("session", action=action, **{k: v for k, v in where.items() if v})


def _changed(
    session: str,
    cell: int | None,
    paths: Mapping[str, Paths],
    not_kept: Paths,
    partial: str | None = None,
    crashed: bool = False,
    **_: object,
) -> str:
    """New files alone need no line, unless a crash leaves the agent unsure of what was done."""
    shown = paths if crashed else {kind: paths[kind] for kind in ("overwritten", "deleted")}
    lists = {kind.replace("overwritten", "overwrote"): each for kind, each in shown.items()}
    if not (parts := [_sentence(**lists)])[0] and not not_kept["names"]:
        return ""
    if not_kept["names"]:
        reason = "Too large for --file-history-mb or the disk, unreadable, or an environment"
        parts.append(f"{reason}, so not kept: {_names(not_kept)}.")
    parts.append(f"To take back: {_call('revert', session, cell)}.")
    if partial:
        parts.append(_partial(partial))
    return " ".join(filter(None, parts))


def _partial(reason: str) -> str:
    return f"File undo is partial ({reason}): it misses C libraries and other programs."


def _listed(
    session: str | None,
    cell: int | None,
    is_revert: bool,
    time: float,
    path: str | None,
    offset: int,
    more: int,
    **_: object,
) -> str:
    moment = f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S} UTC"
    text = f"By {author(session, cell, is_revert)}, at {moment}."
    following = _call("changes", session, cell, path=path, offset=offset)
    return f"{text} {more:,} more lines: {following}." if more else text


def _reverted(
    restored: Paths, removed: Paths, left: Sequence[Sequence[str]], all_left: int, project: str
) -> str:
    lines = [_sentence(restored=restored, removed=removed) or "No file was changed."]
    if left:
        named = [f"{path} ({_REASONS.get(why, why)})" for path, why, _ in left]
        lines.append(f"Left alone: {_names({'names': named, 'more': all_left - len(left)})}.")
    for path, _, record in [each for each in left if each[1] == "edited" and each[2]][:1]:
        words = ("recoil", "changes", record, "--old", "--path", path, "--project", project)
        lines.append(f"The user can print its old copy with: {shlex.join(words)}")
    return "\n".join(lines)


def _none(session: str | None, cell: int | None) -> str:
    whose = f" by {author(session, cell, False)}" if session else ""
    return f"No change to a file is on record{whose}."


WORDING: Wording = {
    "files_changed": _changed,
    "files_listed": _listed,
    "files_reverted": _reverted,
    "files_stay": lambda paths, session, cell, **_: (
        f"The undone cells changed {_names(paths)}. "
        f"To take back those of cell {cell}: {_call('revert', session, cell)}."
    ),
    "files_forgotten": "Some changes to files stay: their record has made way for newer ones.",
    "files_unrecorded": lambda reason, paths: (
        f"Changes to {_names(paths)} could not be recorded ({reason}), and may not be revertible."
    ),
    "files_partial": _partial,
    "files_missed": "A process refused inspection, so its changes to files were not recorded.",
    "files_maybe_missed": "Some changes to files may not have been recorded ({reason}).",
    "files_unclosed": lambda seconds: (
        "The interpreter ended before it had closed its open files"
        + (f" (it gets {seconds:g} s for that)" if seconds else "")
        + ", so they may be incomplete. Check them; next time, close them in a cell first."
    ),
    "no_file_changes": _none,
}
# For the toolsets that stand in for other servers, whose replies have no such lines.
UNSAID: dict[str, Any] = dict.fromkeys(
    ("files_changed", "files_missed", "files_maybe_missed", "files_unrecorded", "files_stay"), ""
)
