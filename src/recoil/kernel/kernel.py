"""The kernel: answers one session's requests on its main thread, and starts no thread."""

from __future__ import annotations

import _thread
import os
import sys
import time
from typing import TYPE_CHECKING, Any, NoReturn

from . import libc, roots, shutdown, writers
from .cell import tracebacks
from .cell.execution import Executor
from .checkpoint import freezing, memory, threads, working_folder
from .checkpoint.background import Background
from .protocol.server_connection import to_server
from .protocol.wire import Message, Wire
from .transfer import workers

if TYPE_CHECKING:
    from .protocol import messages

# How long an automatic checkpoint waits for other threads to pause, and how often it tries again.
_SETTLE_SECONDS = 0.02
_RETRY_SECONDS = 0.25
_REQUESTED_SETTLE_SECONDS = 2.0
# How soon an idle kernel first looks whether its other threads have finished some work.
_QUIET_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 60


class Kernel:
    """The loop that reads requests, and takes a checkpoint after each one that asks for it."""

    def __init__(self, start: Message) -> None:
        self._executor = Executor()
        self._cells = self._executor.cells
        self._checkpoint_due = self._has_automatic_checkpoints = False
        # As of the newest checkpoint. None once a request may have changed memory.
        self._background: Background | None = None
        self._rewrites = memory.Rewrites()
        self._may_have_rewritten = False
        workers.share_definitions(start["cloudpickle"])
        writers.adapt_libraries()

    def serve(self) -> NoReturn:
        to_server.announce()
        while True:
            try:
                self._serve_one()
            except BaseException as error:  # from a signal handler or a task of the user's
                self._print(tracebacks.render(error))

    def _serve_one(self) -> None:
        while self._checkpoint_due:
            obstacle = self._try_checkpoint(_SETTLE_SECONDS)
            self._checkpoint_due = bool(obstacle)
            if obstacle and to_server.wire.ready(_RETRY_SECONDS):
                to_server.wire.send({"op": "skipped", "obstacle": obstacle})
                break
        if self._may_have_rewritten and self._background:
            self._report_rewrites()
        if (loop := self._cells.event_loop) and (loop.has_work() or _thread._count()):
            freezing.settle()
            self._executor.run_background_tasks()
        elif _thread._count() and not self._use_idle_time():
            return
        request = _receive()
        freezing.settle()
        if request["op"] == "run" and request["checkpoint"] and not self._refresh_checkpoint():
            return
        if request.get("checkpoint"):
            self._checkpoint_due = self._has_automatic_checkpoints = True
        handle = getattr(self, "_on_" + request["op"], None)
        if handle:  # A late answer or interrupt has none, nor has a bare call for a checkpoint.
            if request["op"] not in ("freeze", "unshare"):
                self._background = None
            self._reply(handle, request)

    def _report_rewrites(self) -> None:
        """Tell the server what the last cell rewrote in place. It may answer with `unshare`."""
        self._may_have_rewritten = False
        size, is_repeated = self._rewrites.look()
        if size:
            to_server.wire.send({"op": "rewrote", "bytes": size, "repeated": is_repeated})

    def _use_idle_time(self) -> bool:
        """Until a request comes, take a checkpoint when other threads have finished some work.

        The pauses double, so that a thread that never finishes costs little. False if woken.
        """
        seconds = _QUIET_SECONDS
        while self._has_automatic_checkpoints and _thread._count() and _stays_idle(seconds):
            seconds = min(2 * seconds, _LONGEST_PAUSE_SECONDS)
            if not (threads.wait_until_idle(0) or self._refresh_checkpoint()):
                return False
        return True

    def _refresh_checkpoint(self) -> bool:
        """Take the checkpoint again if background work has outdated it. False if woken from it."""
        if self._checkpoint_due or not self._has_worked_in_background():
            return True
        pid = os.getpid()
        self._try_checkpoint(_SETTLE_SECONDS)
        freezing.settle()
        return os.getpid() == pid

    def _has_worked_in_background(self) -> bool:
        """Whether a task, thread or timer may have changed memory since the newest checkpoint."""
        if self._cells.event_loop and self._cells.event_loop.has_run:
            return True
        if self._background:
            return self._background.may_have_run()
        return bool(_thread._count() or Background().timers)

    def _reply(self, handle: Any, request: Message) -> None:
        try:
            reply = handle(request)
        except BaseException as error:
            reply = {"failure": tracebacks.summarize(error)[:1000]}
        if reply is not None:
            try:
                to_server.wire.send({"op": "reply", **reply})
            except OSError as error:
                _exit_if_cut_off(error)

    def _on_run(self, request: Message) -> Message:
        working_folder.follow()
        began = time.process_time()
        reply = self._executor.run(request)
        working_folder.follow()
        memory.heap.note_cell(time.process_time() - began)
        self._may_have_rewritten = reply["check_memory"] or bool(self._rewrites.pieces)
        reply["notices"] += writers.flush(request["cell"])
        return {**reply, "has_writers": writers.any_open()}

    def _print(self, text: str) -> None:
        try:
            os.write(to_server.output, text.encode(errors="backslashreplace"))
        except OSError:
            os._exit(1)

    def _try_checkpoint(self, settle_seconds: float) -> str | None:
        """Take a checkpoint, or return the obstacle. It also returns in each kernel woken later."""
        background = Background()
        try:
            restore_state = freezing.freeze(settle_seconds)
        except threads.Busy as busy:
            return str(busy)
        except Exception as error:
            to_server.wire.send({"op": "unfrozen"})
            return tracebacks.summarize(error)
        if self._cells.event_loop:
            self._cells.event_loop.has_run = False
        if not restore_state:
            background.count_sleeps()
            self._background = background
            return None
        self._background = None
        try:
            arrival = self._wake(restore_state)
        except BaseException as error:
            self._print(tracebacks.summarize(error) + "\n")
            os._exit(1)
        self._checkpoint_due = False
        if arrival["timers"]:
            background.restart_timers()
        return None

    def _wake(self, state: freezing.RestoreState) -> Message:
        """Connect to the server, wait for its `arrive`, and only then touch files or threads."""
        request, namespace = state.request, self._cells.namespace
        channel, stdout, *stderr, tool_call_socket = request["fds"]
        to_server.reattach(Wire(channel), stdout, stderr[0] if stderr else stdout, tool_call_socket)
        to_server.announce()
        libc.wait_holding_lock(to_server.wire.fd)
        arrival = _receive()
        if arrival["op"] != "arrive":  # A throwaway copy: its threads stay held, its files closed.
            self._reply(getattr(self, "_on_" + arrival["op"]), arrival)
            os._exit(0)
        working_folder.follow()
        if root := arrival.get("fds"):
            roots.enter(root[0])
            state.has_new_root = True
        if request["fork"] and (uuid_utils := sys.modules.get("uuid_utils")):
            # It counts on an at-fork handler, and none runs in a copy that keeps its threads.
            writers.call_quietly([uuid_utils], "reseed_rng")
        lost, shares_memory = state.restore_descriptors(), False
        if request["repair"]:
            from .checkpoint import recovery

            lost = recovery.run(state, namespace) + lost
            shares_files = request["fork"] and not state.has_new_root
            lost += state.released.close_cut_off(namespace, is_fork=shares_files)
            shares_memory = recovery.shares_memory()
        else:
            lost += [f"thread {thread.name!r}" for thread in state.threads]
        tasks = self._cells.event_loop.task_names() if self._cells.event_loop else []
        reply = {
            "lost": lost,
            "threads": [*state.at_work, *tasks],
            "has_writers": writers.any_open(),
        }
        to_server.wire.send({"op": "reply", "shares_memory": shares_memory, **reply})
        return arrival

    def _on_freeze(self, request: messages.Freeze) -> messages.Froze | None:
        if request["reuse"] and self._background and not self._has_worked_in_background():
            return {"obstacle": None}
        pid = os.getpid()
        writers.flush()
        obstacle = self._try_checkpoint(_REQUESTED_SETTLE_SECONDS)
        self._checkpoint_due &= bool(obstacle)
        freezing.settle()  # Until then, ending this kernel would end the copy too.
        return {"obstacle": obstacle} if os.getpid() == pid else None

    def _on_unshare(self, request: Message) -> None:
        if not (self._cells.event_loop and self._cells.event_loop.has_work()):
            self._rewrites.unshare(should_stop=to_server.wire.ready)

    def _on_release_files(self, request: messages.ReleaseFiles) -> messages.Released:
        from .checkpoint import live_files

        lost = live_files.release(request["paths"], request["replaced"], self._cells.namespace)
        return {"lost": lost}

    def _on_set_env(self, request: Message) -> Message:
        os.environ.update(request["variables"])
        return {}

    def _on_follow_grants(self, request: Message) -> Message:
        from . import grants

        return grants.follow(request)

    def _on_thread_names(self, request: Message) -> messages.ThreadNames:
        running = threads.python_threads()
        return {"threads": [thread.name for thread in running if not threads.is_of_a_pool(thread)]}

    def _on_variables(self, request: Message) -> Message:
        from .display import variables

        return variables.answer(self._cells.namespace, request)

    def _on_host_values(self, request: Message) -> Message:
        from .cell import host

        return host.transfer(self._cells.namespace, request)

    def _on_dump(self, request: Message) -> Message:
        from .transfer import variables_file

        return variables_file.dump(self._cells, request)

    def _on_load(self, request: Message) -> Message:
        from .transfer import variables_file

        self._executor.packages.take_up_changes()
        return variables_file.load(self._cells, request)

    def _on_finish_files(self, request: Message) -> Message:
        shutdown.finish_files(request["after_cell"])
        return {}

    def _on_exit(self, request: Message) -> NoReturn:
        """Without `finalize`, exit handlers are skipped: a fork may use what they remove."""
        shutdown.end_session(self._cells.namespace, run_finalizers=request["finalize"])


def _stays_idle(seconds: float) -> bool:
    """Wait that long for a request. False as soon as one comes."""
    with to_server.reading:
        can_wait = to_server.wire.carries_descriptors
        return can_wait and not (to_server.put_off or to_server.wire.ready(seconds))


def _receive() -> Message:
    with to_server.reading:
        try:
            if to_server.put_off:
                return to_server.put_off.pop()
            # A ConnectionError from a signal handler looks like the end, but only once.
            request = to_server.wire.receive() or to_server.wire.receive()
        except OSError as error:
            _exit_if_cut_off(error)
    return request or os._exit(1)


def _exit_if_cut_off(error: OSError) -> NoReturn:
    """Exit if the user's code has closed the channel. If their signal handler raised, raise."""
    traceback = error.__traceback__
    while traceback and tracebacks.is_kernel_file(traceback.tb_frame.f_code.co_filename):
        traceback = traceback.tb_next
    if traceback is None:
        os._exit(1)
    raise error
