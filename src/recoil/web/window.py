"""Which entries of a timeline to draw. Each choice reads only as far back as it must."""

import heapq
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, dropwhile, islice
from operator import attrgetter

from recoil.file_undo.history import open_history
from recoil.html.entries import CellView, Mark, read_entries
from recoil.model import events
from recoil.model.notices import sandbox as sandbox_notices
from recoil.render.notices import word
from recoil.web.listing import SessionRow

PAGE_ENTRIES = 30
# The two logs of a timeline are written in batches, so one may lag behind the other.
_OVERLAP_SECONDS = 1.0
# Notices that only repeat what another entry shows.
_REPEATS = ("undone", "restored", "restarted", "files_reverted", "files_stay")


@dataclass(frozen=True)
class ChangedFiles:
    id: str
    time: float
    updated: float
    changes: list[str]
    # "revert", or "write" by the `files` tool. None for what a cell or another runtime did.
    kind: str | None


Entry = CellView | Mark | ChangedFiles


@dataclass(frozen=True)
class Search:
    text: str = ""
    only: str = ""

    def __bool__(self) -> bool:
        return bool(self.text or self.only)

    def matches(self, entry: Entry) -> bool:
        if not isinstance(entry, CellView):
            return not self or (isinstance(entry, ChangedFiles) and self == Search(only="files"))
        kinds = {
            "files": entry.changes,
            "failed": entry.end and entry.status != "ok",
            "blocked": any(notice.is_a(sandbox_notices.blocked) for notice in entry.notices),
            "user": entry.actor == "user",
        }
        if not (self.text and kinds.get(self.only, True)):
            return bool(kinds.get(self.only, True))
        outputs = (event.text for event in entry.log if isinstance(event, events.Output))
        texts = (entry.code, entry.job or "", "".join(outputs), *map(word, entry.notices))
        return any(self.text.casefold() in text.casefold() for text in texts)


@dataclass(frozen=True)
class Window:
    # Oldest first.
    entries: list[Entry]
    has_earlier: bool = False
    # Whether it ends where the timeline does, so that news can be added to it.
    is_latest: bool = True


@dataclass(frozen=True)
class Cursor:
    """What a page has: all that changed before `since`. No cell before `floor` was unfinished."""

    since: float = 0
    floor: float = 0

    def after(self, seen: list[Entry]) -> "Cursor":
        since = max([self.since, *(entry.updated - _OVERLAP_SECONDS for entry in seen)])
        unfinished = (each.time for each in seen if isinstance(each, CellView) and not each.end)
        return Cursor(since, min([since, *unfinished]))


def version(session: SessionRow) -> str:
    """Differs whenever the timeline does."""
    sources = (session.log, session.history.jobs, session.store.journals)
    statuses = (path.stat() for path in sources if path.exists())
    return "-".join(f"{status.st_size + status.st_mtime_ns:x}" for status in statuses)


def page(session: SessionRow, search: Search, before: str = "") -> Window:
    """The latest entries that match or, with `before`, those before the entry of that id."""
    entries = _timeline(session)
    if before:
        entries = islice(dropwhile(lambda entry: entry.id != before, entries), 1, None)
    return _first(filter(search.matches, entries), is_latest=not search)


def around(session: SessionRow, identifier: str) -> Window:
    entries, later = _timeline(session), deque[Entry](maxlen=PAGE_ENTRIES // 2)
    for count, entry in enumerate(entries, 1):
        later.append(entry)
        if entry.id == identifier:
            return _first(chain(later, entries), is_latest=count == len(later))
    return page(session, Search())


def news(session: SessionRow, cursor: Cursor, oldest_shown: float) -> tuple[Window, Cursor]:
    """What has changed since `cursor`. Of a burst of cells, only the last page."""
    floor, seen = cursor.floor, list[Entry]()
    for entry in _timeline(session):
        if entry.time < floor:
            break
        if entry.time >= cursor.since and len(seen) == PAGE_ENTRIES:
            return Window(seen[::-1], has_earlier=True), cursor.after(seen)
        if isinstance(entry, Mark) and isinstance(entry.event, events.StateMoved):
            floor = min(floor, oldest_shown) if entry.time >= cursor.since else floor
        seen.append(entry)
    changed = [entry for entry in reversed(seen) if entry.updated >= cursor.since]
    return Window(changed), cursor.after(seen)


def _first(entries: Iterator[Entry], *, is_latest: bool) -> Window:
    taken = list(islice(entries, PAGE_ENTRIES))
    return Window(taken[::-1], next(entries, None) is not None, is_latest)


def _timeline(session: SessionRow) -> Iterator[Entry]:
    """The session's entries among its runtime's jobs, reverts and writes, newest first."""
    sources: list[Iterator[Entry]] = [*map(read_entries, {session.log, session.history.jobs})]
    merged = heapq.merge(*sources, _file_records(session), key=attrgetter("time"), reverse=True)
    return filter(_is_shown, merged)


def _is_shown(entry: Entry) -> bool:
    if isinstance(entry, Mark) and isinstance(entry.event, events.Noticed):
        return entry.event.notice.kind not in _REPEATS
    return not isinstance(entry, ChangedFiles) or entry.kind is not None


def _file_records(session: SessionRow) -> Iterator[ChangedFiles]:
    """Newest first. Those of no kind are there so that a reader can stop at any time."""
    for step in open_history(session.paths, session.history.project).steps():
        if step.time < min(session.opened, default=0):
            return
        kind = None
        if step.runtime in ("", session.history.folder.name) and step.is_listed:
            kind = {"revert": "revert", "move": "revert", "edit": "write"}.get(step.kind)
        yield ChangedFiles(f"files-{step.id}", step.time, step.time, [step.id], kind)
