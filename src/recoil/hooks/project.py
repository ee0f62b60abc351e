"""Recording the calls of clients' own tools in one project."""

import os
import shlex
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import astuple, replace
from pathlib import Path

from recoil.base.installation import program
from recoil.base.paths import Paths
from recoil.base.safe_files import open_regular
from recoil.config import Configuration, Settings
from recoil.config.merging import DEFAULT_ORIGIN
from recoil.errors import RecoilError
from recoil.file_undo.changes import summarize
from recoil.file_undo.compare.comparison import Comparison
from recoil.file_undo.compare.listing import Coverage, folders_above
from recoil.file_undo.compare.windows import Reach, Window, read_windows
from recoil.file_undo.disk import Disk
from recoil.file_undo.history import brief
from recoil.file_undo.live_history import LiveHistory
from recoil.file_undo.record.calls import Intent
from recoil.file_undo.steps import Entry, Position, Step, new_id
from recoil.file_undo.store.folder import Budget, HistoryFolder
from recoil.file_undo.versions import Version, same
from recoil.hooks.conversations import Conversation
from recoil.hooks.events import Event, Moment
from recoil.hooks.losses import losses
from recoil.masking import Masker
from recoil.masking.dotenv import learn_from_dotenv
from recoil.model.notices import Notice
from recoil.model.notices import files as notices

_MAX_TITLE_CHARS = 300
_MAX_MASKED_CHARS = 20_000
# In a window's name. A subagent's call can outlast the turn that started the subagent.
_SUBAGENT = "subagent"


