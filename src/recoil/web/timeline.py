"""A session's timeline, and which part of it to draw. Logs are read only as far back as needed."""

import heapq
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, dropwhile, islice
from operator import attrgetter

from recoil.file_undo.steps import Step
from recoil.html.entries import CellView, Mark, changed_by_replay, read_entries
from recoil.model import events
from recoil.model.notices import Notice
from recoil.model.notices import files as file_notices
from recoil.model.notices import replay as replay_notices
from recoil.model.notices import sandbox as sandbox_notices
from recoil.model.notices import sessions as session_notices
from recoil.model.notices import undo as undo_notices
from recoil.render.notices import word
from recoil.web.listing import SessionRow
from recoil.web.project_files import ProjectFiles

PAGE_ENTRIES = 30
# The two logs of a timeline are written in batches, so one may lag behind the other.
_OVERLAP_SECONDS = 1.0
# Notices that only repeat what the page shows in its own way.
_REPEATED = (
    undo_notices.undone,
    undo_notices.restored,
    undo_notices.redone,
    undo_notices.not_rolled_back,
    session_notices.restarted,
    file_notices.files_changed,
    file_notices.files_stay,
    file_notices.later_changes_stay,
)


@dataclass(frozen=True)
class StepEntry:
    """A change to files that no cell or job has made: an edit, a revert or a move."""

    id: str
    time: float
    updated: float
    step: Step


@dataclass(frozen=True)
class ForkEntry:
    """The moment at which a fork was made of the session."""

    id: str
    time: float
    updated: float
    fork: SessionRow


Entry = CellView | Mark | StepEntry | ForkEntry


@dataclass(frozen=True)
class Search:
    """The text to look for, and the one sort of entry to keep: see `Timeline.matches`."""

    text: str = ""
    only: str = ""

    def __bool__(self) -> bool:
        return bool(self.text or self.only)


@dataclass(frozen=True)
class Window:
    """Some entries of a timeline, oldest first, and whether it has others before and after them."""

    entries: list[Entry]
    has_earlier: bool = False
    has_later: bool = False


@dataclass(frozen=True)
class Cursor:
    """A browser has all that changed before `since`. No cell before `floor` was unfinished then."""

    since: float = 0
    floor: float = 0

    def after(self, seen: list[Entry]) -> "Cursor":
        since = max([self.since, *(entry.updated - _OVERLAP_SECONDS for entry in seen)])
        unfinished = (each.time for each in seen if isinstance(each, CellView) and not each.end)
        return Cursor(since, min([since, *unfinished]))


@dataclass(frozen=True)
class Shown:
    """What a browser shows of a timeline, and what it wants added."""

    # The times of its first and last entries.
    oldest: float
    newest: float
    # "" for nothing later; "pager" to hear only whether there is more; "next" for the next page;
    # "latest" for the last page, even if that leaves a gap.
    wants: str
    # Whether it may lack entries from before its cursor.
    is_behind: bool
    # Whether its lists of files or its forks are out of date. The cursor covers only the logs.
    has_old_files: bool


