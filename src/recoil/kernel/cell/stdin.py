"""`sys.stdin` for cells: reading asks the server. Descriptor 0 stays the null device."""

from __future__ import annotations

import _io
import _signal  # type: ignore[import-not-found]
import io
from typing import Any

from ..hooks import imports
from ..protocol.server_connection import to_server
from ..protocol.wire import Message
from . import tracebacks

_TextBase: Any = io.TextIOBase
_BinaryBase: Any = io.BufferedIOBase
_questions = iter(range(1 << 62))


def ask_server(question: Message) -> Message:
    """Send the running cell's question to the server, and wait. The answer may be empty."""
    return _exchange({"op": "ask", **question}, "question", next(_questions))


def _exchange(request: Message, key: str, number: int) -> Message:
    """Send a request and wait for the answer whose `key` is `number`, skipping late ones."""
    if to_server.in_fork:
        return {}
    with to_server.reading:
        to_server.wire.send({**request, key: number})
        while message := to_server.wire.receive():
            if message["op"] not in ("answer", "interrupt"):
                to_server.put_off.append(message)
                break
            if message["op"] == "answer" and message.get(key) == number:
                return message
    return {}


class _Input:
    """What the text stream and the binary one have in common."""

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 0

    def close(self) -> None:
        """Do nothing: `exit()` closes stdin, and the session must still be able to read it."""


class CellStdin(_Input, _TextBase):  # type: ignore[misc]
    """A cell's `sys.stdin`, which asks the server for each line.

    Reading to the end asks at most once in a cell.
    """

    name = "<stdin>"
    mode = "r"
    encoding = "utf-8"
    errors = "strict"
    # Set while `getpass` reads, so that the page hides what is typed.
    is_secret = False

    def __init__(self) -> None:
        self.buffer = _Bytes(self)
        self.begin(None)

    def begin(self, cell: int | None) -> None:
        self._cell = cell
        self._text = _io.StringIO()
        self._answered = False
        self.buffer.left = b""

    def _ask(self) -> bool:
        if self._cell is None:
            return False
        text = _exchange({"op": "input", "secret": self.is_secret}, "cell", self._cell).get("text")
        if text is not None:
            self._text, self._answered = _io.StringIO(text, None), True
        return text is not None

    def readline(self, size: int | None = -1) -> str:
        line = self._text.readline(-1 if size is None else size)
        if line or size == 0 or not self._ask():
            return line
        return self._text.readline(-1 if size is None else size) or "\n"

    def read(self, size: int | None = -1) -> str:
        if not self._answered:
            self._ask()
        return self._text.read(size)

    def __next__(self) -> str:
        if not self._answered:
            self._ask()
        return next(self._text)

    def reconfigure(self, **_: object) -> None:
        pass


class _Bytes(_Input, _BinaryBase):  # type: ignore[misc]
    """`sys.stdin.buffer` for a cell."""

    def __init__(self, text: CellStdin) -> None:
        self._text = text
        self.left = b""

    def read(self, size: int | None = -1) -> bytes:
        data = self.left or self._text.read().encode(errors="surrogateescape")
        end = len(data) if size is None or size < 0 else size
        self.left = data[end:]
        return data[:end]

    read1 = read


_debuggers: list[Any] = []


def adapt_libraries() -> None:
    imports.when_imported("getpass", _adapt_getpass)
    imports.when_imported("bdb", _adapt_bdb)
    imports.when_imported("pdb", _adapt_pdb)


def _adapt_getpass(module: Any) -> None:
    def getpass(prompt: str = "Password: ", stream: Any = None, **_: object) -> str:
        CellStdin.is_secret = True
        try:
            return input(prompt)
        finally:
            CellStdin.is_secret = False

    module.getpass = getpass


def _adapt_bdb(bdb: Any) -> None:
    original = bdb.Bdb.stop_here

    def stop_here(debugger: Any, frame: Any) -> Any:
        _debuggers[:] = [debugger]
        return not tracebacks.is_kernel_file(frame.f_code.co_filename) and original(debugger, frame)

    bdb.Bdb.stop_here = stop_here


def _adapt_pdb(pdb: Any) -> None:
    """Let an interrupt after `continue` end the cell. pdb would open its prompt instead."""
    pdb.Pdb.sigint_handler = staticmethod(_signal.default_int_handler)


def leave_debugger() -> None:
    """Stop any debugger that is still stepping when its cell ends."""
    if _debuggers:
        _debuggers[0].set_continue()
        _debuggers.clear()
