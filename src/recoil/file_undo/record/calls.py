"""Which paths a system call is about to change."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple, Protocol

from recoil.file_undo.disk import Disk, Spelling, name_of, parent_of, status_at
from recoil.sandbox.linux.call_paths import (
    AT_FDCWD,
    RESOLVE_IN_ROOT,
    as_descriptor,
    below_start,
    resolve,
)

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_EXCHANGE = 2
_NO_FOLLOW = 0x100
_MAX_REPORTED = 4
# How long a thread that can run may wait for a processor.
_LONGEST_WAIT_SECONDS = 2


class Intent(IntEnum):
    """What may become of a path's contents."""

    METADATA = 0
    MOVE = 1
    APPEND = 2
    REMOVE = 3
    WRITE = 4
    # Opened for writing, but not emptied.
    UPDATE = 5


class Target(NamedTuple):
    """A path that is about to change, with its open folder, which the receiver must close.

    `path` has no symlink before its last name.
    """

    path: str
    folder: int
    status: os.stat_result | None
    intent: Intent


class StoppedCall(Protocol):
    """A system call that waits for the server, as the sandbox's listener presents it."""

    @property
    def thread(self) -> int: ...
    @property
    def name(self) -> str: ...
    @property
    def arguments(self) -> Sequence[int]: ...
    def read(self, pointer: int, size: int) -> bytes: ...
    def read_name(self, pointer: int) -> bytes: ...


class ReleasedCall:
    """A stopped call that was let go on. seccomp does not say when such a call has finished."""

    __slots__ = ("_arguments", "_released_at", "is_over", "opens", "thread")

    def __init__(self, thread: int, arguments: Sequence[int], *, opens: bool) -> None:
        self.thread = thread
        self.opens = opens
        self.is_over = False
        self._arguments = arguments
        self._released_at = time.monotonic()

    def may_be_running(self) -> bool:
        """Whether the call may have yet to take effect. Ask this before looking at its paths."""
        if not self.is_over:
            try:
                with open(f"/proc/{self.thread}/syscall", "rb") as file:
                    words = file.read().split()
            except OSError:
                words = []
            if words == [b"running"]:
                self.is_over = time.monotonic() > self._released_at + _LONGEST_WAIT_SECONDS
            else:
                self.is_over = [int(word, 16) for word in words[1:7]] != list(self._arguments)
        return not self.is_over


class _Operand(NamedTuple):
    """The indexes of the arguments that give a descriptor and a name from there."""

    descriptor: int | None
    name: int | None
    intent: Intent
    follows: bool = False


_METADATA, _MOVE, _REMOVE, _WRITE = Intent.METADATA, Intent.MOVE, Intent.REMOVE, Intent.WRITE
_RENAME_AT = [_Operand(2, 3, _REMOVE), _Operand(0, 1, _MOVE)]
# The numbers on x86-64 and ARM64, and the operands.
CALLS: dict[str, tuple[tuple[int, int | None], list[_Operand]]] = {
    "open": ((2, None), [_Operand(None, 0, _WRITE, True)]),
    "openat": ((257, 56), [_Operand(0, 1, _WRITE, True)]),
    "openat2": ((437, 437), [_Operand(0, 1, _WRITE, True)]),
    "creat": ((85, None), [_Operand(None, 0, _WRITE, True)]),
    "truncate": ((76, 45), [_Operand(None, 0, _WRITE, True)]),
    "ftruncate": ((77, 46), [_Operand(0, None, _WRITE, True)]),
    "fallocate": ((285, 47), [_Operand(0, None, _WRITE, True)]),
    "unlink": ((87, None), [_Operand(None, 0, _REMOVE)]),
    "unlinkat": ((263, 35), [_Operand(0, 1, _REMOVE)]),
    "rmdir": ((84, None), [_Operand(None, 0, _METADATA)]),
    "rename": ((82, None), [_Operand(None, 1, _REMOVE), _Operand(None, 0, _MOVE)]),
    "renameat": ((264, 38), _RENAME_AT),
    "renameat2": ((316, 276), _RENAME_AT),
    "mkdir": ((83, None), [_Operand(None, 0, _METADATA)]),
    "mkdirat": ((258, 34), [_Operand(0, 1, _METADATA)]),
    "mknod": ((133, None), [_Operand(None, 0, _METADATA)]),
    "mknodat": ((259, 33), [_Operand(0, 1, _METADATA)]),
    "symlink": ((88, None), [_Operand(None, 1, _METADATA)]),
    "symlinkat": ((266, 36), [_Operand(1, 2, _METADATA)]),
    "link": ((86, None), [_Operand(None, 1, _METADATA), _Operand(None, 0, _METADATA)]),
    "linkat": ((265, 37), [_Operand(2, 3, _METADATA), _Operand(0, 1, _METADATA)]),
    "chmod": ((90, None), [_Operand(None, 0, _METADATA, True)]),
    "fchmod": ((91, 52), [_Operand(0, None, _METADATA, True)]),
    "fchmodat": ((268, 53), [_Operand(0, 1, _METADATA, True)]),
    "fchmodat2": ((452, 452), [_Operand(0, 1, _METADATA, True)]),
    "chown": ((92, None), [_Operand(None, 0, _METADATA, True)]),
    "fchown": ((93, 55), [_Operand(0, None, _METADATA, True)]),
    "lchown": ((94, None), [_Operand(None, 0, _METADATA)]),
    "fchownat": ((260, 54), [_Operand(0, 1, _METADATA, True)]),
    "setxattr": ((188, 5), [_Operand(None, 0, _METADATA, True)]),
    "lsetxattr": ((189, 6), [_Operand(None, 0, _METADATA)]),
    "fsetxattr": ((190, 7), [_Operand(0, None, _METADATA, True)]),
    "removexattr": ((197, 14), [_Operand(None, 0, _METADATA, True)]),
    "lremovexattr": ((198, 15), [_Operand(None, 0, _METADATA)]),
    "fremovexattr": ((199, 16), [_Operand(0, None, _METADATA, True)]),
}
# The argument that has the flags of an open, and those of them that make it a write.
OPENS = {"open": (1, WRITING), "openat": (2, WRITING)}
ALL_OPENS = frozenset((*OPENS, "openat2", "creat"))


