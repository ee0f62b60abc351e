"""Refuses the changes to files that Landlock alone cannot stop.

Landlock has no right for a file's mode, owner, times or extended attributes, and it cannot make
part of a writable folder read-only. bubblewrap does both with mounts. Without bubblewrap, the
server checks these calls while seccomp holds them.

The kernel looks the path up again after the check. So code that changes a symlink, a descriptor or
the name itself at the right moment can get past the guard (see docs/security.md).
"""

import errno
import os
import stat
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from recoil.sandbox import git
from recoil.sandbox.layout import Layout, Level, is_within, level_of
from recoil.sandbox.linux import landlock
from recoil.sandbox.linux.call_paths import AT_FDCWD, RESOLVE_IN_ROOT, as_descriptor, resolve
from recoil.sandbox.linux.listener import Answer, Handler, StoppedCall
from recoil.sandbox.watcher import Trap

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_AT_SYMLINK_NOFOLLOW, _AT_SYMLINK_FOLLOW = 0x100, 0x400


class _Operand(NamedTuple):
    """A file that a call acts on, as the indexes of the arguments that name it.

    `follows` says whether the call follows a last symlink, unless a flag in the argument `flags`
    says otherwise.
    """

    descriptor: int | None
    name: int | None
    follows: bool = False
    flags: int | None = None


_BY_NAME, _BY_LINK, _BY_DESCRIPTOR = _Operand(None, 0, True), _Operand(None, 0), _Operand(0, None)
_AT = _Operand(0, 1)
_TRUNCATE = Trap("truncate", (76, 45))

_METADATA_CALLS = {
    Trap("chmod", (90, None)): [_BY_NAME],
    Trap("fchmod", (91, 52)): [_BY_DESCRIPTOR],
    Trap("fchmodat", (268, 53)): [_Operand(0, 1, True)],
    Trap("fchmodat2", (452, 452)): [_Operand(0, 1, True, 3)],
    Trap("chown", (92, None)): [_BY_NAME],
    Trap("fchown", (93, 55)): [_BY_DESCRIPTOR],
    Trap("lchown", (94, None)): [_BY_LINK],
    Trap("fchownat", (260, 54)): [_Operand(0, 1, True, 4)],
    Trap("utime", (132, None)): [_BY_NAME],
    Trap("utimes", (235, None)): [_BY_NAME],
    Trap("futimesat", (261, None)): [_Operand(0, 1, True)],
    Trap("utimensat", (280, 88)): [_Operand(0, 1, True, 3)],
    Trap("setxattr", (188, 5)): [_BY_NAME],
    Trap("lsetxattr", (189, 6)): [_BY_LINK],
    Trap("fsetxattr", (190, 7)): [_BY_DESCRIPTOR],
    Trap("setxattrat", (463, 463)): [_Operand(0, 1, True, 2)],
    Trap("removexattr", (197, 14)): [_BY_NAME],
    Trap("lremovexattr", (198, 15)): [_BY_LINK],
    Trap("fremovexattr", (199, 16)): [_BY_DESCRIPTOR],
    Trap("removexattrat", (466, 466)): [_Operand(0, 1, True, 2)],
    Trap("file_setattr", (469, 469)): [_Operand(0, 1, True, 4)],
}
# These fail by themselves on a name that exists.
_CREATING_CALLS = {
    Trap("mkdir", (83, None)): [_BY_LINK],
    Trap("mkdirat", (258, 34)): [_AT],
    Trap("mknod", (133, None)): [_BY_LINK],
    Trap("mknodat", (259, 33)): [_AT],
    Trap("symlink", (88, None)): [_Operand(None, 1)],
    Trap("symlinkat", (266, 36)): [_Operand(1, 2)],
}
_CHANGING_CALLS = {
    Trap("open", (2, None), (1, _WRITING)): [_BY_NAME],
    Trap("openat", (257, 56), (2, _WRITING)): [_Operand(0, 1, True)],
    Trap("openat2", (437, 437)): [_Operand(0, 1, True)],
    Trap("creat", (85, None)): [_BY_NAME],
    _TRUNCATE: [_BY_NAME],
    Trap("unlink", (87, None)): [_BY_LINK],
    Trap("unlinkat", (263, 35)): [_AT],
    Trap("rmdir", (84, None)): [_BY_LINK],
    Trap("rename", (82, None)): [_BY_LINK, _Operand(None, 1)],
    Trap("renameat", (264, 38)): [_AT, _Operand(2, 3)],
    Trap("renameat2", (316, 276)): [_AT, _Operand(2, 3)],
    Trap("link", (86, None)): [_BY_LINK, _Operand(None, 1)],
    Trap("linkat", (265, 37)): [_Operand(0, 1, False, 4), _Operand(2, 3)],
}
_OPERANDS = _METADATA_CALLS | _CREATING_CALLS | _CHANGING_CALLS


