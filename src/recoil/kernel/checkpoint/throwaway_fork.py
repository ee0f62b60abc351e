"""Running the user's `repr` or pickling code where a hang or a crash costs nothing."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import gc
import os
from collections.abc import Callable

from ..protocol.wire import Message, Wire
from ..supervise import process_tree
from . import forking, threads
from .restore_state import RestoreState

# Takes the names to leave out, and a function to call with each name as it is worked on.
Work = Callable[[set[str], Callable[[str], None]], Message]

_IDLE_WAIT_SECONDS = 0.02


def run(work: Work, stall_seconds: float) -> Message:
    """Do `work` in a fork. If it stalls or dies on a name, start again without that name."""
    if not hasattr(os, "fork") or threads.wait_until_idle(_IDLE_WAIT_SECONDS):
        return work(set(), lambda name: None)
    skipped: set[str] = set()
    while True:
        last = _attempt(work, skipped, stall_seconds)
        if "result" in last:
            result: Message = last["result"]
            return result
        if "error" in last or last.get("name") in (None, *skipped):
            raise RuntimeError(last.get("error", "the work stalled or crashed"))
        skipped.add(last["name"])


def _attempt(work: Work, skipped: set[str], stall_seconds: float) -> Message:
    near, far = Wire.pair()
    before_fork = RestoreState()
    threads.pause_openmp()
    last: Message = {}
    with forking.HiddenChild(forking.with_c_handlers) as child:
        if not child:
            try:
                gc.disable()
                before_fork.restore_random()
                near.close()
                silence = os.open(os.devnull, os.O_WRONLY)
                os.dup2(silence, 1)
                os.dup2(silence, 2)
                far.send({"result": work(skipped, lambda name: far.send({"name": name}))})
            except BaseException as error:
                far.send({"error": f"{type(error).__name__}: {error}"})
            finally:
                os._exit(0)
        try:
            far.close()
            while "result" not in last and near.ready(stall_seconds) and (said := near.receive()):
                last = said
        finally:
            near.close()
            process_tree.send(child, _signal.SIGKILL)
    return last
