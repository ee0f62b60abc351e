"""An event log as the entries of a timeline.

The log is read from its end, and lazily, so the latest cells cost the same in a session of any
length. That works because whether a cell is still in memory depends only on later events.
"""

import mmap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import dropwhile
from operator import itemgetter
from pathlib import Path

from recoil.event_log.reading import StoredOutput
from recoil.model import events
from recoil.model.codec import load_record
from recoil.model.events import Actor, Event, Record, SessionOpened
from recoil.model.notices import Notice
from recoil.model.notices import replay as replay_notices

_MARKS = (events.StateMoved, events.Noticed, events.SessionClosed)
_PROGRESS = {
    events.CellStarted: "running",
    events.InputGiven: "running",
    events.InputRequested: "input",
}


@dataclass
class Mark:
    """An event between cells, such as an undo."""

    id: str
    time: float
    updated: float
    actor: Actor
    event: Event


@dataclass
class CellView:
    """A cell or a job, with all that the log says of it."""

    number: int
    # The time of the last event that changed how the cell is shown.
    updated: float
    time: float = 0
    actor: Actor = "agent"
    code: str = ""
    job: str | None = None
    end: events.CellFinished | None = None
    # The cause of the `StateMoved` that took it out of memory.
    dropped_by: str | None = None
    # The earlier cell that it runs in place of, and whether its output differs from that one's.
    reruns: int | None = None
    has_other_output: bool = False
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
    def prompts(self) -> list[events.InputRequested]:
        return [event for event in self.log if isinstance(event, events.InputRequested)]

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
    """A log's entries, newest first. A fork's include those that it has from its parent."""
    return entries(newest_first(log))


def cells_in_memory(log: Path) -> Iterator[CellView]:
    """The cells that led to the present state, newest first. Before an adoption, the fork's."""
    for entry in read_entries(log):
        if isinstance(entry, CellView) and entry.in_memory:
            yield entry
            if adopted := [event for event in entry.log if isinstance(event, events.ForkAdopted)]:
                yield from cells_in_memory(log.with_name(adopted[0].log))
                return


def entries(records: Iterable[Record]) -> Iterator[Entry]:
    """Group records, newest first, into entries. A cell comes at the time when it was sent."""
    cells: dict[int, CellView] = {}
    memory, with_other_output = _Memory(), set[int]()
    for record in records:
        event, time = record.event, record.time
        if isinstance(event, events.StateMoved):
            memory.move(event, time)
        if changed := changed_by_replay(event):
            with_other_output.update(changed)
            memory.moved_at = max(memory.moved_at, time)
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
            cell.reruns, cell.has_other_output = event.reruns, number in with_other_output
            cell.log.reverse()
            yield cells.pop(number)


def changed_by_replay(event: Event) -> list[int]:
    """For the notice that ends a replace: the cells whose output is not as it was."""
    if isinstance(event, events.Noticed) and event.notice.is_a(replay_notices.replayed):
        return [new for _, new in event.notice.fields.get("changed") or ()]
    return []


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
    """Works out, from the latest event back, which move took each cell out of memory.

    The moves cut a log into periods. At the end of each, memory held a chain of cells, in which
    each cell names the one before it. A cell was dropped by the move that ended the latest period
    whose chain has it, and is still in memory if that period is the present one.
    """

    def __init__(self) -> None:
        self.moved_at = 0.0
        # How many periods ago the one being read was, and the cause of the move that ended it.
        self._period: tuple[int, str | None] = 0, None
        self._has_chain = False
        # The cell that each chain goes on with, and the latest period whose chain does.
        self._awaited: dict[int | None, tuple[int, str | None]] = {}

    def move(self, event: events.StateMoved, time: float) -> None:
        self.moved_at = max(self.moved_at, time)
        self._start_chain(event.cell)
        self._period, self._has_chain = (self._period[0] + 1, event.cause), False

    def dropped_by(self, end: events.CellFinished) -> str | None:
        if not end.in_memory:
            return None
        self._start_chain(end.cell)
        period = self._awaited.pop(end.cell, (self._period[0], self._period[1] or "undo"))
        self._await(end.after, period)
        return period[1]

    def _start_chain(self, cell: int | None) -> None:
        if not self._has_chain:
            self._has_chain = True
            self._await(cell, self._period)

    def _await(self, cell: int | None, period: tuple[int, str | None]) -> None:
        self._awaited[cell] = min(period, self._awaited.get(cell, period), key=itemgetter(0))