@cache
def can_read_callers(*, is_privileged: bool = False) -> bool:
    """Whether Yama lets the server read a stopped call's path from the caller's memory.

    `is_privileged` says that the server has CAP_SYS_PTRACE over the caller.
    """
    try:
        scope = int(Path("/proc/sys/kernel/yama/ptrace_scope").read_text())
    except OSError:
        return True
    return scope < (3 if is_privileged else 2)


class FileGuard:
    """Keeps metadata outside the writable folders, and Git's hooks and settings, unchanged."""

    def __init__(self, layout: Layout) -> None:
        self._levels = {**layout.levels, Path("/dev/shm").resolve(): Level.WRITE}
        writable = [path for path, level in layout.levels.items() if level == Level.WRITE]
        self._controls = [path for folder in writable for path in git.controls(folder)]
        # Renaming `.git` would carry its hooks out from under the guard.
        self._pinned = {path.parent for path in self._controls if path.parent.name == ".git"}
        # Early Landlock would let `truncate` empty any file, so there the call itself never runs.
        self._truncates = landlock.available_abi() < landlock.TRUNCATION_ABI

    @property
    def traps(self) -> tuple[Trap, ...]:
        """The calls to stop. Without a repository, ordinary writes need no check."""
        if self._controls:
            return tuple(_OPERANDS)
        return (*_METADATA_CALLS, *([_TRUNCATE] if self._truncates else []))

    def handle(self, trap: Trap, then: Handler | None, call: StoppedCall) -> Answer:
        """Refuse the call by raising OSError, or else pass it on to `then`."""
        for path, exists in _files_of(trap, call):
            if trap in _METADATA_CALLS:
                self._check_metadata(trap, path, exists)
            elif not (exists and trap in _CREATING_CALLS):
                self._check_contents(trap, path)
        answer = then(call) if then else None
        if trap == _TRUNCATE and self._truncates:
            return partial(self._truncate, call, answer)
        return answer

    def _truncate(self, call: StoppedCall, recording: Answer) -> int:
        """Truncate in the caller's place, through the very folder that is checked."""
        if callable(recording):
            recording()
        name = os.fsdecode(call.read_name(call.arguments[0]))
        if not (found := resolve(call.thread, AT_FDCWD, name, True)):
            raise _error(errno.ENOENT)
        try:
            path = Path(found.path.replace("//", "/"))
            if level_of(path, self._levels) != Level.WRITE or is_within(path, self._controls):
                raise _error(errno.EACCES)
            if found.status and not stat.S_ISREG(found.status.st_mode):
                raise _error(errno.EISDIR if stat.S_ISDIR(found.status.st_mode) else errno.EINVAL)
            file = os.open(path.name, os.O_WRONLY | os.O_NOFOLLOW, dir_fd=found.folder)
        finally:
            os.close(found.folder)
        try:
            os.ftruncate(file, call.arguments[1])
        finally:
            os.close(file)
        return 0

    def _check_metadata(self, trap: Trap, path: Path, exists: bool) -> None:
        # A pipe or a memfd has no name that exists. Scripts run `touch /dev/null`.
        if not exists or ("utime" in trap.name and path == Path(os.devnull)):
            return
        if is_within(path, self._controls):
            raise _error(errno.EROFS)
        if level_of(path, self._levels) != Level.WRITE:
            raise _error(errno.EACCES)

    def _check_contents(self, trap: Trap, path: Path) -> None:
        if is_within(path, self._controls):
            raise _error(errno.EROFS)
        if path in self._pinned and trap.name.startswith("rename"):
            raise _error(errno.EBUSY)


def _files_of(trap: Trap, call: StoppedCall) -> Iterator[tuple[Path, bool]]:
    """The real path of each file that the call acts on, and whether the file exists."""
    arguments = call.arguments
    if trap.name == "openat2" and not _opens_for_writing(call):
        return
    for descriptor, index, follows, flags in _OPERANDS[trap]:
        start = AT_FDCWD if descriptor is None else as_descriptor(arguments[descriptor])
        pointer = 0 if index is None else arguments[index]
        name = os.fsdecode(call.read_name(pointer)) if pointer else ""
        if flags is not None and arguments[flags] & (_AT_SYMLINK_NOFOLLOW | _AT_SYMLINK_FOLLOW):
            follows = not follows
        # An empty name stands for the descriptor, which is a symlink in /proc.
        follows = follows or not name or (name.endswith("/") and trap in _METADATA_CALLS)
        if found := resolve(call.thread, start, name, follows):
            os.close(found.folder)
            yield Path(found.path.replace("//", "/")), found.status is not None


def _opens_for_writing(call: StoppedCall) -> bool:
    """Reads the `open_how` of an `openat2`."""
    how = call.read(call.arguments[2], 24)
    flags, resolution = (int.from_bytes(field, "little") for field in (how[:8], how[16:]))
    if flags & _WRITING and resolution & RESOLVE_IN_ROOT:
        raise _error(errno.ENOSYS)  # The name would be resolved from another root.
    return bool(flags & _WRITING)


def _error(number: int) -> OSError:
    return OSError(number, os.strerror(number))
