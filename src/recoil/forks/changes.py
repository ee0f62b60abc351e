"""A fork's changes, read from its folder alone. No overlay is mounted, and no server is needed."""

import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from recoil.errors import ErrorCode, RecoilError
from recoil.file_undo import diffs, git_index
from recoil.file_undo.changes import Change, ChangeKind
from recoil.file_undo.history import FileHistory, describe_version
from recoil.file_undo.versions import (
    MAX_SMALL_BYTES,
    UNKNOWN,
    Version,
    is_file,
    is_folder,
    same,
    same_content,
)
from recoil.forks.origins import Origins, stamp
from recoil.forks.places import Place
from recoil.forks.stored import StoredFork
from recoil.forks.upper_layers import hides_lower, in_upper, is_opaque, is_whiteout, walk
from recoil.forks.versions import read_at, status_at, version_at
from recoil.kernel import database_files
from recoil.sandbox.layout import is_within
from recoil.sandbox.linux.overlay_layers import Layer

# Git's index of about half a million files.
MAX_INDEX_BYTES = 64 * MAX_SMALL_BYTES


@dataclass(frozen=True)
class ForkChange:
    """One path that a fork has changed. A missing path has None for its version."""

    path: Path
    place: Place
    before: Version | None
    after: Version | None
    # The entry in the upper layer that holds `after`.
    entry: Path
    # Other versions that `after` was made from, or of the fork's own that were adopted earlier.
    supersedes: tuple[Version | None, ...] = ()
    # True for a side effect of reading, such as Git's refresh of its index.
    is_incidental: bool = False

    @property
    def is_listed(self) -> bool:
        is_hidden = self.is_incidental or self.place is Place.PRIVATE
        return not (is_hidden or same(self.before, self.after))

    def as_change(self) -> Change:
        """The change in the form that the file history lists."""
        before, after = self.before, self.after
        kind: ChangeKind = "created" if before is None else "deleted"
        if before and after:
            is_alike = stat.S_IFMT(before.mode) == stat.S_IFMT(after.mode)
            kind = "changed" if is_alike and same_content(before, after) else "overwritten"
        slash = "/" if is_folder(after or before) else ""
        return Change(f"{self.path}{slash}", kind, before=before, after=after)


def listed_changes(fork: StoredFork, *, since: int = -1) -> list[ForkChange]:
    """What there is to review: each of the user's paths that differs from where the fork began."""
    return [change for change in changes_of(fork, since=since) if change.is_listed]


def changes_of(fork: StoredFork, *, since: int = -1, private: bool = False) -> list[ForkChange]:
    """The changes since the start of the fork `fork.lineage[since]`, sorted by path.

    With `private`, also those to the temporary folder and to programs' settings. The time grows
    with the size of the changes, not with that of the project.
    """
    journals = fork.origins()[since:]
    found = []
    try:
        for path, layer in sorted(_candidates(fork.layers(), journals).items()):
            place = fork.record.places.of(path)
            if place and place is not Place.CACHE and (private or place is not Place.PRIVATE):
                found.append(_change(fork, journals, layer, path, place))
    except OSError as error:
        raise RecoilError(
            ErrorCode.FILE_ERROR,
            f"The fork's changes cannot be read, at {error.filename}: {error.strerror}.",
            f"Make that readable in the fork. Its changed files lie under {fork.folder}.",
        ) from error
    return list(filter(None, found))


def contents(fork: StoredFork, change: ForkChange, limit: int) -> tuple[bytes | None, bytes | None]:
    """Both versions of a file. One is None if it is no file, is over `limit`, or was not kept."""
    before = None
    if change.before and is_file(change.before) and change.before.size <= limit:
        before = read_at(fork.original(change.before.digest), limit)
        if before is None and same(version_at(change.path), change.before):
            before = read_at(change.path, limit)
    return before, read_at(change.entry, limit) if is_file(change.after) else None


def diff(fork: StoredFork, change: ForkChange, history: FileHistory) -> str:
    """A unified diff with secrets masked. One line, for what is not text or is not kept."""
    path, versions = str(change.path), (change.before, change.after)
    texts = [
        "" if version is None else None if content is None else history.masked_text(path, content)
        for version, content in zip(versions, contents(fork, change, diffs.MAX_BYTES), strict=True)
    ]
    name, (old, new) = history.name(path), texts
    before, after = (history.name(describe_version(version)) for version in versions)
    sizes = f"{name}: {before} before, {after} after"
    if old is None or new is None:
        return f"{sizes}; not text of which both versions are kept"
    return diffs.unified(name, old, new) or sizes


