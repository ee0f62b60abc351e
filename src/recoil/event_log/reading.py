"""Reading event logs, and putting a cell together from its events."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from recoil.model.codec import load_record
from recoil.model.events import CellFinished, CellQueued, Display, Event, Output, Record
from recoil.model.results import NOTICE_PREFIX, Entry, Image

_LEFT_OUT = f"\n{NOTICE_PREFIX}Output that is no longer stored is left out here.\n"


def read_records(path: Path, position: int = 0) -> Iterator[tuple[Record, int]]:
    """Each whole record from byte `position` on, with the position after it."""
    with path.open("rb") as file:
        file.seek(position)
        for line in file:
            position += len(line)
            if line.endswith(b"\n") and (record := load_record(line)):
                yield record, position


class StoredOutput:
    """One cell's text, rebuilt from its events.

    Each `Output` replaces the text from its offset on.
    """

    def __init__(self, events: Iterable[Event]) -> None:
        self.length = 0
        self._pieces: list[tuple[int, str]] = []
        for event in events:
            if isinstance(event, Output):
                while self._pieces and self._pieces[-1][0] >= event.offset:
                    self._pieces.pop()
                if self._pieces:
                    offset, text = self._pieces[-1]
                    self._pieces[-1] = offset, text[: event.offset - offset]
                self._pieces.append((event.offset, event.text))
                self.length = event.offset + len(event.text)
            elif isinstance(event, CellFinished):
                self.length = event.length

    def read(self, start: int = 0, end: int | None = None) -> str:
        end = self.length if end is None else end
        parts = []
        for offset, text in self._pieces:
            if offset < end and offset + len(text) > start:
                parts += [_LEFT_OUT] if offset > start else []
                parts.append(text[max(start - offset, 0) : end - offset])
                start = offset + len(text)
        return "".join([*parts, _LEFT_OUT] if start < end else parts)


def as_entry(events: list[Event]) -> Entry:
    """Build the history entry of one finished cell from its events."""
    queued, finished, output = events[0], events[-1], StoredOutput(events)
    assert isinstance(queued, CellQueued) and isinstance(finished, CellFinished)
    split = finished.length if finished.result_offset is None else finished.result_offset
    displays = [event for event in events if isinstance(event, Display)]
    return Entry(
        queued.cell,
        queued.code,
        finished.status.value,
        output.read(0, split),
        output.read(split),
        tuple(image for each in displays if (image := Image.of(each.bundle))),
        finished.error,
        tuple(displays),
    )
