"""Carrying out a request to run a cell: its interrupts, its value or error, and its reply."""

from __future__ import annotations

import _io
import _signal  # type: ignore[import-not-found]
import os
import sys
import time
from typing import Any

from .. import shutdown, writers
from ..display import images, output
from ..hooks import imports
from ..protocol.server_connection import to_server
from ..protocol.wire import Message
from . import sources, stale_modules, stdin, tracebacks
from .cells import Cells
from .notebook_builtins import NotebookBuiltins

_TEXT_CHUNK_CHARS = 1 << 18
# Less processor time cannot take more than some tens of megabytes, or start many processes.
_HARD_WORK_SECONDS = 0.02
_SHELL_COMMANDS = ("cat", "cd", "conda", "cp", "ls", "mkdir", "mv", "pip", "pwd", "rm", "rmdir")
_PLAIN_TYPES = (bool, int, float, str, bytes, list, tuple, dict, set)
# A scalar that is this short goes into the reply as it is.
_SMALL_VALUE_CHARS = 4000


class Executor:
    """Runs each cell that the server sends, and builds the reply."""

    def __init__(self) -> None:
        self.cells = Cells(vars(sys.modules["__main__"]))
        self.packages = self.cells.packages
        self._builtins = NotebookBuiltins(self.cells)
        self._stdin = stdin.CellStdin()
        stale_modules.project.watch()
        self._preamble = ""
        self._packed_value: Message | None = None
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
        if "dotenv" in request:
            _follow_dotenv(request["dotenv"])
        notices: list[Any] = self.packages.take_up_changes()
        output.begin()
        self._stdin.begin(request["cell"])
        began = time.process_time()
        text, error = self._run_interruptibly(request)
        self._stdin.begin(None)
        output.cell.thread = None
        writers.flush_output()
        if isinstance(error, SystemExit) and not error.code:
            error = None
        reply: Message = {
            "ok": error is None,
            "check_memory": time.process_time() > began + _HARD_WORK_SECONDS,
        }
        if self._packed_value:
            reply["value"], self._packed_value = self._packed_value, None
        if error is not None:
            text = _render_error(error)
            if type(error) is NameError and "'__file__'" in text[-200:]:
                notices.append({"kind": "no_file_variable"})
            elif not self.cells.is_plain and (word := _bare_command(error, request["code"])):
                notices.append({"kind": "bare_command", "name": word})
            reply["error"] = tracebacks.describe(error)
            _note_failure(error)
        sent = 0
        while len(text) > sent + _TEXT_CHUNK_CHARS:
            to_server.wire.send({"op": "result", "text": text[sent : sent + _TEXT_CHUNK_CHARS]})
            sent += _TEXT_CHUNK_CHARS
        notices += self.packages.take_up_changes() + stale_modules.project.notices(error)
        return {**reply, "text": text[sent:], "notices": notices}

    def _run_interruptibly(self, request: Message) -> tuple[str, BaseException | None]:
        text, failure = "", None
        try:
            try:
                _signal.signal(_signal.SIGINT, self._users_interrupt_handler)
                if self._interrupted:
                    self._raise_early_interrupt(request["cell"])
                text, failure = self._run(request)
            finally:
                self._note_interrupts()
        except BaseException as error:
            failure = error
            self._note_interrupts()
        return text, failure

    def _run(self, request: Message) -> tuple[str, BaseException | None]:
        bundle: Message = {}
        text, failure = "", None
        try:
            try:
                self._builtins.begin_cell()
                if request["preamble"] not in ("", self._preamble):
                    scope = {"__name__": "recoil_preamble", "__builtins__": sys.modules["builtins"]}
                    exec(
                        compile(request["preamble"], "<preamble>", "exec", dont_inherit=True), scope
                    )
                    self._preamble = request["preamble"]
                if request.get("functions"):
                    _load_host().define(self.cells.namespace, request["functions"])
                self.cells.is_plain = request.get("plain", False)
                value = self.cells.run(request["cell"], request["code"])
            finally:
                stdin.leave_debugger()
            if value is not None and not to_server.in_fork:
                self._builtins.keep_value(value)
                bundle, text = _present(value, self.cells.is_plain)
                if request.get("wants_value"):
                    is_small = type(value) in _PLAIN_TYPES[:4] and len(text) < _SMALL_VALUE_CHARS
                    self._packed_value = {"plain": value} if is_small else _load_host().pack(value)
        except BaseException as error:
            failure = error
        if to_server.in_fork:  # For a process that the cell forked, the program is over.
            code = shutdown.exit_code(failure)
            writers.flush_output()
            os._exit(code)
        try:
            self._builtins.end_cell()
            if "matplotlib" in sys.modules:
                images.send_changed_figures()
            if len(bundle) > 1 and len(text) <= output.MAX_TEXT_CHARS:
                output.send(bundle, text, result=True)
                text = ""
            elif output.cell.pictures and text.startswith(("<", "[<")):
                from ..display import bundles

                text = bundles.without_addresses(text)  # of what a plotting call returned
        except Exception as error:
            failure = error if failure is None else failure
        return text, failure

    def _note_interrupts(self) -> None:
        """Record SIGINT without raising. Between cells it is for the last cell or the next."""
        previous = _signal.signal(_signal.SIGINT, self._note_signal)
        if previous != self._note_signal:
            usable = callable(previous)
            self._users_interrupt_handler = previous if usable else _signal.default_int_handler

    def _note_signal(self, number: int, frame: Any) -> None:
        self._interrupted = True
        if self._in_background:  # A task may be keeping the next cell from starting.
            raise KeyboardInterrupt

    def _raise_early_interrupt(self, cell: int) -> None:
        """Raise a recorded interrupt if it is for `cell`. The server names the cell first."""
        self._interrupted = False
        while to_server.wire.ready() and (message := to_server.wire.receive()):
            if message["op"] == "interrupt" and message["cell"] == cell:
                raise KeyboardInterrupt

    def _mend_surroundings(self) -> None:
        """Restore the output streams and SIGINT, if an earlier cell closed or blocked them."""
        if to_server.wire.socket:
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


