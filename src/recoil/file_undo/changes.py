"""What a run of records did to each path, in sum."""

import stat
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os.path import basename, dirname, isfile
from typing import Literal

from recoil.file_undo.records import FileRecordLog, PathEntry
from recoil.file_undo.states import FileState, is_file, is_folder, same, same_content

Kind = Literal["created", "overwritten", "changed", "renamed", "deleted"]


@dataclass(frozen=True)
class Change:
    """A folder's `path` ends in a slash. "changed" is for a new mode or for added text."""

    path: str
    kind: Kind
    # Can it be put back?
    kept: bool = True
    # Where a renamed file went.
    to: str | None = None


def summarize(records: Iterable[FileRecordLog]) -> list[Change]:
    """The records come oldest first."""
    spans: dict[str, PathEntry] = {}
    lost, overwritten = set(), set()
    moves: dict[str, str] = {}
    for record in records:
        moves |= (own_moves := record.moves())
        for entry in record.changes():
            if entry.path not in spans and not record.can_restore(entry, own_moves):
                lost.add(entry.path)
            if not entry.appended:
                overwritten.add(entry.path)
            spans.setdefault(entry.path, PathEntry(entry.path, entry.before)).after = entry.after
    moves = _with_folders(moves, spans)
    changes, arrivals = dict[str, Change](), set(moves.values())
    for path, span in sorted(spans.items()):
        kind = _kind(span.before, span.after, path in overwritten)
        slash = "/" if is_folder(span.before or span.after) else ""
        database = path.removesuffix("-wal").removesuffix(".wal").removesuffix("-shm")
        if path in moves and kind == "deleted":
            changes[path] = Change(path + slash, "renamed", to=moves[path] + slash)
        elif kind and database != path and (database in spans or isfile(database)):
            # Merely opening a database makes these two, and reading it changes its -shm.
            if path.endswith("wal") and span.after and span.after.size:
                changes.setdefault(database, Change(database, "overwritten", path not in lost))
        elif kind and not (kind == "created" and path in arrivals):
            changes[path] = Change(path + slash, kind, path not in lost)
    # And `git status` rewrites the index.
    return [] if all(path.endswith("/.git/index") for path in changes) else list(changes.values())


def _with_folders(moves: dict[str, str], spans: dict[str, PathEntry]) -> dict[str, str]:
    """Add the folders that were renamed with those files, and their symlinks and empty folders."""

    def note(old: str, new: str) -> bool:
        gone, made = spans.get(old), spans.get(new)
        if old in moves or not (gone and made) or gone.after or not same(gone.before, made.after):
            return False
        moves[old] = new
        return True

    for old, new in list(moves.items()):
        while note(old := dirname(old), new := dirname(new)):
            pass
    for path in sorted(spans):
        if dirname(path) in moves:
            note(path, f"{moves[dirname(path)]}/{basename(path)}")
    return moves


def _kind(before: FileState | None, after: FileState | None, overwritten: bool) -> Kind | None:
    if same(before, after) and not (before and after and _may_differ(before, after)):
        return None
    if before is None or after is None:
        return "created" if before is None else "deleted"
    if stat.S_IFMT(before.mode) != stat.S_IFMT(after.mode):
        return "overwritten"
    is_intact = same_content(before, after) and before.mode != after.mode
    return "overwritten" if overwritten and not is_intact else "changed"


def _may_differ(before: FileState, after: FileState) -> bool:
    """Large files can be replaced by others of the same size and time."""
    is_hashed = before.digest and after.digest
    return is_file(before) and not is_hashed and before.touched != after.touched


def outermost(changes: Sequence[Change]) -> list[str]:
    """The paths, without what lies in a folder that is among them, or in a repository's store."""
    names: list[str] = []
    folder = ""
    for path in sorted(change.path for change in changes):
        top, git, inner = path.partition(".git/")
        is_in_store = bool(inner) and top[-1:] in ("", "/")
        path = top + git if is_in_store else path
        if not (folder and path.startswith(folder)):
            names.append(f"files in {path}" if is_in_store else path)
            folder = path if path.endswith("/") else ""
    return names
