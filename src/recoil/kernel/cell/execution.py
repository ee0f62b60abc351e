"""Carrying out a request to run a cell: its interrupts, its value or error, and its reply."""

from __future__ import annotations

import _io
import _signal  # type: ignore[import-not-found]
import os
import sys
import time

from .. import shutdown
from ..display import images, value_text
from ..protocol.server_connection import to_server
from . import sources, stale_modules, stdin, tracebacks
from .cells import Cells

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ..protocol.wire import Message

_TEXT_CHUNK_CHARS = 1 << 18
# Less processor time cannot take more than some tens of megabytes, or start many processes.
_HARD_WORK_SECONDS = 0.02


class Executor:
    def __init__(self) -> None:
        self.cells = Cells(vars(sys.modules["__main__"]))
        self.packages = stale_modules.Packages()
        self._stdin = stdin.CellStdin()
        stale_modules.project.watch()
        self._preamble = ""
        self._interrupted = False
        self._in_background = False
        self._users_interrupt_handler = _signal.default_int_handler
        sys.argv[:] = [""]
        vars(sys).update(stdin=self._stdin, __stdin__=self._stdin)
        sources.publish()
        stdin.adapt_libraries()
        self._note_interrupts()

    def run_background_tasks(self) -> None:
        """Run the tasks that cells left on the event loop, until the next request arrives."""
        assert self.cells.event_loop
        self._in_background = True
        try:
            self.cells.event_loop.run_until_message(to_server.wire)
        finally:
            self._in_background = False

    def run(self, request: Message) -> Message:
        self._mend_surroundings()
        notices = self.packages.take_up_changes()
        images.begin()
        self._stdin.begin(request["cell"])
        began = time.process_time()
        text, error = self._run_interruptibly(request)
        self._stdin.begin(None)
        shutdown.flush_output()
        if isinstance(error, SystemExit) and not error.code:
            error = None
        reply: Message = {
            "ok": error is None,
            "check_memory": time.process_time() > began + _HARD_WORK_SECONDS,
        }
        if error is not None:
            text = tracebacks.render(error)
            reply["error"] = tracebacks.describe(error)
            reply["destination"] = _note_failure(error)
        for start in range(0, len(text) - _TEXT_CHUNK_CHARS, _TEXT_CHUNK_CHARS):
            to_server.wire.send({"op": "result", "text": text[start : start + _TEXT_CHUNK_CHARS]})
        last_chunk = text[max(len(text) - 1, 0) // _TEXT_CHUNK_CHARS * _TEXT_CHUNK_CHARS :]
        notices += self.packages.take_up_changes() + stale_modules.project.notices(error)
        return {**reply, "text": last_chunk, "notices": notices}

    def _run_interruptibly(self, request: Message) -> tuple[str, BaseException | None]:
        text, failure = "", None
        try:
            try:
                _signal.signal(_signal.SIGINT, self._users_interrupt_handler)
                self._raise_early_interrupt(request["cell"])
                text, failure = self._run(request)
            finally:
                self._note_interrupts()
        except BaseException as error:
            failure = error
            self._note_interrupts()
        return text, failure

    def _run(self, request: Message) -> tuple[str, BaseException | None]:
        text, failure = "", None
        try:
            try:
                if request["preamble"] not in ("", self._preamble):
                    scope = {"__name__": "recoil_preamble", "__builtins__": sys.modules["builtins"]}
                    exec(
                        compile(request["preamble"], "<preamble>", "exec", dont_inherit=True), scope
                    )
                    self._preamble = request["preamble"]
                value = self.cells.run(request["cell"], request["code"])
            finally:
                stdin.leave_debugger()
            if value is not None and not to_server.in_fork:
                text = str.__str__(value_text.render(value))
                images.send_value(value)
        except BaseException as error:
            failure = error
        if to_server.in_fork:  # For a process that the cell forked, the program is over.
            code = shutdown.exit_code(failure)
            shutdown.flush_output()
            os._exit(code)
        try:
            images.send_changed_figures()
        except Exception as error:
            failure = error if failure is None else failure
        return text, failure

    def _note_interrupts(self) -> None:
        """Between cells an interrupt is only noted: it may be early, or late."""
        previous = _signal.signal(_signal.SIGINT, self._note_signal)
        if previous != self._note_signal:
            usable = callable(previous)
            self._users_interrupt_handler = previous if usable else _signal.default_int_handler

    def _note_signal(self, number: int, frame: Any) -> None:
        self._interrupted = True
        if self._in_background:  # A task may be keeping the next cell from starting.
            raise KeyboardInterrupt

    def _raise_early_interrupt(self, cell: int) -> None:
        """The server names the cell before it signals, which tells early from late."""
        interrupted, self._interrupted = self._interrupted, False
        while interrupted and to_server.wire.ready() and (message := to_server.wire.receive()):
            if message["op"] == "interrupt" and message["cell"] == cell:
                raise KeyboardInterrupt

    def _mend_surroundings(self) -> None:
        """What cuts the session off from its output or from interrupts ends with its cell."""
        if to_server.wire.carries_descriptors:
            # A child such as node makes the shared pipe non-blocking, which would drop output.
            os.set_blocking(to_server.output, True)
            _signal.pthread_sigmask(_signal.SIG_UNBLOCK, (_signal.SIGINT,))
        for fd, name in ((1, "stdout"), (2, "stderr")):
            try:
                os.get_inheritable(fd)
            except OSError:
                os.dup2(to_server.output, fd)
            try:
                usable = not getattr(getattr(sys, name), "closed", getattr(sys, name) is None)
            except Exception:
                usable = False
            if not usable:
                raw = _io.FileIO(fd, "w", closefd=False)
                stream = _io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)
                setattr(sys, name, stream)


def _note_failure(error: BaseException) -> str:
    """Keep `error` for `pdb.pm()`. Returns where it tried to connect, if it did."""
    traceback = error.__traceback__
    vars(sys).update(
        last_type=type(error), last_value=error, last_exc=error, last_traceback=traceback
    )
    try:
        from . import failed_address

        return failed_address.describe(error)
    except BaseException:
        return ""
