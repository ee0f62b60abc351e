"""Work that goes on between cells: Python's other threads, and interval timers.

A checkpoint from before such work is out of date, since waking it would do the work again.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import sys

from ..supervise.process_tree import read_small
from ..system import LINUX
from . import threads

# ITIMER_REAL, which `signal.alarm` sets too, ITIMER_VIRTUAL and ITIMER_PROF.
_TIMERS = (0, 1, 2) if hasattr(_signal, "getitimer") else ()


class Background:
    """The state of timers and other threads at a checkpoint. Make one just before the copy."""

    def __init__(self) -> None:
        # A copy inherits no timer. For each one that is set: its seconds left, and its interval.
        self.timers = {which: left for which in _TIMERS if (left := _signal.getitimer(which))[0]}
        self._positions = _positions()
        self._sleeps: dict[int, int] | None = None

    @property
    def has_threads(self) -> bool:
        return bool(self._positions)

    def count_sleeps(self) -> None:
        """Call this once the copy exists: making it stops each thread, which counts as a sleep."""
        self._sleeps = _sleeps() if self._positions else {}

    def may_have_run(self) -> bool:
        """Whether a timer's handler or another thread may have changed memory since."""
        if self.timers or self._positions != _positions():
            return True
        return self.has_threads and self._sleeps != _sleeps()

    def restart_timers(self) -> None:
        """In a woken kernel: set each timer to the time that it had left."""
        for which, (seconds, interval) in self.timers.items():
            _signal.setitimer(which, seconds, interval)


def _positions() -> dict[int, tuple[int, int]]:
    """The function and instruction at which each other thread is, by the thread's id."""
    if not _thread._count():
        return {}
    frames = sys._current_frames()
    del frames[_thread.get_ident()]
    return {ident: (id(frame.f_code), frame.f_lasti) for ident, frame in frames.items()}


def _sleeps() -> dict[int, int]:
    """How often each Python thread has gone to sleep. For one that is awake, its next count."""
    counts = {}
    for thread in threads.python_threads() if LINUX else ():
        status = read_small(f"/proc/self/task/{thread.native_id}/status")
        if found := status.partition(b"\nvoluntary_ctxt_switches:")[2].split(None, 1):
            count, asleep = int(found[0]), b"State:\tS" in status
            counts[thread.native_id] = count if asleep else count + 1
    return counts
