"""Listing, comparing and taking back the changes in one file history. It needs no server."""

import io
import os
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from recoil.base.other_root import real_path
from recoil.base.paths import Paths
from recoil.base.safe_files import open_regular
from recoil.errors import ErrorCode, RecoilError
from recoil.file_undo import chunks, diffs
from recoil.file_undo.changes import Change, outermost, summarize
from recoil.file_undo.disk import Disk
from recoil.file_undo.restore.handles import OwnHandles
from recoil.file_undo.restore.plan import Plan, Reason
from recoil.file_undo.restore.sources import Sources
from recoil.file_undo.scope import Scope
from recoil.file_undo.steps import Entry, Selection, Step, new_id
from recoil.file_undo.store import indexing, migration
from recoil.file_undo.store.folder import HistoryFolder
from recoil.file_undo.store.journal import Journal, read_journal, read_journal_stamp
from recoil.file_undo.versions import Version, is_file
from recoil.masking import Masker
from recoil.masking.dotenv import learn_from_dotenv
from recoil.model.notices import Notice
from recoil.model.notices import files as notices
from recoil.model.results import FileOutcome, LeftPath

if TYPE_CHECKING:
    from recoil.file_undo.restore.restoration import Restoration

_NAMED = 5
_LEFT_ON_RECORD = 200
_NO_HANDLES = OwnHandles()