def at_or_under(
    changes: list[ForkChange], project: Path, path: str
) -> tuple[Path, list[ForkChange]]:
    """`path` as an absolute one, and the changes there. RecoilError if there are none."""
    top = Path(os.path.normpath(project / path))
    if chosen := [each for each in changes if is_within(each.path, [top])]:
        return top, chosen
    cause = f"{path[:300]!r} is not among the fork's changes."
    raise RecoilError(ErrorCode.FILE_ERROR, cause, "List its changes without a path.")


def _change(
    fork: StoredFork, journals: Sequence[Origins], layer: Layer, path: Path, place: Place
) -> ForkChange | None:
    entry = in_upper(layer, path)
    status = status_at(entry)
    noted = [journal.began.get(path) for journal in journals if journal.knows(path)]
    if not noted and _is_recoils_doing(path, status, journals):
        return None
    if status is None and not hides_lower(layer, path) and status_at(path):
        return None  # The fork still sees the real file.
    after = None if status is None or is_whiteout(status) else version_at(entry)
    if noted:
        before = noted[0]
    elif is_folder(after) and is_folder(version_at(path)):
        return None  # The overlay has copied the folder, to hold a file that changed.
    else:
        before = _real_if_older(path, fork.record.began)
    adopted = [version for journal in journals for version in journal.adopted.get(path, ())]
    earlier = tuple(version for version in (*noted[1:], *adopted) if not same(version, after))
    if same(before, after) and not earlier:
        return None
    if path.name.lower() == ".git" and after and not is_folder(after):
        place = Place.GIT_CONTROL
    change = ForkChange(path, place, before, after, entry, earlier)
    return replace(change, is_incidental=_is_incidental(fork, change))


def _is_incidental(fork: StoredFork, change: ForkChange) -> bool:
    path = str(change.path)
    if git_index.is_git_index(path):
        before, after = contents(fork, change, MAX_INDEX_BYTES)
        return bool(before and after and git_index.stages_the_same(before, after))
    # Opening an SQLite database makes its index, and an empty log.
    is_empty = not any(version.size for version in (change.before, change.after) if version)
    return path.endswith(database_files.INDEX_SUFFIX) or (path.endswith("-wal") and is_empty)


def _candidates(layers: list[Layer], journals: Sequence[Origins]) -> dict[Path, Layer]:
    """Every path that the fork may have changed, with the layer that covers it."""
    paths = {path for journal in journals for path in journal.began}
    hidden = {path for journal in journals for path in journal.hidden}
    for layer in layers:
        for entry, status in walk(layer.upper):
            paths.add(path := layer.lower / entry.relative_to(layer.upper))
            copies = [journals[0].inherited]
            if not stat.S_ISDIR(status.st_mode):  # A folder's stamp stays when it is replaced.
                copies += [journal.copied for journal in journals]
            if path not in hidden and all(each.get(path) != stamp(status) for each in copies):
                paths.update(_covered_by(entry, status, path))
    covering = ((path, _layer_of(path, layers)) for path in paths)
    return {path: layer for path, layer in covering if layer}


def _layer_of(path: Path, layers: list[Layer]) -> Layer | None:
    return next((layer for layer in reversed(layers) if is_within(path, [layer.lower])), None)


def _covered_by(entry: Path, status: os.stat_result, path: Path) -> Iterator[Path]:
    """What is in the real folder `path`, if the fork has deleted or replaced that folder."""
    if not stat.S_ISDIR(status.st_mode) or is_opaque(entry):
        yield from (inner for inner, _ in walk(path))


def _is_recoils_doing(
    path: Path, status: os.stat_result | None, journals: Sequence[Origins]
) -> bool:
    """Whether the entry, or the lack of one, only keeps the fork's view as it was at its start."""
    hidden = [journal.hidden for journal in journals]
    if status is None:
        # The journal has all that the fork saw in a folder which it has removed or renamed.
        noted = [journal.began.keys() for journal in journals]
        return any(not each.isdisjoint(path.parents) for each in (*hidden, *noted))
    if is_whiteout(status) and any(path in each for each in hidden):
        return True
    # What a later fork has inherited is the work of an earlier one, and so does count.
    copies = [journals[0].inherited, *(journal.copied for journal in journals)]
    return any(each.get(path) == stamp(status) for each in copies)


def _real_if_older(path: Path, began: float) -> Version | None:
    """For a change whose call was not seen: the real file stands in, if it cannot have changed."""
    status = status_at(path)
    if status and not stat.S_ISDIR(status.st_mode) and status.st_ctime >= began:
        return UNKNOWN
    return version_at(path)