def _load_host() -> Any:
    from . import host

    return host


def _present(value: Any, is_plain: bool) -> tuple[Message, str]:
    if type(value) in _PLAIN_TYPES:
        return {}, repr(value)
    from ..display import bundles, value_text

    bundle, text = bundles.from_value(value)
    return bundle, str.__str__(value_text.render(value)) if is_plain else text


def _follow_dotenv(values: dict[str, str | None]) -> None:
    """Apply edits of `.env`, except to a variable that the session's code has set itself."""
    given = imports.START_VARIABLES
    for name, value in values.items():
        is_untouched = os.environ.get(name) == given.get(name)
        for variables in (given, os.environ) if is_untouched else (given,):
            if value is None:
                variables.pop(name, None)
            else:
                variables[name] = value


def _bare_command(error: BaseException, code: str) -> str | None:
    """The shell command, such as `ls`, that the failed line starts with. IPython would run it."""
    if isinstance(error, SyntaxError):
        lines = [error.text or ""] if error.filename in sources.by_filename else []
    elif type(error) is NameError:
        lines = [line for line in code.splitlines() if f"'{_first_word(line)}'" in str(error)]
    else:
        return None
    commands = (line for line in lines if _first_word(line) in _SHELL_COMMANDS)
    return next((_first_word(line) for line in commands if "=" not in line.split()[1:2]), None)


def _first_word(line: str) -> str:
    return "".join(line.split()[:1])


def _render_error(error: BaseException) -> str:
    text = tracebacks.render(error)
    is_misused_magic = type(error).__module__ == "recoil.kernel.cell.portable_magics"
    return tracebacks.summarize(error) if is_misused_magic else text


def _note_failure(error: BaseException) -> None:
    """Keep `error` for `pdb.pm()`."""
    traceback = error.__traceback__
    vars(sys).update(
        last_type=type(error), last_value=error, last_exc=error, last_traceback=traceback
    )
