"""What a kernel notes before it is copied, for the copy to restore when it wakes."""

from __future__ import annotations

import gc
import sys
from collections.abc import Sequence
from typing import Any

from ..protocol.server_connection import to_server
from ..protocol.wire import Message
from . import descriptors, threads


class RestoreState:
    """What a checkpoint notes about the kernel, for repairing each kernel that is woken from it."""

    keeps_threads = had_children = collecting = has_new_root = False
    # The names of the threads that go on with the user's work.
    at_work: Sequence[str] = ()

    def __init__(self) -> None:
        random = sys.modules.get("random")
        self._random: Any = getattr(random, "_inst", None)
        self._random_state = self._random and self._random.getstate()
        self.threads = threads.python_threads()
        self.request: Message = {}
        self.released: descriptors.SavedDescriptors

    def restore_random(self) -> None:
        if self._random:
            self._random.setstate(self._random_state)

    def restore_descriptors(self) -> list[str]:
        """Reopen the user's descriptors. Returns words for each file that is gone."""
        self.restore_random()
        is_fork, has_new_root = self.request["fork"], self.has_new_root
        return self.released.restore(to_server.output, is_fork=is_fork, has_new_root=has_new_root)

    def resume_threads(self) -> None:
        """Let the garbage collector, and any other threads, go on."""
        if self.collecting:
            gc.enable()
