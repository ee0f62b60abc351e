"""Runs a program's leading imports in a template, and checks that the program could not tell."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import fcntl
import gc
import os
import sys
from collections.abc import Callable
from typing import Any

from .. import libc
from ..cell import tracebacks
from ..cell.stale_modules import signature
from ..checkpoint import descriptors, threads
from ..hooks import imports
from .import_reads import ImportReads
from .process_tree import read_small

# The top-level names of the preloaded modules.
_names: set[str] = set()
# The preloaded files, as one string: reading many objects in a fork would copy their pages.
_paths = ""
_fingerprint = 0
# The other files that each import looked at.
_reads: list[ImportReads] = []
# Random generators that the system seeded, which each fork must seed again.
_unseeded: list[Any] = []
# These use the process id only in a probe that ends with the import, or in debugging output.
_FORGET_PROCESS_ID = ("joblib._multiprocessing_helpers", "psutil._pslinux", "execnet.gateway_base")


class _Watch:
    """Detects an import that reads `sys.argv` or the process id, which differ in each fork."""

    def __init__(self, server_fd: int) -> None:
        self.noticed = False
        self._fd = server_fd
        self._flags = fcntl.fcntl(server_fd, fcntl.F_GETFL)

    def __enter__(self) -> _Watch:
        # An import may take for ever, so SIGIO ends this process if the server goes meanwhile.
        # macOS ignores that signal by default, and a Python handler would wait for C code.
        self._on_io = _signal.signal(_signal.SIGIO, _signal.SIG_DFL)
        if set_handler := libc.function("signal"):
            set_handler(libc.Long(_signal.SIGIO), libc.Long(libc.symbol("_exit")))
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
        if (handler := _signal.getsignal(_signal.SIGIO)) == _signal.SIG_DFL:
            handler = self._on_io  # No import has set its own.
        _signal.signal(_signal.SIGIO, handler)

    def _noting(self, function: Any) -> Any:
        def noted(*arguments: Any) -> Any:
            caller = sys._getframe(1)
            if caller.f_globals.get("__name__") not in _FORGET_PROCESS_ID:
                self.noticed |= imports.is_installed(caller.f_code.co_filename)
            return function(*arguments)

        return noted


def run(wanted: list[Any], server_fd: int) -> str | dict[str, str] | None:
    """Run import statements, or repeat the imports that a test run recorded.

    If a fork would differ from a fresh process, returns why, or the recorded imports at fault.
    """
    global _paths, _fingerprint
    unsafe: str | dict[str, str] | None
    if isinstance(wanted[0], str):
        scope = {"__builtins__": sys.modules["builtins"]}
        unsafe = _try_import(lambda: exec("\n".join(wanted), scope), server_fd)
        unsafe = unsafe or ("importing makes a random generator" if _own_generators() else None)
    else:
        from ..testing import run, warm_imports

        run.leave_libraries_alone()
        unsafe = warm_imports.preload(
            wanted, lambda load: (_try_import_for_tests(load, server_fd), _reads[-1])
        )
    _paths = _paths.removeprefix("\0")
    _fingerprint = _take_fingerprint()
    return unsafe


def _try_import(load: Callable[[], object], server_fd: int) -> str | None:
    global _paths
    paths = []
    modules, opened = set(sys.modules), set(descriptors.listed())
    random_states: list[object] = []
    _reads.append(reads := ImportReads())
    imports.when_imported("random", lambda random: random_states.append(random.getstate()))
    try:
        with _Watch(server_fd) as watch, reads:
            load()
    except BaseException as error:
        return f"importing raised {tracebacks.summarize(error)[:200]}"
    if watch.noticed:
        return "importing reads the program's arguments or process id"
    if reads.have_changed():
        return "importing reads a file that changed meanwhile"
    for name in set(sys.modules) - modules:
        _names.add(name.partition(".")[0])
        path = getattr(sys.modules[name], "__dict__", {}).get("__file__")
        if isinstance(path, str) and (imports.is_installed(path) or imports.is_projects(path)):
            paths.append(path)
    _paths = "\0".join([_paths, *paths])
    if any(map(imports.is_projects, paths)):
        return "it imports a module of the project"
    if set(descriptors.listed()) - opened:
        return "importing opens a file or a connection"
    if _has_seeded_shared_generator(random_states):
        return "importing seeds a random generator"
    return _leaves_activity()


def _has_seeded_shared_generator(random_states: list[object]) -> bool:
    random, numpy_random = sys.modules.get("random"), sys.modules.get("numpy.random")
    if random and random_states[:1] != [random.getstate()]:
        return True
    return bool(numpy_random and numpy_random.mtrand._rand._bit_generator._seed_seq is None)


def _own_generators() -> list[Any]:
    kinds: list[type] = []
    shared: list[Any] = []
    if random := sys.modules.get("random"):
        kinds.append(random.Random)
        shared.append(random._inst)
    if numpy_random := sys.modules.get("numpy.random"):
        kinds.append(numpy_random.BitGenerator)
        shared.append(numpy_random.mtrand._rand._bit_generator)
    found = (each for each in gc.get_objects() if issubclass(type(each), tuple(kinds)))
    own = (each for each in found if not any(each is known for known in shared))
    return [each for each in own if type(each).__name__ != "SystemRandom"]


def _try_import_for_tests(load: Callable[[], object], server_fd: int) -> str | None:
    """As `_try_import`, but allows random generators, which test libraries are full of.

    The generators that the system seeded are noted, so that `reseed` can give them new seeds.
    """
    import random

    module: Any = random
    seed, urandom, entropy = module.Random.seed, module._urandom, set()

    def noting_seed(generator: Any, a: Any = None, version: int = 2) -> None:
        seed(generator, a, version)
        _unseeded[:] = [each for each in _unseeded if each is not generator]
        _unseeded.extend([generator] if a is None else [])

    def noting_urandom(count: int) -> Any:  # NumPy takes its seeds from here.
        entropy.add(int.from_bytes(data := urandom(count), "big"))
        return data

    def load_and_take_back_draws() -> None:
        load()
        if random.getstate()[1][:-1] == state[1][:-1]:  # A draw only moves the last word.
            random.setstate(state)

    random.seed()
    random.random()  # The first draw after a seed changes every word.
    state = random.getstate()
    module.Random.seed, module._urandom = noting_seed, noting_urandom
    try:
        obstacle = _try_import(load_and_take_back_draws, server_fd)
    finally:
        module.Random.seed, module._urandom = seed, urandom
    for each in _own_generators() if entropy else ():
        drawn = getattr(getattr(each, "_seed_seq", None), "entropy", None)
        _unseeded.extend([each] if isinstance(drawn, int) and drawn in entropy else [])
    return obstacle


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
    """Reseed the preloaded random generators in a fork. Only `random` does that by itself."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    for generator in _unseeded:
        if hasattr(generator, "seed"):
            generator.seed()
        else:
            generator.state = type(generator)().state


def is_edited() -> bool:
    """Has a preloaded module changed since it was imported, or a file that it looked at?"""
    if any(reads.have_changed() for reads in _reads):
        return True
    return bool(_paths) and _take_fingerprint() != _fingerprint


def _take_fingerprint() -> int:
    return sum(hash(signature(path)) for path in _paths.split("\0"))


def is_shadowed(folders: list[str]) -> bool:
    """Would a fresh process take one of the loaded modules from `folders` instead?"""
    return bool(_names) and any(_names & imports.module_names(folder) for folder in folders)
