"""The kernel: runs one session's cells on its main thread, and starts no thread of its own."""

from __future__ import annotations

import _io
import _signal  # type: ignore[import-not-found]
import os
import sys
import time

from . import shutdown
from .cell import sources, stale_modules, stdin, tracebacks
from .cell.cells import Cells
from .checkpoint import freezing, threads
from .display import images, value_text
from .protocol.server_connection import to_server
from .protocol.wire import Wire
from .transfer import workers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from .protocol.wire import Message

_TEXT_CHUNK_CHARS = 1 << 18
# How long an automatic checkpoint waits for other threads to pause, and how often it tries again.
_SETTLE_SECONDS = 0.02
_RETRY_SECONDS = 0.25
# Less processor time cannot take more than some tens of megabytes, or start many processes.
_HARD_WORK_SECONDS = 0.02
_REQUESTED_SETTLE_SECONDS = 2.0


class Kernel:
    def __init__(self, start: Message) -> None:
        self._cells = Cells(vars(sys.modules["__main__"]))
        self._answers = stdin.CellStdin()
        self._packages = stale_modules.Packages()
        self._project_modules = stale_modules.ProjectModules()
        self._checkpoint_due = False
        self._preamble = ""
        self._interrupted = False
        self._in_background = False
        self._users_interrupt_handler = _signal.default_int_handler
        sys.argv[:] = [""]
        vars(sys).update(stdin=self._answers, __stdin__=self._answers)
        sources.publish()
        stdin.adapt_libraries()
        workers.share_definitions(start["cloudpickle"])
        self._note_interrupts()

    def serve(self) -> NoReturn:
        to_server.announce()
        while True:
            try:
                self._serve_one()
            except BaseException as error:  # from a signal handler or a task of the user's
                self._print(tracebacks.render(error))

    def _serve_one(self) -> None:
        while self._checkpoint_due:
            self._checkpoint_due = bool(self._try_checkpoint(_SETTLE_SECONDS))
            if self._checkpoint_due and to_server.wire.ready(_RETRY_SECONDS):
                break
        if self._cells.event_loop:
            freezing.settle()
            self._in_background = True
            try:
                self._cells.event_loop.run_until_message(to_server.wire)
            finally:
                self._in_background = False
        with to_server.reading:
            try:
                request = to_server.put_off.pop() if to_server.put_off else to_server.wire.receive()
            except OSError:  # The user's code closed the channel.
                request = None
        if request is None:
            os._exit(1)
        freezing.settle()
        self._checkpoint_due |= request.get("checkpoint", False)
        handle = getattr(self, "_on_" + request["op"], None)
        if handle:  # A late answer or interrupt has none, nor has a bare call for a checkpoint.
            self._reply(handle, request)

    def _reply(self, handle: Any, request: Message) -> None:
        try:
            reply = handle(request)
        except BaseException as error:
            reply = {"failure": tracebacks.summarize(error)[:1000]}
        if reply is not None:
            try:
                to_server.wire.send({"op": "reply", **reply})
            except OSError:
                os._exit(1)

    def _on_run(self, request: Message) -> Message:
        self._mend_surroundings()
        notices = self._packages.take_up_changes()
        images.begin()
        self._answers.begin(request["cell"])
        began = time.process_time()
        text, error = self._run_interruptibly(request)
        self._answers.begin(None)
        shutdown.flush_output()
        if isinstance(error, SystemExit) and not error.code:
            error = None
        reply: Message = {
            "ok": error is None,
            "worked_hard": time.process_time() > began + _HARD_WORK_SECONDS,
        }
        if error is not None:
            text = tracebacks.render(error)
            reply["destination"] = _note_failure(error)
        for start in range(0, len(text) - _TEXT_CHUNK_CHARS, _TEXT_CHUNK_CHARS):
            to_server.wire.send({"op": "result", "text": text[start : start + _TEXT_CHUNK_CHARS]})
        last_chunk = text[max(len(text) - 1, 0) // _TEXT_CHUNK_CHARS * _TEXT_CHUNK_CHARS :]
        notices += self._packages.take_up_changes() + self._project_modules.edited()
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
                value = self._cells.run(request["cell"], request["code"])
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

    def _print(self, text: str) -> None:
        try:
            os.write(to_server.output, text.encode(errors="backslashreplace"))
        except OSError:
            os._exit(1)

    def _try_checkpoint(self, settle_seconds: float) -> str | None:
        """Returns why there is no checkpoint, if there is none."""
        if "threading" in sys.modules and (busy := threads.wait_until_idle(settle_seconds)):
            return f"thread {busy[0]!r} is busy"
        try:
            restore_state = freezing.freeze()
        except Exception as error:
            to_server.wire.send({"op": "unfrozen"})
            return tracebacks.summarize(error)
        if restore_state:
            self._wake(restore_state)
        return None

    def _wake(self, restore_state: freezing.RestoreState) -> None:
        try:
            channel, stdout, *stderr, tool_call_socket = restore_state.request["fds"]
            to_server.attach(
                Wire(channel), stdout, stderr[0] if stderr else stdout, tool_call_socket
            )
            to_server.wire.send({"op": "woken", "pid": os.getpid()})
            lost = restore_state.released.restore(to_server.output)
            restore_state.restore_random()
            if restore_state.request["repair"]:
                from .checkpoint import repair

                lost = repair.run(restore_state, self._cells.namespace) + lost
            else:
                lost += [f"thread {thread.name!r}" for thread in restore_state.threads]
            to_server.wire.send({"op": "reply", "lost": lost})
        except BaseException:
            os._exit(1)

    def _on_freeze(self, request: Message) -> Message | None:
        pid = os.getpid()
        obstacle = self._try_checkpoint(_REQUESTED_SETTLE_SECONDS)
        self._checkpoint_due &= bool(obstacle)
        return {"obstacle": obstacle} if os.getpid() == pid else None

    def _on_set_env(self, request: Message) -> Message:
        os.environ.update(request["variables"])
        return {}

    def _on_variables(self, request: Message) -> Message:
        from .display import variables

        return variables.describe(self._cells.namespace, request["name"])

    def _on_dump(self, request: Message) -> Message:
        from .transfer import variables_file

        return variables_file.dump(self._cells, request)

    def _on_load(self, request: Message) -> Message:
        from .transfer import variables_file

        self._packages.take_up_changes()
        return variables_file.load(self._cells, request)

    def _on_exit(self, request: Message) -> NoReturn:
        """Finalizers would remove temporary files that a fork of this session still uses."""
        if request["finalize"]:
            shutdown.flush_files()
            shutdown.run_exit_handlers()
            shutdown.finalize([self._cells.namespace])
        shutdown.leave(0)


def _note_failure(error: BaseException) -> str:
    """Keep `error` for `pdb.pm()`. Returns where it tried to connect, if it did."""
    traceback = error.__traceback__
    vars(sys).update(
        last_type=type(error), last_value=error, last_exc=error, last_traceback=traceback
    )
    try:
        from .cell import failed_address

        return failed_address.describe(error)
    except BaseException:
        return ""
