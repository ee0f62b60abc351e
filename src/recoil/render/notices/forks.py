"""The words for the files of forks."""

from collections.abc import Sequence

from recoil.base.text import counted
from recoil.model.notices import forks as kinds
from recoil.model.notices.files import Paths
from recoil.model.results import call_text
from recoil.render.notices import Wording
from recoil.render.notices.files import left_alone, sentence, with_reasons
from recoil.render.notices.replay import cell_ranges

_ALTERNATIVE = "To try alternatives, use checkpoint, and restore with files=true."


def adopt_call(name: str, **more: str) -> str:
    return call_text("session", action="adopt", name=name, **more)


def _kept(name: str, count: int, days: float) -> str:
    period = f"for {days:g} days" if days else "until the server ends"
    return (
        f"Fork {name!r} ended with {counted(count, 'change')} to files that nobody adopted, kept "
        f"{period}: {adopt_call(name)}."
    )


def _changes(name: str, path: str | None, offset: int, more: int) -> str:
    text = f"Fork {name!r} against where it began."
    where = {"session": name, **({"path": path} if path else {})}
    following = call_text("session", action="changes", **where, offset=offset)
    return f"{text} {more:,} more lines: {following}." if more else text


def _adopted(
    name: str,
    with_memory: bool,
    written: Paths,
    removed: Paths,
    left: Sequence[Sequence[str]],
    all_left: int,
) -> str:
    if with_memory:
        opening = f"Adopted fork {name!r} with its memory, and closed it."
        way_back = "undo with files=true"
    else:
        opening, way_back = f"Adopted files of fork {name!r}; memory is as it was.", "revert"
    files = sentence(wrote=written, removed=removed)
    parts = [opening, files or "No file was changed.", left_alone(left, all_left)]
    if with_memory or files:
        parts.append(f"To take it back, use {way_back}.")
    return " ".join(filter(None, parts))


def _adopt_by_path(name: str, has_others: bool) -> str:
    merge = "Merge by hand: changes with `name` and `path` shows the fork's side."
    return (
        f"{merge} To take the other files: {adopt_call(name, path='.')}." if has_others else merge
    )


WORDING: Wording = {
    kinds.fork_cannot_have_files: lambda why: (
        f"This fork shares its parent's files, since {why}. {_ALTERNATIVE}"
    ),
    kinds.fork_without_own_files: (
        f"Leave `files` out to share them. {_ALTERNATIVE} `recoil doctor` says what would help."
    ),
    kinds.written_in_fork: lambda session: (
        f"That went to the fork's own files. The user's stay as they are until "
        f"{adopt_call(session)}."
    ),
    kinds.installed_from_fork: "Packages are not the fork's own: this reaches every session.",
    kinds.relatives_wrote: lambda paths, other: (
        f"Session {other!r} has also written {', '.join(paths)}: the two share their files."
    ),
    kinds.inherited_changes_stay: "Changes to files from before the fork was made stay.",
    kinds.fork_files_kept: _kept,
    kinds.fork_files_dropped: lambda name, count: (
        f"Fork {name!r} had {counted(count, 'change')} to files that nobody adopted. They could "
        "not be kept within --file-history-mb."
    ),
    kinds.fork_unchanged: "Fork {name!r} has no changes to files.",
    kinds.fork_changes: _changes,
    kinds.adopted: _adopted,
    kinds.cells_displaced: lambda cells: (
        f"That memory has nothing from this session's {cell_ranges(cells)}, run since the fork."
    ),
    kinds.adoption_conflicts: lambda left, all_left: f"In the way: {with_reasons(left, all_left)}.",
    kinds.adopt_by_path: _adopt_by_path,
    kinds.fork_sees_change: (
        "Fork {name!r} sees another session's change to {path}, and perhaps more: it could not be "
        "given a copy ({reason})."
    ),
}
