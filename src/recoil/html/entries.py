"""An event log as the entries of a timeline.

The log is read from its end, and lazily, so the latest cells cost the same in a session of any
length. That works because whether a cell is still in memory depends only on later events.
"""

import mmap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import dropwhile
from pathlib import Path

from recoil.event_log.reading import StoredOutput
from recoil.model import events
from recoil.model.codec import load_record
from recoil.model.events import Actor, Event, Record, SessionOpened
from recoil.model.notices import Notice

_MARKS = (events.StateMoved, events.Noticed, events.SessionClosed)
_PROGRESS = {
    events.CellStarted: "running",
    events.InputGiven: "running",
    events.InputRequested: "input",
}


@dataclass
class Mark:
    """What happened between cells, such as an undo."""

    id: str
    time: float
    updated: float
    actor: Actor
    event: Event


@dataclass
class CellView:
    """A cell or a job, with all that the log says of it."""

    number: int
    # When it last changed in any way that shows.
    updated: float
    time: float = 0
    actor: Actor = "agent"
    code: str = ""
    job: str | None = None
    end: events.CellFinished | None = None
    # The cause of the `StateMoved` that took it out of memory.
    dropped_by: str | None = None
    log: list[Event] = field(default_factory=list)

    @property
    def id(self) -> str:
        return f"job-{self.number}" if self.job else f"cell-{self.number}"

    @property
    def status(self) -> str:
        if self.end:
            return self.end.status.value
        steps = (_PROGRESS.get(type(event)) for event in reversed(self.log))
        return next(filter(None, steps), "queued")

    @property
    def in_memory(self) -> bool:
        return bool(self.end and self.end.in_memory and not self.dropped_by)

    @property
    def notices(self) -> list[Notice]:
        return [event.notice for event in self.log if isinstance(event, events.Noticed)]

    @property
    def changes(self) -> list[str]:
        """The ids of the records of its changes to files."""
        # Code can forge a notice, with any fields.
        lists = (each.fields.get("ids") for each in self.notices if each.kind == "files_changed")
        return [str(each) for ids in lists if isinstance(ids, list) for each in ids]

    def parts(self) -> Iterator[tuple[str, str | events.Display]]:
        """The output in order. A part's kind is "display", "output" or "result"."""
        output, position = StoredOutput(self.log), 0
        result = self.end.result_offset if self.end else None
        result = output.length if result is None else result
        for display in [*(each for each in self.log if isinstance(each, events.Display)), None]:
            stop = display.offset if display else output.length
            ranges = {
                "output": (position, min(stop, result)),
                "result": (max(position, result), stop),
            }
            for kind, (start, end) in ranges.items():
                if start < end and (text := output.read(start, end).strip("\n")):
                    yield kind, text
            if display:
                yield "display", display
                position = display.offset + display.length


Entry = CellView | Mark


def read_entries(log: Path) -> Iterator[Entry]:
    """Newest first, and a cell by when it was sent. A fork's include its parent's."""
    return entries(newest_first(log))


def cells_in_memory(log: Path) -> Iterator[CellView]:
    """The cells that led to the present state, newest first."""
    return (each for each in read_entries(log) if isinstance(each, CellView) and each.in_memory)


def entries(records: Iterable[Record]) -> Iterator[Entry]:
    cells: dict[int, CellView] = {}
    memory = _Memory()
    for record in records:
        event, time = record.event, record.time
        if isinstance(event, events.StateMoved):
            memory.move(event, time)
        if isinstance(event, events.StateMoved) or (number := getattr(event, "cell", None)) is None:
            if isinstance(event, _MARKS):
                yield Mark(f"mark-{time}-{record.sequence}", time, time, record.actor, event)
            continue
        if number not in cells:
            cells[number] = CellView(number, max(time, memory.moved_at))
        cell = cells[number]
        cell.log.append(event)
        if isinstance(event, events.CellFinished):
            cell.end, cell.dropped_by = event, memory.dropped_by(event)
        elif isinstance(event, events.CellQueued):
            cell.time, cell.actor, cell.code, cell.job = time, record.actor, event.code, event.job
            cell.log.reverse()
            yield cells.pop(number)


def newest_first(log: Path) -> Iterator[Record]:
    """The records of `log` and then, for a fork, those that its parents had when it was made."""
    opened: Record | None = None
    while True:
        records = _backwards(log)
        if opened:
            records = _before(opened, records)
        opened = None
        for opened in records:
            yield opened
        if not (opened and isinstance(opened.event, SessionOpened) and opened.event.parent):
            return
        log = log.with_name(opened.event.parent)


def _before(fork: Record, records: Iterator[Record]) -> Iterator[Record]:
    assert isinstance(fork.event, SessionOpened)
    last_cell = fork.event.last_cell
    earlier = dropwhile(lambda record: record.time > fork.time, records)
    return (each for each in earlier if (getattr(each.event, "cell", None) or 0) <= last_cell)


def _backwards(log: Path) -> Iterator[Record]:
    try:
        with log.open("rb") as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except (FileNotFoundError, ValueError):  # Nothing has been written yet, or it has expired.
        return
    with content:
        end = content.rfind(b"\n")
        while end > 0:
            start = content.rfind(b"\n", 0, end)
            if record := load_record(content[start + 1 : end]):
                yield record
            end = start


class _Memory:
    """Follows the chain of cells that memory holds, from the latest back."""

    def __init__(self) -> None:
        self.moved_at = 0.0
        self._cause = "undo"
        self._found = False
        self._next: int | None = None

    def move(self, event: events.StateMoved, time: float) -> None:
        self.moved_at = max(self.moved_at, time)
        self._cause = event.cause
        if not self._found:
            self._found, self._next = True, event.cell

    def dropped_by(self, end: events.CellFinished) -> str | None:
        if not end.in_memory:
            return None
        if self._found and end.cell != self._next:
            return self._cause
        self._found, self._next = True, end.after
        return None
