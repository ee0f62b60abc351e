"""Running a program's leading imports ahead of time, where the program cannot tell."""

from __future__ import annotations

import fcntl
import gc
import os
import sys

from ..cell.stale_modules import signature
from ..checkpoint import descriptors, threads
from ..hooks import imports
from .process_tree import read_small

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_names: set[str] = set()
# One string, since reading many objects in a fork copies the pages that they are on.
_paths = ""
_fingerprint = 0


class _Watch:
    """Notices imports that read what differs from one program to the next."""

    def __init__(self, server_fd: int) -> None:
        self.noticed = False
        self._fd = server_fd
        self._flags = fcntl.fcntl(server_fd, fcntl.F_GETFL)

    def __enter__(self) -> _Watch:
        # An import may take for ever; SIGIO ends this process if the server goes meanwhile.
        fcntl.fcntl(self._fd, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(self._fd, fcntl.F_SETFL, self._flags | os.O_ASYNC)
        readers = ("__getitem__", "__iter__", "__len__", "__contains__")
        sys.argv = type("list", (list,), {n: self._noting(getattr(list, n)) for n in readers})([""])
        vars(sys.modules["os"])["getpid"] = self._noting(os.getpid)
        return self

    def __exit__(self, *_: object) -> None:
        self.noticed |= sys.getrefcount(sys.argv) > 2  # Somebody has kept the list.
        sys.argv = [""]
        vars(sys.modules["os"])["getpid"] = os.getpid
        fcntl.fcntl(self._fd, fcntl.F_SETFL, self._flags)

    def _noting(self, function: Any) -> Any:
        def noted(*arguments: Any) -> Any:
            self.noticed |= imports.is_installed(sys._getframe(1).f_code.co_filename)
            return function(*arguments)

        return noted


def run(statements: list[str], server_fd: int) -> str | None:
    """Run import statements. Returns why a fork would differ from a fresh process, if it would."""
    global _paths, _fingerprint
    paths = []
    modules, opened = set(sys.modules), set(descriptors.listed())
    random_states: list[object] = []
    imports.when_imported("random", lambda random: random_states.append(random.getstate()))
    try:
        with _Watch(server_fd) as watch:
            exec("\n".join(statements), {"__builtins__": sys.modules["builtins"]})
    except BaseException as error:
        return f"importing raised {type(error).__name__}"
    if watch.noticed:
        return "importing reads the program's arguments or process id"
    for name in set(sys.modules) - modules:
        _names.add(name.partition(".")[0])
        path = getattr(sys.modules[name], "__dict__", {}).get("__file__")
        if isinstance(path, str) and (imports.is_installed(path) or imports.is_projects(path)):
            paths.append(path)
    _paths = "\0".join(paths)
    _fingerprint = _take_fingerprint()
    if any(map(imports.is_projects, paths)):
        return "it imports a module of the project"
    if set(descriptors.listed()) - opened:
        return "importing opens a file or a connection"
    if _has_own_randomness(random_states):
        return "importing makes or seeds a random generator"
    return _leaves_activity()


def _has_own_randomness(random_states: list[object]) -> bool:
    kinds: list[type] = []
    shared: list[Any] = []
    if random := sys.modules.get("random"):
        if random_states[:1] != [random.getstate()]:
            return True
        kinds.append(random.Random)
        shared.append(random._inst)
    if numpy_random := sys.modules.get("numpy.random"):
        kinds.append(numpy_random.BitGenerator)
        shared.append(numpy_random.mtrand._rand._bit_generator)
        if shared[-1]._seed_seq is None:
            return True
    return any(
        type(each).__name__ != "SystemRandom" and not any(each is known for known in shared)
        for each in gc.get_objects()
        if issubclass(type(each), tuple(kinds))
    )


def _leaves_activity() -> str | None:
    try:
        os.waitpid(-1, os.WNOHANG)
        return "importing starts a process"
    except ChildProcessError:
        pass
    if not threads.python_threads():
        # Libraries that are ready for a fork stop their threads when one happens.
        if not (pid := os.fork()):
            os._exit(0)
        os.waitpid(pid, 0)
        if not threads.unsafe_native_threads():
            return None
    return "importing starts a thread"


def size() -> int:
    """The bytes of memory that this process holds, where the system says."""
    pages = read_small("/proc/self/statm").split()[1:2]
    return int(pages[0]) * os.sysconf("SC_PAGE_SIZE") if pages else 0


def reseed() -> None:
    """`random` reseeds itself in a fork; NumPy does not."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()


def is_edited() -> bool:
    return bool(_paths) and _take_fingerprint() != _fingerprint


def _take_fingerprint() -> int:
    return sum(hash(signature(path)) for path in _paths.split("\0"))


def is_shadowed(folders: list[str]) -> bool:
    """Would a fresh process take one of the loaded modules from `folders` instead?"""
    return bool(_names) and any(_names & imports.module_names(folder) for folder in folders)