class FileHistory:
    """One project's steps and what they did to files. Every method does blocking I/O.

    A path that is passed in is relative to the project, or absolute. Without a `scope`, which is
    for the user's own commands, a way back may write to any path that was recorded.
    """

    def __init__(
        self,
        folder: HistoryFolder,
        disk: Disk,
        masker: Masker,
        scope: Callable[[], Scope] | None = None,
    ) -> None:
        self.folder, self.disk, self.project = folder, disk, disk.project
        self._masker = masker
        self._scope = scope or (lambda: Scope([Path("/")]))
        self._prefix = os.path.join(self.project, "")

    def catch_up(self) -> None:
        """Index what has been written since the last reader. RecoilError on a full disk."""
        old = migration.old_logs(self.folder)
        if old or indexing.has_finished_journals(self.folder):
            try:
                with self.folder.locked():
                    if old:
                        migration.migrate(self.folder, self.disk)
                    indexing.index_journals(self.folder, self.disk)
            except OSError as error:
                raise RecoilError(
                    ErrorCode.FILE_ERROR,
                    f"The file history in {self.folder.path} cannot be written: {error.strerror}.",
                    "If the disk is full, free some space there; then try again.",
                ) from error

    def compare_for_open_steps(self) -> None:
        """Record what killed servers' steps, and clients' unfinished calls, have changed so far."""
        if self.folder.window_files():
            from recoil.file_undo.compare.comparison import compare_for_open_windows

            compare_for_open_windows(self.folder, self.disk)

    # Listing

    def steps(self, owner: str | None = None) -> list[Step]:
        """The steps that have changed files, newest first: all, or those of one `StepOwner.id`."""
        self.catch_up()
        running = [each for each in self._running() if owner in (None, each.step.owner)]
        with self.folder.open() as (index, _):
            steps = {step.id: step for step in index.steps(owner)}
        for journal in running:
            if entries := [entry for entry in journal.entries.values() if entry.is_change]:
                known = steps.get(journal.step.id)
                is_listed = bool(summarize(entries)) or bool(known and known.is_listed)
                is_whole = not known or known.is_whole
                steps[journal.step.id] = replace(
                    journal.step, is_listed=is_listed, is_whole=is_whole
                )
        return sorted(steps.values(), key=lambda step: step.id, reverse=True)

    def entries(self, selection: Selection) -> list[Entry]:
        """The selected entries. Those of a step that is still running are pending."""
        ids = {step.id for step in selection.steps}
        # The journals come first, so that one which is indexed meanwhile is seen at least once.
        running = [journal for journal in self._running() if journal.step.id in ids]
        self.catch_up()
        with self.folder.open() as (index, _):
            entries = {entry.time: entry for entry in index.entries(ids, selection.since)}
        for journal in (each for each in running if each.step.position >= selection.since):
            for entry in journal.entries.values():
                if entry.is_change:
                    entries.setdefault(entry.time, replace(entry, is_pending=True))
        return [e for e in entries.values() if selection.with_temporary or not e.is_temporary]

    def fingerprint(self, step_ids: Collection[str]) -> str:
        """A short text that differs whenever the steps' entries do. It is far quicker to get."""
        journals = map(read_journal_stamp, self.folder.journal_files())
        running = [stamp for stamp in journals if stamp and stamp[0] in step_ids]
        with self.folder.open() as (index, _):
            return chunks.digest_of(ascii((running, index.ends_of_entries(step_ids))).encode())

    def changes(self, selection: Selection, path: str | None = None) -> list[Change]:
        """The net change, with paths as a reply shows them. With `path`, only at or under it."""
        return self.named(self._changes(self.entries(selection), path))

    def named(self, changes: Iterable[Change]) -> list[Change]:
        return [
            replace(each, path=self.name(each.path), to=each.to and self.name(each.to))
            for each in changes
        ]

    def name(self, path: str) -> str:
        """An absolute path as a reply shows it: from the project, masked and printable."""
        name = self._masker.mask(path.removeprefix(self._prefix) or "./")
        return name if name.isprintable() else ascii(name)[1:-1]

    # Contents

    def versions(self, selection: Selection, path: str) -> "FileVersions":
        """The two ends of one path's net change. RecoilError if the steps did not change it."""
        entries, real = self.entries(selection), self._real(path)
        found = [each for each in summarize(entries) if each.path.rstrip("/") == real]
        if not found or not self._scope().allows(real):
            raise self._unchanged(path)
        return FileVersions(self, entries, found[0])

    def diff_if_file(self, selection: Selection, path: str) -> str | None:
        """None for a folder with changes in it, or a renamed file: those are better listed."""
        changes, real = self._changes(self.entries(selection), path), self._real(path)
        is_one_file = all(change.path == real and not change.to for change in changes)
        return self.diff(selection, path) if is_one_file else None

    def diff(self, selection: Selection, path: str) -> str:
        """A unified diff with secrets masked. One line, for what is not text or is not kept."""
        versions = self.versions(selection, path)
        before, after = versions.change.before, versions.change.after
        name = self.name(versions.change.path)
        sizes = f"{name}: {describe_version(before)} before, {describe_version(after)} after"
        try:
            old, new = (self.text_of(versions, version) for version in (before, after))
        except RecoilError:
            return f"{sizes}; not both versions are kept"
        if max(version.size if version else 0 for version in (before, after)) > diffs.MAX_BYTES:
            return f"{sizes}; files over {diffs.MAX_BYTES >> 20} MB are not compared"
        if old is None or new is None:
            return self._masker.mask(f"{sizes}; not text that can be compared")
        return diffs.unified(name, old, new) or self._masker.mask(sizes)

    def text_of(self, versions: "FileVersions", version: Version | None) -> str | None:
        """One of a file's two versions as masked text. None if it is not text, or is too large."""
        if version is None:
            return ""
        if not is_file(version) or version.size > diffs.MAX_BYTES:
            return None
        return self.masked_text(versions.change.path, b"".join(versions.read(version)))

    def masked_text(self, path: str, content: bytes) -> str | None:
        """The contents of the file at `path` as masked text, or None if they are not text."""
        if b"\0" in content:
            return None
        learn_from_dotenv(self._masker, path, io.BytesIO(content))
        return self._masker.mask(content.decode("utf-8-sig", "replace"))

    # Going back

    def plan(
        self, selection: Selection, paths: Sequence[str] = (), own: OwnHandles = _NO_HANDLES
    ) -> Plan:
        """What taking back the selection would do: all of it, or what is at or under `paths`."""
        entries, only = self.entries(selection), self._matcher(paths) if paths else None
        if only and not self._changes(entries, None, only):
            raise self._unchanged(paths[0])
        with self.folder.open() as (index, contents):
            # Most sessions never go back, and every start would wait for these modules.
            from recoil.file_undo.restore.planning import Planner

            sources = Sources(self.disk, index, contents, entries)
            plan = Planner(self.disk, self._scope(), sources, own, only).plan(selection, entries)
        return replace(plan, is_partial=bool(paths))

    def prepare(self, plan: Plan, step: Step, own: OwnHandles = _NO_HANDLES) -> "Restoration":
        """Do all that can fail of `plan`, to be recorded as `step`. No path changes yet."""
        step = replace(
            step,
            reverts=[each.id for each in plan.steps if each.id != step.id],
            is_partial=plan.is_partial,
            left=[(each.path, each.reason.value) for each in plan.left[:_LEFT_ON_RECORD]],
            left_count=len(plan.left),
        )
        from recoil.file_undo.restore.restoration import Restoration

        return Restoration(self.folder, self.disk, plan, step, own)

    def carry_out(self, plan: Plan, step: Step, own: OwnHandles = _NO_HANDLES) -> None:
        if plan.targets:
            self.prepare(plan, step, own).commit()

    def outcome(self, plan: Plan) -> FileOutcome:
        """What a plan restores, removes and leaves, with paths as a reply shows them."""
        left = {each.path for each in plan.left}
        return FileOutcome(
            [self.name(path) for path in plan.restored if path not in left],
            [self.name(path) for path in plan.removed if path not in left],
            [LeftPath(self.name(each.path), each.reason.value) for each in plan.left],
            plan.fingerprint,
        )

    def describe(self, plan: Plan) -> Notice:
        """A notice of what carrying out the plan has done."""
        outcome = self.outcome(plan)
        # First come the files that did change, and last those that only depend on others.
        ranks = {Reason.PARTLY: -1, Reason.TIED: 1, Reason.NOT_EMPTY: 1}
        left = sorted(plan.left, key=lambda each: ranks.get(each.reason, 0))
        return notices.files_reverted(
            restored=brief(outcome.restored),
            removed=brief(outcome.removed),
            left=[(self.name(e.path), e.reason.value, e.copy_in) for e in left[: 4 * _NAMED]],
            all_left=len(left),
            project=str(self.project),
        )

    def _running(self) -> list[Journal]:
        journals = list(filter(None, map(read_journal, self.folder.journal_files())))
        for journal in journals:
            indexing.observe_pending(journal, self.disk, is_live=True)
        return journals

    def _changes(
        self, entries: Sequence[Entry], path: str | None, only: Callable[[str], bool] | None = None
    ) -> list[Change]:
        only = only or self._matcher([path] if path else [])
        return [
            each for each in summarize(entries) if only(each.path) or (each.to and only(each.to))
        ]

    def _real(self, path: str) -> str:
        """Only folders are resolved, since the path may itself have been a symlink."""
        with suppress(ValueError, OSError):
            parent, name = os.path.split(os.path.normpath(self.project / path))
            return os.path.join(real_path(Path(parent), self.disk.root), name)
        raise self._unchanged(path)

    def _matcher(self, paths: Sequence[str]) -> Callable[[str], bool]:
        # A folder on the way may have become a symlink since, so the path as spelled counts too.
        spelled = (os.path.normpath(self.project / path) for path in paths)
        tops = {each.rstrip("/") for each in (*map(self._real, paths), *spelled)}

        def matches(path: str) -> bool:
            while path and path not in tops:
                path = path.rpartition("/")[0]
            return not paths or path in tops

        return matches

    def _unchanged(self, path: str) -> RecoilError:
        cause = f"{path[:300]!r} is not among those changes."
        return RecoilError(ErrorCode.FILE_ERROR, cause, "List the changes without a path.")


