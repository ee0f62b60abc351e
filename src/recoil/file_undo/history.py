"""Listing, comparing and reverting one project's changes. It needs no server."""

import io
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, get_args

from recoil.base.paths import Paths
from recoil.base.safe_files import open_parent, open_regular
from recoil.errors import ErrorCode, RecoilError
from recoil.file_undo import diffs
from recoil.file_undo.changes import Change, Kind, outermost, summarize
from recoil.file_undo.recording import Recording
from recoil.file_undo.records import FileRecordLog, Header, PathEntry, read_header, read_record
from recoil.file_undo.reverting import Revert
from recoil.file_undo.scope import Scope
from recoil.file_undo.states import FileState, is_file, look_at, same
from recoil.file_undo.store import Store, new_id, time_of
from recoil.masking import Masker
from recoil.masking.dotenv import learn_from_dotenv
from recoil.model.notices import Notice, notice

_NAMED = 5
_LOCK_SECONDS = 60


class FileHistory:
    """Paths are relative to the project, or absolute. `ids` name records, in any order.

    Without a `scope`, which is for the user's own commands, any path that was recorded will do.
    """

    def __init__(self, store: Store, masker: Masker, scope: Scope | None = None) -> None:
        self.store = store
        self._masker = masker
        self._scope = scope or Scope([Path("/")])
        self._prefix = os.path.join(store.project, "")

    def headers(self, since: str = "") -> Iterator[tuple[str, Header]]:
        """Each record's id and header, newest first."""
        for record_id in self.store.ids():
            if record_id >= since and (header := read_header(self.store.log(record_id))):
                yield record_id, header

    def latest(self, wanted: Callable[[Header], bool] = lambda header: True) -> list[str]:
        """The records of the latest such cell, job or revert that changed anything."""
        group, ids = "", []
        for record_id, header in self.headers():
            if record_id < group:
                break
            if header.group >= group and wanted(header):
                if header.group == group:
                    ids.append(record_id)
                elif summarize(self._read([record_id])):
                    group, ids = header.group, [record_id]
        return ids

    def with_repeats(self, ids: Sequence[str]) -> list[str]:
        """These records and those of the same cells between them, which a notice may leave out."""
        first, last = min(ids), max(ids)
        between = (each for each in self.store.ids() if first <= each <= last)
        groups = {each: h.group for each in between if (h := read_header(self.store.log(each)))}
        wanted = {groups.get(each) for each in ids}
        return [each for each, group in groups.items() if group in wanted]

    def changes(self, ids: Sequence[str], path: str | None = None) -> list[Change]:
        """With `path`, only what is at it or under it."""
        wanted = self._matcher(path)
        found = summarize(self._read(ids))
        return self._shown([c for c in found if wanted(c.path) or (c.to and wanted(c.to))])

    def whose(self, ids: Sequence[str]) -> dict[str, Any]:
        """For a notice: who made the newest of these records, and when."""
        header = read_header(self.store.log(max(ids))) or Header("")
        by = {"session": header.session, "cell": header.cell, "is_revert": bool(header.reverts)}
        return {**by, "time": time_of(max(ids))}

    def describe(self, recordings: Sequence[Recording], **more: object) -> list[Notice]:
        """A notice of what one cell or job has just changed, if anything."""
        changes, header = self._shown(summarize(recordings)), recordings[0].header
        if failure := next((each.failure for each in recordings if each.failure), None):
            return [notice("files_unrecorded", reason=failure, paths=brief(changes))]
        fields = {
            "ids": [each.id for each in recordings],
            "paths": {k: brief([c for c in changes if c.kind == k]) for k in get_args(Kind)},
            "not_kept": brief([change for change in changes if not change.kept]),
        }
        said = notice("files_changed", session=header.session, cell=header.cell, **fields, **more)
        return [said] if changes else []

    def _shown(self, changes: Sequence[Change]) -> list[Change]:
        return [
            replace(change, path=self._name(change.path), to=change.to and self._name(change.to))
            for change in changes
        ]

    def diff_if_file(self, ids: Sequence[str], path: str) -> str | None:
        """None for a folder with changes in it, or a renamed file: those are better listed."""
        changes = self.changes(ids, path)
        is_file = all(c.path == self._name(self._real(path)) and not c.to for c in changes)
        return self.diff(ids, path) if is_file else None

    def diff(self, ids: Sequence[str], path: str) -> str:
        """Unified and masked. One line, for what is not text or is no longer known."""
        real = self._real(path)
        spans = [(r, r.entries[real]) for r in self._read(ids) if real in r.entries]
        if not spans or not self._scope.allows(real):
            raise self._unchanged(path)
        (record, first), after = spans[0], spans[-1][1].after
        name = self._name(real)
        sizes = f"{name}: {_describe(first.before)} before, {_describe(after)} after"
        try:
            old = self._text(real, first.before, lambda: self._open_old(record, first))
            new = self._text(real, after, lambda: self._open_version(real, after, max(ids)))
        except (OSError, RecoilError):
            return f"{sizes}; not both versions are kept"
        if old is None or new is None:
            return self._masker.mask(f"{sizes}; not text that can be compared")
        return diffs.unified(name, old, new) or self._masker.mask(sizes)

    def old_contents(self, ids: Sequence[str], path: str) -> tuple[BinaryIO, int]:
        """An open file, and how much of it is the old version. Nothing is masked."""
        real = self._real(path)
        for record in self._read(ids):
            if (entry := record.entries.get(real)) and entry.before and is_file(entry.before):
                return self._open_old(record, entry), entry.before.size
        raise self._unchanged(path)

    def _open_old(self, record: FileRecordLog, entry: PathEntry) -> BinaryIO:
        if record.has_copy(entry):
            return record.open_copy(entry)
        if not record.can_restore(entry, moves := record.moves()):
            cause = f"The old contents of {self._name(entry.path)} were not kept."
            raise RecoilError(ErrorCode.FILE_ERROR, cause, "Use a backup.")
        path = moves.get(entry.path, entry.path)
        return self._open_version(path, record.entries[path].after, record.log.stem)

    def revert(
        self, ids: Sequence[str], path: str | None = None, *, for_undo: bool = False
    ) -> Notice:
        """What cannot go back is left, and named in the notice."""
        import filelock

        wanted = self._matcher(path)
        self.store.create()
        try:
            with filelock.FileLock(self.store.folder.with_suffix(".lock"), timeout=_LOCK_SECONDS):
                records = self._read(ids)
                if not any(wanted(entry.path) for r in records for entry in r.changes()):
                    raise self._unchanged(path)
                header = records[-1].header
                if records[-1].cut_at and header.reverts:  # It was killed: start it over.
                    records = self._read([*ids, *header.reverts])
                else:
                    header = replace(header, group=new_id(), cell=None, reverts=tuple(ids))
                return self._revert(records, wanted, header, for_undo)
        except filelock.Timeout:
            cause = "Another revert is still running in this project."
            raise RecoilError(ErrorCode.FILE_ERROR, cause, "Try again when it ends.") from None

    def _revert(
        self,
        records: list[FileRecordLog],
        wanted: Callable[[str], bool],
        header: Header,
        for_undo: bool,
    ) -> Notice:
        for record in records:
            record.complete()
        recording = Recording(self.store, header)
        recording.start()
        revert = Revert(recording, self._scope, for_undo=for_undo)
        try:
            revert.take_back(records, wanted)
        finally:
            recording.finish(trim=True)
        done = self._shown(summarize([recording]))
        left = [(self._name(path), *why) for path, why in sorted(revert.left.items())]
        return notice(
            "files_reverted",
            restored=brief([replace(c, path=c.to or c.path) for c in done if c.kind != "deleted"]),
            removed=brief([change for change in done if change.kind == "deleted"]),
            left=sorted(left, key=lambda each: each[1] in ("tied", "not_empty"))[: 4 * _NAMED],
            all_left=len(left),
            project=str(self.store.project),
        )

    def _read(self, ids: Sequence[str]) -> list[FileRecordLog]:
        """Oldest first, without those that have been deleted."""
        records = []
        for log in map(self.store.log, sorted(set(ids))):
            with suppress(FileNotFoundError):
                if log.stem.isalnum() and (header := read_header(log)):
                    records.append(read_record(log, header))
        return records

    def _open_version(self, path: str, state: FileState | None, since: str) -> BinaryIO:
        """The file as it was in `state`: what is there now, or what a later change saved."""
        if same(look_at([path])[path], state):
            with open_parent(Path(path)) as place:
                return open(place.open(os.O_RDONLY), "rb")
        for record_id in reversed([each for each in self.store.ids() if each > since]):
            for record in self._read([record_id]):
                entry = record.entries.get(path)
                if entry and entry.changed and same(entry.before, state):
                    return self._open_old(record, entry)
        raise FileNotFoundError(path)

    def _text(
        self, path: str, state: FileState | None, opened: Callable[[], BinaryIO]
    ) -> str | None:
        if state is None:
            return ""
        if not is_file(state) or state.size > diffs.MAX_BYTES:
            return None
        with opened() as file:
            content = file.read(state.size)
        if b"\0" in content:
            return None
        learn_from_dotenv(self._masker, path, io.BytesIO(content))
        return self._masker.mask(content.decode("utf-8-sig", "replace"))

    def _real(self, path: str) -> str:
        """Only folders are resolved, since the path may itself have been a symlink."""
        with suppress(ValueError):
            parent, name = os.path.split(os.path.normpath(self.store.project / path))
            return os.path.join(os.path.realpath(parent), name)
        raise self._unchanged(path)

    def _matcher(self, path: str | None) -> Callable[[str], bool]:
        prefix = os.path.join(self._real(path), "") if path else ""
        return lambda each: f"{each}/".startswith(prefix)

    def _name(self, path: str) -> str:
        name = self._masker.mask(path.removeprefix(self._prefix) or "./")
        return name if name.isprintable() else ascii(name)[1:-1]

    def _unchanged(self, path: str | None) -> RecoilError:
        what = f"{path[:300]!r} is not among those changes" if path else "That record is gone"
        return RecoilError(ErrorCode.FILE_ERROR, f"{what}.", "List the changes without a path.")


def open_history(paths: Paths, project: Path, *more_folders: Path) -> FileHistory:
    """For the user's own commands. It masks this process's secrets, and each folder's `.env`."""
    masker = Masker()
    masker.learn(os.environ)
    for folder in (project, *more_folders):
        with suppress(OSError), open(open_regular(folder / ".env"), "rb") as file:
            learn_from_dotenv(masker, ".env", file)
    return FileHistory(Store(paths, project), masker)


def brief(changes: Sequence[Change]) -> dict[str, Any]:
    """For a notice: the first few paths, and how many more there are."""
    names = outermost(changes)
    return {"names": names[:_NAMED], "more": max(0, len(names) - _NAMED)}


def _describe(state: FileState | None) -> str:
    if state is None or not state.mode:
        return "unknown" if state else "nothing"
    if stat.S_ISLNK(state.mode):
        return f"a symlink to {state.digest!r}"
    size = f"{state.size:,} bytes " if is_file(state) else ""
    return f"{size}({stat.filemode(state.mode)})"
