"""A session's finished cells, read back from the event log so that they do not grow the server."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple, Self

from recoil.errors import ErrorCode, RecoilError
from recoil.event_log.log import EventLog
from recoil.event_log.reading import as_entry
from recoil.model.commands import Run
from recoil.model.events import CellFinished, CellQueued, Event
from recoil.model.results import Entry, Status
from recoil.output.log import MEMORY_CHARS, OutputLog
from recoil.sessions.cells.cell import Cell

# The full output of a session's latest long cells is kept, up to these limits.
MAX_LONG_OUTPUTS = 16
MAX_LONG_OUTPUT_BYTES = 256 << 20


class _Location(NamedTuple):
    """Where in an event log a finished cell's events are."""

    log: EventLog
    key: int
    first_event: int
    last_event: int
    status: Status
    # The code as it ran, if the log has it with a secret masked.
    code: str | None
    # The arguments of `Run` with which the cell would run again.
    timeout: float
    interactive: bool
    preamble: str


class Archive:
    """An index of one session's finished cells, by number."""

    def __init__(self, session: str) -> None:
        self.last_number = 0
        self.long_outputs: dict[int, OutputLog] = {}
        # For each step that loaded a save: the cells that had built it.
        self.resumed: dict[int, list[Entry]] = {}
        # For each cell of a replay: the earlier cell that it stands for.
        self.reruns: dict[int, int] = {}
        # For each adoption: the fork's archive, and its cells that had built the adopted memory.
        self._adopted: dict[int, tuple[Archive, Sequence[int]]] = {}
        self._session = session
        self._cells: dict[int, _Location] = {}

    def add(self, cell: Cell, log: EventLog, *, masked: bool) -> None:
        code = cell.command.code if masked else None
        self._cells[cell.number] = _Location(
            log,
            cell.key,
            cell.first_event,
            cell.last_event,
            cell.status,
            code,
            cell.timeout,
            cell.command.interactive,
            cell.command.preamble,
        )
        if cell.transcript.log.length > MEMORY_CHARS or log.drops_output:
            logs = self.long_outputs
            logs[cell.number] = cell.transcript.log
            while (
                len(logs) > MAX_LONG_OUTPUTS
                or sum(each.spilled_bytes for each in logs.values()) > MAX_LONG_OUTPUT_BYTES
            ):
                del logs[next(iter(logs))]

    def inherit(self, parent: Self) -> None:
        """Start a fork with its parent's cells."""
        self.last_number, self.resumed = parent.last_number, dict(parent.resumed)
        self.reruns, self._adopted = dict(parent.reruns), dict(parent._adopted)
        self._cells, self.long_outputs = dict(parent._cells), dict(parent.long_outputs)

    def note_adoption(self, number: int, fork: "Archive", cells: Sequence[int]) -> None:
        """Note that the step `number` has given the session the memory of the fork's `cells`."""
        kept = Archive(fork._session)
        kept.inherit(fork)
        kept.long_outputs.clear()  # Their spill files end with the fork.
        self._adopted[number] = kept, cells

    def stands_for(self, number: int, earlier: int) -> bool:
        """Whether the cell is `earlier`, or has taken its place through one or more replays."""
        while number > earlier:
            number = self.reruns.get(number, 0)
        return number == earlier

    def status(self, number: int) -> Status:
        return self._locate(number).status

    def code(self, number: int) -> str:
        """The cell's code as it ran, with its secrets unmasked."""
        where = self._locate(number)
        if where.code is not None:
            return where.code
        (queued,) = _events(where._replace(last_event=where.first_event))
        assert isinstance(queued, CellQueued)
        return queued.code

    def command(self, number: int) -> Run:
        """The command that runs the cell again."""
        where = self._locate(number)
        return Run(
            self.code(number),
            timeout=where.timeout,
            interactive=where.interactive,
            preamble=where.preamble,
        )

    def has_same_output(self, earlier: int, later: int) -> bool:
        """Whether two cells showed the same text and pictures. False if that cannot be known."""
        old, new = self.entry(earlier), self.entry(later)
        if old.images != new.images:
            return False
        if new_log := self.long_outputs.get(later):  # The event log has only parts of it.
            old_log = self.long_outputs.get(earlier)
            return old_log is not None and old_log.has_same_text(new_log)
        return (old.output, old.result) == (new.output, new.result)

    def entry(self, number: int) -> Entry:
        return as_entry(_events(self._locate(number)))

    async def history(
        self, numbers: Sequence[int], *, with_output: bool = True, with_resumed: bool = False
    ) -> list[Entry]:
        """The entries of those cells, oldest first.

        `with_resumed` gives the cells that rebuild the state: a save's cells come before a resume,
        and a fork's take the place of all that came before its adoption.
        """
        entries: list[Entry] = []
        sources = self._sources(numbers) if with_resumed else [(self, each) for each in numbers]
        for archive, number in sources:
            entries += archive.resumed.get(number, ()) if with_resumed else ()
            if with_output:
                entries.append(archive.entry(number))
            else:
                entries.append(archive._without_output(number))
            await asyncio.sleep(0)  # A long history must not hold up other sessions.
        return entries

    def _sources(self, numbers: Sequence[int]) -> list[tuple["Archive", int]]:
        """The cells that built the state after `numbers`, each with the archive that has it."""
        sources: list[tuple[Archive, int]] = []
        for number in numbers:
            if number in self._adopted:
                fork, cells = self._adopted[number]
                sources = fork._sources(cells)
            sources.append((self, number))
        return sources

    def _without_output(self, number: int) -> Entry:
        where = self._locate(number)
        (finished,) = _events(where._replace(first_event=where.last_event))
        assert isinstance(finished, CellFinished)
        return Entry(number, self.code(number), where.status.value, "", "", (), finished.error)

    def _locate(self, number: int) -> _Location:
        if number not in self._cells:
            known = f"cells 1 to {self.last_number}" if self.last_number else "no cells yet"
            raise RecoilError(
                ErrorCode.INVALID_ARGUMENT,
                f"Session {self._session!r} has no finished cell {number}.",
                f"It has {known}.",
            )
        return self._cells[number]


def _events(where: _Location) -> list[Event]:
    records = where.log.read(where.first_event, where.last_event)
    if len(records) != where.last_event - where.first_event + 1:
        raise RecoilError(
            ErrorCode.FILE_ERROR,
            f"The record of cell {where.key} in {where.log.path} was removed or changed.",
            "The session's variables are not affected; `save` keeps them.",
        )
    return [each.event for each in records if getattr(each.event, "cell", None) == where.key]