class HookedProject:
    """One project in the hook service. Hold `lock` around each method."""

    def __init__(self, paths: Paths, project: Path) -> None:
        self.lock = threading.Lock()
        self.used_at = time.monotonic()
        self._project, self._masker = project, Masker()
        self._coverage = Coverage([str(project)], [str(each) for each in astuple(paths)])
        self._folder = HistoryFolder.of_project(paths, project)
        self._folder.budget = _budget(paths, project, self._folder)
        self.is_enabled = self._folder.budget.size > 0
        disk, scope, runtime = Disk(project), self._coverage.scope, f"hooks-{os.getpid()}"
        self._history = LiveHistory(
            self._folder, disk, lambda: scope, self._masker, runtime, enabled=self.is_enabled
        )
        self._comparison = Comparison(self._folder, disk, self._history.note_growth)
        # What each conversation's calls last left at each path, by conversation and path.
        self._written: dict[tuple[str, str], Version | None] = {}
        self._has_expired = False

    def handle(
        self, event: Event, conversation: Conversation, variables: Mapping[str, str]
    ) -> list[Notice]:
        """Record what the event marks, and return what the model should be told."""
        self.used_at = time.monotonic()
        self._history.come_alive()
        self._learn_secrets(variables)
        if event.moment is Moment.BEFORE_CALL:
            self._begin_call(event, conversation)
        elif event.moment is Moment.AFTER_CALL:
            return [*self._end_call(event), *self._news(conversation)]
        elif event.moment is not Moment.SESSION_START:
            self._abandon_calls(event)
        if event.moment is Moment.PROMPT:
            conversation.prompt_number += 1
            conversation.prompt_id, conversation.prompt = new_id(), self._one_line(event.prompt)
        return []

    def work_ahead(self, event: Event) -> None:
        """Once the hook has its answer, do what the next call would otherwise wait for."""
        if (
            event.moment in (Moment.SESSION_START, Moment.PROMPT)
            and not self._comparison.compared_at
        ):
            self._comparison.compare(self._coverage)
        self._comparison.store()
        if not self._has_expired:
            self._has_expired = True
            self._history.in_background(self._history.remove_expired)

    def close(self) -> None:
        self._history.close()

    def _begin_call(self, event: Event, conversation: Conversation) -> None:
        path = event.path and os.path.realpath(
            os.path.join(event.folder or self._project, event.path)
        )
        if path and not self._coverage.includes(path):
            return
        self._comparison.compare(self._coverage)
        self._comparison.store([path])
        title = f"{event.title} {os.path.relpath(path, self._project)}" if path else event.title
        step = Step(
            new_id(),
            "tool",
            event.client,
            event.conversation,
            position=Position(conversation.prompt_number),
            title=self._one_line(title),
            prompt=conversation.prompt,
            prompt_id=conversation.prompt_id,
        )
        window = Window(step, self._coverage, Reach.CLAIMED if path else Reach.ALL)
        for each in (path, *folders_above(path)) if path else ():
            window.claim(each, Intent.WRITE)
        caller = _SUBAGENT if event.is_subagents else "agent"
        window.publish(self._folder, f"{event.call}.{caller}.{step.id}")

    def _end_call(self, event: Event) -> Iterator[Notice]:
        own = self._windows_of(event)
        ending = [each for each in own if each.name.startswith(event.call)]
        if not ending:
            return
        window = max(ending, key=lambda each: each.began)
        self._comparison.compare(self._coverage, ending=window)
        entries = self._comparison.entries_of([window.step.id])
        # A file that the model has written itself holds nothing that an edit by it could lose.
        watched = [e for e in entries if not (event.is_edit and self._is_own_version(event, e))]
        if event.is_edit or event.path:
            self._written |= {(event.conversation, entry.path): entry.after for entry in entries}
        if lost := self._history.reader.named(losses(self._history.reader, summarize(watched))):
            words = [*program(), "revert", window.step.id, "--yes", "--project", str(self._project)]
            yield notices.call_destroyed(
                step=window.step.id,
                deleted=brief(each.path for each in lost if each.kind == "deleted"),
                overwritten=brief(each.path for each in lost if each.kind == "overwritten"),
                not_kept=brief(each.path for each in lost if not each.kept),
                command=shlex.join(words),
            )

    def _is_own_version(self, event: Event, entry: Entry) -> bool:
        written = self._written.get((event.conversation, entry.path))
        return entry.after is not None and same(written, entry.before)

    def _news(self, conversation: Conversation) -> Iterator[Notice]:
        yield from self._history.take_news()
        if not conversation.has_named_left_out and (paths := self._comparison.left_out()):
            conversation.has_named_left_out = True
            yield notices.files_left_out(paths=brief(map(self._history.reader.name, paths)))

    def _abandon_calls(self, event: Event) -> None:
        """Close the windows of calls that were refused or interrupted, and so reported no end."""
        for window in read_windows(self._folder):
            is_over = window.step.owner == event.conversation and _SUBAGENT not in window.name
            if window.is_stale:
                self._comparison.close(window)
                self._doubt_entries(window)
            elif is_over:
                self._comparison.compare(self._coverage, ending=window)
                self._doubt_entries(window)

    def _doubt_entries(self, window: Window) -> None:
        """Nobody knows when the call ended, so a path that it does not name may be the user's work.

        Deletions stay on record, since taking one back loses nothing. New files are dropped, and a
        revert leaves the other files unless it is given their paths.
        """
        with self._folder.locked(), self._folder.open() as (index, _):
            if (step := index.step(window.step.id)) is None:
                return
            entries = []
            for entry in index.entries([step.id]):
                is_certain = entry.after is None or entry.moved_to or window.mentions(entry)
                if is_certain or entry.before:
                    entries.append(replace(entry, is_shared=entry.is_shared or not is_certain))
            index.drop_step(step)
            if entries:
                index.add_entries(step, entries, is_new=True)
                index.put_step(replace(step, is_listed=bool(summarize(entries))))

    def _windows_of(self, event: Event) -> list[Window]:
        return [
            each for each in read_windows(self._folder) if each.step.owner == event.conversation
        ]

    def _learn_secrets(self, variables: Mapping[str, str]) -> None:
        self._masker.learn(variables)
        with suppress(OSError), open(open_regular(self._project / ".env"), "rb") as file:
            learn_from_dotenv(self._masker, ".env", file)

    def _one_line(self, text: str) -> str:
        printable = text[:_MAX_MASKED_CHARS].encode(errors="replace").decode()
        line = " ".join(self._masker.mask(printable).split())
        return line if len(line) <= _MAX_TITLE_CHARS else f"{line[:_MAX_TITLE_CHARS]}..."


def _budget(paths: Paths, project: Path, folder: HistoryFolder) -> Budget:
    """The limits in the user's settings, or the default ones if those have a mistake."""
    try:
        configuration = Configuration(paths, {"project": project})
        settings = configuration.settings
        follows_disk = configuration.origins["file_history_mb"] == DEFAULT_ORIGIN
    except RecoilError:
        settings, follows_disk = Settings.model_validate({"project": project}), True
    days = float(settings.history_days)
    with suppress(OSError, ValueError):  # A server's flags may ask for longer.
        days = max(days, float((folder.path / "days").read_text()))
    return Budget(settings.file_history_mb << 20, days, follows_disk)