def intent_of_open(flags: int) -> Intent:
    if flags & os.O_TRUNC:
        return Intent.WRITE
    return Intent.APPEND if flags & (os.O_APPEND | os.O_RDWR) == os.O_APPEND else Intent.UPDATE


def targets(call: StoppedCall, *, in_fork: bool = False) -> list[Target]:
    """For a rename, the destination comes first. OSError if they cannot be found out."""
    arguments, named = call.arguments, []
    for descriptor, index, intent, follows in CALLS[call.name][1]:
        if call.name in OPENS:
            intent = intent_of_open(arguments[OPENS[call.name][0]])
        elif call.name == "openat2":
            return _targets_of_openat2(call, in_fork)
        elif call.name == "renameat2" and arguments[4] & _EXCHANGE:
            intent = Intent.MOVE
        elif call.name == "fchownat" and arguments[4] & _NO_FOLLOW:
            follows = False
        name = "" if index is None else os.fsdecode(call.read_name(arguments[index]))
        start = AT_FDCWD if descriptor is None else as_descriptor(arguments[descriptor])
        if name != os.devnull:
            named.append((start, name, intent, follows))
    found: list[Target] = []
    try:
        for start, name, intent, follows in named:
            if resolved := resolve(call.thread, start, name, follows, in_fork=in_fork):
                found.append(Target(*resolved, intent))
    except OSError:
        close(found)
        raise
    return found


def _targets_of_openat2(call: StoppedCall, in_fork: bool) -> list[Target]:
    descriptor, name_at, how_at = call.arguments[:3]
    how = call.read(how_at, 24)
    flags, resolution = (int.from_bytes(field, "little") for field in (how[:8], how[16:]))
    if not flags & WRITING:
        return []
    start, name = as_descriptor(descriptor), os.fsdecode(call.read_name(name_at))
    if resolution & RESOLVE_IN_ROOT:
        name = below_start(call.thread, start, name)
    resolved = name != os.devnull and resolve(call.thread, start, name, True, in_fork=in_fork)
    return [Target(*resolved, intent_of_open(flags))] if resolved else []


def reported(disk: Disk, paths: Sequence[tuple[str, int | str]]) -> list[Target]:
    """What the kernel's audit hook names: paths, each with an intent or the flags of an open."""
    intents = {
        os.path.normpath(path): intent_of_open(how) if isinstance(how, int) else Intent[how]
        for path, how in paths[:_MAX_REPORTED]
    }
    found, spelling = [], Spelling(disk) if disk.ignores_case else None
    for given in filter(os.path.isabs, intents):
        path = spelling.real(given) if spelling else given
        if Intent.MOVE in intents.values() and intents[given] is Intent.REMOVE:
            path = f"{parent_of(path)}/{name_of(given)}"  # A rename may change only the case.
        with suppress(OSError), disk.open_parent(path) as place:
            assert place.folder is not None
            status = status_at(place.name, place.folder)
            found.append(Target(path, os.dup(place.folder), status, intents[given]))
    return found


def close(targets: Sequence[Target]) -> None:
    for target in targets:
        os.close(target.folder)
