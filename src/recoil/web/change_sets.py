"""A list of changed files as the page shows it: by kind, with folders folded, and searchable."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from recoil.errors import ErrorCode, RecoilError
from recoil.file_undo.changes import Change, ChangeKind

# In the order shown: what destroys data comes first.
KINDS: tuple[ChangeKind, ...] = ("deleted", "overwritten", "renamed", "changed", "created")

# Gives a file's contents before and after. One is None if it is no file, or was not kept.
ReadContents = Callable[[str], tuple[bytes | None, bytes | None]]


@dataclass(frozen=True)
class Row:
    """One changed file, or a folder with several files whose changes are of one kind."""

    kind: ChangeKind
    # A folder's path ends in a slash.
    path: str
    count: int = 1
    # None for a folder.
    change: Change | None = None


class ChangeSet:
    """The net change of some steps, or of a fork. Paths in the project are relative to it.

    The paths are the real ones. A template masks them when it shows them.
    """

    def __init__(self, project: Path, changes: Iterable[Change], read: ReadContents) -> None:
        self._prefix, self._read = os.path.join(project, ""), read
        self.changes = [
            replace(each, path=self.relative(each.path), to=each.to and self.relative(each.to))
            for each in changes
        ]

    def relative(self, path: str) -> str:
        return path.removeprefix(self._prefix) or "./"

    @cached_property
    def paths(self) -> frozenset[str]:
        return frozenset(path for each in self.changes for path in (each.path, each.to) if path)

    @cached_property
    def listed(self) -> list[Change]:
        """The changes, without each folder that was made or deleted along with its contents."""
        filled = {(each.kind, _parent(each.path)) for each in self.changes}
        return [each for each in self.changes if each.to or (each.kind, each.path) not in filled]

    @cached_property
    def top_rows(self) -> list[Row]:
        return [row for kind in KINDS for row in self.rows(kind)]

    def counts(self, text: str = "") -> dict[ChangeKind, int]:
        counted = Counter(each.kind for each in _matching(self.listed, text))
        return {kind: counted[kind] for kind in KINDS if counted[kind]}

    def mentions(self, text: str) -> bool:
        return any(_matching(self.changes, text))

    def rows(self, kind: str, folder: str = "", text: str = "") -> list[Row]:
        """What lies directly in `folder`, of the changes of `kind` whose path has `text`."""
        groups: dict[str, list[Change]] = {}
        for each in _matching(self.listed, text):
            if each.kind == kind and each.path.startswith(folder):
                name, slash, _ = each.path[len(folder) :].partition("/")
                groups.setdefault(name + slash, []).append(each)
        return sorted(map(_row, groups.values()), key=lambda row: row.change is not None)

    def find(self, kind: str, path: str) -> Change:
        for each in self.changes:
            if (each.kind, each.path) == (kind, path):
                return each
        cause = f"{path[:300]!r} is not among those changes."
        raise RecoilError(ErrorCode.FILE_ERROR, cause, "Reload the page.")

    def contents(self, change: Change) -> tuple[bytes | None, bytes | None]:
        return self._read(os.path.join(self._prefix, change.path))

    def paths_for(self, picks: Iterable[tuple[str, str]], text: str = "") -> list[str]:
        """The paths to revert for the picked rows, each of which is a kind and a path.

        A folder's path covers all that changed in it. So a folder is replaced by its picked files
        if it also has changes that were not picked, or that the search for `text` hides.
        """
        picked = set(picks)
        chosen = {
            (each.kind, each.path)
            for each in _matching(self.changes, text)
            if any((each.kind, top) in picked for top in ("", each.path, *_parents(each.path)))
        }
        others = (each for each in self.listed if (each.kind, each.path) not in chosen)
        mixed = {folder for each in others for folder in _parents(each.path)}
        paths = {path for _, path in chosen if path not in mixed}
        # A renamed folder goes back only by its own path.
        for each in self.changes:
            if each.to and (each.kind, each.path) in chosen:
                paths |= {each.path, each.to}
        return sorted(path for path in paths if paths.isdisjoint(_parents(path)))


def _matching(changes: Iterable[Change], text: str) -> Iterable[Change]:
    text = text.casefold()
    if not text:
        return changes
    return (each for each in changes if text in f"{each.path}\0{each.to or ''}".casefold())


def _parent(path: str) -> str:
    return path[: path.rstrip("/").rfind("/") + 1]


def _parents(path: str) -> Iterator[str]:
    while path := _parent(path):
        yield path


def _row(group: Sequence[Change]) -> Row:
    """The row for changes whose paths start with the same name."""
    first = group[0]
    if len(group) == 1:
        return Row(first.kind, first.path, change=first)
    paths = [each.path for each in group]
    folder = _parent(min(paths) + "x")
    while not max(paths).startswith(folder):
        folder = _parent(folder)
    return Row(first.kind, folder, len(group))