class FileVersions:
    """One file's net change, and the contents at its two ends."""

    def __init__(self, history: FileHistory, entries: Sequence[Entry], change: Change) -> None:
        self.change = change
        self._history, self._entries = history, entries

    def read(self, version: Version) -> Iterator[bytes]:
        """Yield the contents of `change.before` or `change.after`. Nothing is masked."""
        history, change = self._history, self.change
        with suppress(OSError), history.folder.open() as (index, contents):
            sources = Sources(history.disk, index, contents, self._entries)
            digest, later = sources.find(version)
            if digest:
                yield from contents.read(digest, version.size)
                return
            for path, present in history.disk.look({change.path, change.to or change.path}).items():
                if is_file(present) and any(sources.has_contents(path, present, v) for v in later):
                    with history.disk.open_file(path) as file:
                        yield from (chunk for _, chunk in chunks.read_chunks(file, version.size))
                    return
        cause = f"Those contents of {history.name(change.path)} were not kept."
        raise RecoilError(ErrorCode.FILE_ERROR, cause, "Use a backup.")


def open_history(paths: Paths, project: Path, *more_folders: Path) -> FileHistory:
    """For the user's own commands. It masks this process's secrets, and each folder's `.env`."""
    masker = Masker()
    masker.learn(os.environ)
    for folder in (project, *more_folders):
        with suppress(OSError), open(open_regular(folder / ".env"), "rb") as file:
            learn_from_dotenv(masker, ".env", file)
    return FileHistory(HistoryFolder.of_project(paths, project), Disk(project), masker)


def with_unfinished_reverts(steps: Sequence[Step], all_steps: Sequence[Step]) -> Selection:
    """Select `steps`, so that a revert of them that was killed is finished and not taken back."""
    ids = {step.id for step in steps}
    for step in all_steps:
        if step.is_unfinished and step.reverts and (step.id in ids or ids & {*step.reverts}):
            ids |= {step.id, *step.reverts}
    return Selection([step for step in all_steps if step.id in ids], is_explicit=True)


def revert_step(steps: Sequence[Step], runtime: str = "") -> Step:
    """The step as which a revert of `steps`, newest first, is recorded. It is their session's."""
    if killed := next((s for s in steps if s.is_unfinished and s.kind == "revert"), None):
        return replace(killed, runtime=runtime)  # Finishing a revert continues its step.
    owners = {step.owner for step in steps}
    if len(owners) != 1:
        return Step(new_id(), "revert", runtime=runtime)
    return Step(new_id(), "revert", steps[0].session, steps[0].owner, runtime, steps[0].position)


def brief(paths: Iterable[str]) -> notices.Paths:
    """For a notice: the first few paths, and how many more there are."""
    names = outermost(paths)
    return {"names": names[:_NAMED], "more": max(0, len(names) - _NAMED)}


def describe_version(version: Version | None) -> str:
    if version is None or not version.mode:
        return "unknown" if version else "nothing"
    if stat.S_ISLNK(version.mode):
        return f"a symlink to {version.digest!r}"
    size = f"{version.size:,} bytes " if is_file(version) else ""
    return f"{size}({stat.filemode(version.mode)})"
