"""Checks each file that the user's code is about to create by an absolute path.

This catches mistakes, and is no barrier: a relative name or a symlink slips past it.
"""

import errno
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from recoil.sandbox import shared_memory
from recoil.sandbox.linux.listener import Answer, Handler, StoppedCall
from recoil.sandbox.running import RunningSandbox
from recoil.sandbox.watcher import Trap

# Each with the argument that names the file.
TRAPS = {
    Trap("open", (2, None), (1, os.O_CREAT)): 0,
    Trap("openat", (257, 56), (2, os.O_CREAT)): 1,
    Trap("mkdir", (83, None)): 0,
    Trap("mkdirat", (258, 34)): 1,
}


@dataclass(frozen=True)
class NewFiles:
    """Notes new shared memory, and refuses a file that would be misplaced in the private home.

    `home` is where a private folder stands for the user's home, if one does.
    """

    sandbox: RunningSandbox
    home: Path | None

    def handle(self, trap: Trap, then: Handler | None, call: StoppedCall) -> Answer:
        name = b""
        if not trap.flags or call.arguments[trap.flags[0]] & os.O_CREAT:
            with suppress(OSError, OverflowError):
                name = call.read_name(call.arguments[TRAPS[trap]])
        if name.startswith(shared_memory.FOLDER):
            shared_memory.note(call.thread, name)
        if name.startswith(self._homes) and self._is_misplaced(call, name, bool(trap.flags)):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        return then(call) if then else None

    @cached_property
    def _homes(self) -> tuple[bytes, ...]:
        spellings = (self.home, os.path.expanduser("~")) if self.home else ()
        return tuple(os.fsencode(f"{home}/") for home in spellings)

    def _is_misplaced(self, call: StoppedCall, name: bytes, is_file: bool) -> bool:
        """Whether the file would go in the private home, while the user looks in their own.

        That is a file directly in it, or anything under a name that their own has, unless the
        name starts with a dot.
        """
        assert self.home
        prefix = next(filter(name.startswith, self._homes))
        rest = os.fsdecode(os.path.normpath(name[len(prefix) :].lstrip(b"/")))
        top, _, below = rest.partition("/")
        if top.startswith(".") or self.sandbox.shows_real(self.home / rest):
            return False
        if os.path.isdir(b"/proc/%d/root%s" % (call.thread, name)):
            return False  # The kernel says that it exists.
        return (is_file and not below) or os.path.lexists(self.home / top)
