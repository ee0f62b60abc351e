"""A copy of a cell's transcript, for callers on the server that word their own replies."""

from dataclasses import dataclass
from pathlib import Path

from recoil.base.tool_calls import ToolCall
from recoil.output.log import MEMORY_CHARS, OutputLog
from recoil.sessions.cell import Cell


class AbridgedLog(OutputLog):
    """Of a long text: its start, the start of its value or traceback, and its end."""

    def __init__(self, log: OutputLog, result_start: int | None) -> None:
        super().__init__(Path())
        self.length = log.length
        self._pieces: dict[int, str] = {}
        end = 0
        for wanted in sorted((0, result_start or 0, log.length - MEMORY_CHARS)):
            start, end = max(wanted, end), max(wanted + MEMORY_CHARS, end)
            self._pieces[start] = log.read(start, min(end, log.length))

    @property
    def dropped(self) -> range:
        return range(0)

    def read(self, start: int, end: int) -> str:
        pieces = self._pieces.items()
        return "".join(text[max(start - at, 0) : max(end - at, 0)] for at, text in pieces)


@dataclass(frozen=True)
class Mirror:
    log: AbridgedLog
    result_start: int | None
    notices: list[str]
    calls: list[ToolCall]

    @classmethod
    def of(cls, cell: Cell) -> "Mirror":
        transcript = cell.transcript
        log = AbridgedLog(transcript.log, transcript.result_start)
        return cls(log, transcript.result_start, transcript.notices, transcript.calls)

    def fill(self, cell: Cell) -> None:
        transcript = cell.transcript
        transcript.log, transcript.result_start = self.log, self.result_start
        transcript.notices, transcript.calls = self.notices, self.calls
