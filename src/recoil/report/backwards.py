"""Reading an event log from its end."""

import mmap
from collections.abc import Iterator
from itertools import dropwhile
from pathlib import Path

from recoil.model.codec import load_record
from recoil.model.events import Record, SessionOpened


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