class Timeline:
    """A session's cells, with its runtime's jobs, its changes to files and its forks. It blocks."""

    def __init__(
        self, session: SessionRow, files: ProjectFiles, forks: list[SessionRow], search: Search
    ) -> None:
        self.session, self.files, self.search = session, files, search
        self._forks = [each for each in forks if each.parent and each.parent.id == session.id]
        self._of_cells: dict[int | str, list[Step]] = defaultdict(list)
        self._own_entries: list[Step] = []
        ours: set[str] = set()
        for step in reversed(files.steps()):
            is_of_runtime = step.runtime == session.history.folder.name
            if step.kind == "job" and is_of_runtime:
                self._of_cells[step.name or ""].append(step)
            elif step.kind == "cell" and session.has_made(step):
                self._of_cells[step.cell or 0].append(step)
            elif self._has_own_entry(step, ours):
                self._own_entries.append(step)
            else:
                continue
            ours.add(step.id)

    def steps_of(self, entry: Entry) -> list[Step]:
        """The steps as which the entry's changes to files are recorded."""
        if isinstance(entry, CellView):
            return self._of_cells.get(entry.job or entry.number, [])
        return [entry.step] if isinstance(entry, StepEntry) else []

    def latest(self, before: str = "") -> Window:
        """The last page or, with `before`, the page that ends before the entry of that id."""
        entries = self._entries()
        if before:
            entries = islice(dropwhile(lambda entry: entry.id != before, entries), 1, None)
        return _first_page(filter(self.matches, entries))

    def around(self, is_wanted: Callable[[Entry], bool]) -> Window:
        """The page around the newest entry that is wanted, or else the last page."""
        entries, later = (
            filter(self.matches, self._entries()),
            deque[Entry](maxlen=PAGE_ENTRIES // 2),
        )
        for count, entry in enumerate(entries, 1):
            later.append(entry)
            if is_wanted(entry):
                return replace(_first_page(chain(later, entries)), has_later=count > len(later))
        return self.latest()

    def news(self, cursor: Cursor, shown: Shown) -> tuple[Window, Cursor]:
        """The shown entries that have changed since `cursor`, and the later ones that are wanted.

        If the window `has_earlier`, it takes the place of all that is shown.
        """
        floor = min(cursor.floor, shown.newest) if shown.is_behind else cursor.floor
        floor = min(floor, shown.oldest) if shown.has_old_files else floor
        seen, changed, later = list[Entry](), list[Entry](), list[Entry]()
        for entry in self._entries():
            if entry.time < floor:
                break
            seen.append(entry)
            is_replay = isinstance(entry, Mark) and changed_by_replay(entry.event)
            if (is_replay or _is_move(entry)) and entry.time >= cursor.since:
                floor = min(floor, shown.oldest)  # It may have changed the tags of any cell.
            if entry.time > shown.newest:
                later += [entry] if shown.wants and self.matches(entry) else []
                if shown.wants == "latest" and len(later) > PAGE_ENTRIES:
                    return _first_page(iter(later)), cursor.after(seen)
            elif entry.time >= shown.oldest:
                is_outside_log = isinstance(entry, ForkEntry) or self.steps_of(entry)
                is_stale = entry.updated >= cursor.since or (shown.has_old_files and is_outside_log)
                changed += [entry] if is_stale and self.matches(entry) else []
        added = [] if shown.wants == "pager" else later[-PAGE_ENTRIES:]
        window = Window([*added, *changed][::-1], has_later=len(added) < len(later))
        return window, cursor.after(seen)

    def matches(self, entry: Entry) -> bool:
        if not self.search:
            return True
        text, steps = self.search.text.casefold(), self.steps_of(entry)
        sorts = {"": True, "files": any(step.is_listed for step in steps)}
        texts: Iterable[str] = ()
        if isinstance(entry, CellView):
            sorts["failed"] = bool(entry.end) and entry.status != "ok"
            sorts["blocked"] = any(each.is_a(sandbox_notices.blocked) for each in entry.notices)
            sorts["user"] = entry.actor == "user"
            texts = _texts_of(entry)
        if not (text and sorts.get(self.search.only)):
            return sorts.get(self.search.only, False)
        if any(text in each.casefold() for each in texts):
            return True
        return bool(steps) and self.files.changes(steps).mentions(text)

    def _has_own_entry(self, step: Step, ours: set[str]) -> bool:
        if not step.is_listed or step.kind not in ("edit", "revert", "move"):
            return False
        has_no_session = step.session in (None, step.name)
        is_of_runtime = step.runtime == self.session.history.folder.name and has_no_session
        return self.session.has_made(step) or is_of_runtime or not ours.isdisjoint(step.reverts)

    def _entries(self) -> Iterator[Entry]:
        """Newest first."""
        session = self.session
        sources: list[Iterable[Entry]] = [
            *map(read_entries, {session.log, session.history.jobs}),
            (StepEntry(f"files-{s.id}", s.time, s.time, s) for s in reversed(self._own_entries)),
            (ForkEntry(f"fork-{f.id}", f.opened, f.updated, f) for f in reversed(self._forks)),
        ]
        merged = heapq.merge(*sources, key=attrgetter("time"), reverse=True)
        return _with_files_after_moves(filter(_is_shown, merged))


def is_repeated(notice: Notice) -> bool:
    """Whether the page shows in another way what the notice says."""
    if notice.is_a(file_notices.files_reverted):
        # A way back that has changed no file has no step, which would list what it left.
        lists = (notice.fields.get(name) for name in ("restored", "removed"))
        return not notice.fields.get("left") or any(each and each["names"] for each in lists)
    if notice.is_a(replay_notices.went_back):
        return not notice.fields.get("failed")
    return notice.is_a(*_REPEATED)


def _texts_of(cell: CellView) -> Iterator[str]:
    yield from (cell.code, cell.job or "")
    yield "".join(event.text for event in cell.log if isinstance(event, events.Output))
    yield from (word(each) for each in cell.notices if not is_repeated(each))


def _first_page(entries: Iterator[Entry]) -> Window:
    taken = list(islice(entries, PAGE_ENTRIES))
    return Window(taken[::-1], has_earlier=next(entries, None) is not None)


def _is_move(entry: Entry) -> bool:
    return isinstance(entry, Mark) and isinstance(entry.event, events.StateMoved)


def _is_shown(entry: Entry) -> bool:
    if isinstance(entry, Mark) and isinstance(entry.event, events.Noticed):
        return not is_repeated(entry.event.notice)
    return True


def _with_files_after_moves(entries: Iterator[Entry]) -> Iterator[Entry]:
    """Put a move's changes to files just after the move's mark, though they began before it."""
    newer = next(entries, None)
    for entry in entries:
        assert newer
        if _is_move(newer) and isinstance(entry, StepEntry) and entry.step.kind == "move":
            yield replace(entry, time=newer.time + 1e-6, updated=newer.time)
        else:
            yield newer
            newer = entry
    if newer:
        yield newer
