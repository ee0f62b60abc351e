"""Sharing the import system with the user's code."""

from __future__ import annotations

import builtins
import os
import sys
from collections.abc import Callable
from typing import Any

_ORIGINAL_BUILTINS = dict(vars(builtins))
_STANDARD_FOLDER = os.path.dirname(os.__file__)
START_PATH = list(sys.path)
START_VARIABLES = dict(os.environ)
START_FOLDER = os.getcwd()
# The folders that the server puts ahead of those.
project_path: list[str] = []
STANDARD_PATH = [
    entry
    for entry in START_PATH
    if entry.startswith(_STANDARD_FOLDER) and not entry.endswith(("site-packages", "dist-packages"))
]
KERNEL_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep


def is_installed(path: str) -> bool:
    return "site-packages" in path or "dist-packages" in path


def is_projects(path: str) -> bool:
    """Is this module file neither a package's, nor Python's, nor the kernel's?"""
    return not is_installed(path) and not path.startswith((*STANDARD_PATH, KERNEL_FOLDER))


def module_names(folder: str) -> set[str]:
    """The top-level names that `folder` may offer for import."""
    try:
        entries = os.listdir(folder or ".")
    except OSError:
        return set()
    parts = (entry.partition(".") for entry in entries)
    return {name for name, _, suffix in parts if suffix in ("", "py") or suffix.endswith("so")}


class _StandardLibrary:
    """A context in which builtins are the original ones and standard names mean standard modules.

    The user's own `token.py` or `json.py` keeps its name before and after.
    """

    def __init__(self) -> None:
        self._depth = 0
        self._standard_names: set[str] = set()
        self._set_aside: dict[str, Any] = {}
        self._rebound: dict[str, Any] = {}
        self._shadowed: set[str] = set()
        self._path: list[str] = []

    def __enter__(self) -> None:
        self._depth += 1
        if self._depth > 1:
            return
        current = vars(builtins)
        self._rebound = {
            name: current.get(name)
            for name, original in _ORIGINAL_BUILTINS.items()
            if current.get(name) is not original
        }
        current.update({name: _ORIGINAL_BUILTINS[name] for name in self._rebound})
        self._path = sys.path
        self._shadowed = self._find_shadowed()
        if self._shadowed or not set(STANDARD_PATH) <= set(self._path):
            sys.path = STANDARD_PATH + self._path
            self._swap_shadowed()

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if self._depth:
            return
        if sys.path is not self._path:
            sys.path = self._path
            self._swap_shadowed()
        vars(builtins).update(self._rebound)

    def _find_shadowed(self) -> set[str]:
        offered: set[str] = set()
        for entry in self._path:
            if entry in STANDARD_PATH:
                break
            offered |= module_names(entry)
        if offered and not self._standard_names:
            self._standard_names = set().union(*map(module_names, STANDARD_PATH))
        return (offered & self._standard_names) - _LOADED_AT_START

    def _swap_shadowed(self) -> None:
        leaving = [name for name in list(sys.modules) if name.partition(".")[0] in self._shadowed]
        entering, self._set_aside = self._set_aside, {n: sys.modules.pop(n) for n in leaving}
        sys.modules.update(entering)


_LOADED_AT_START = set(sys.modules)
standard_library = _StandardLibrary()


def load_private(name: str, path: str) -> Any:
    """A copy of a one-file module that the user's code has not patched."""
    with standard_library:
        from importlib.machinery import SourceFileLoader

        module = type(sys)(name)
        SourceFileLoader(name, path).exec_module(module)
    return module


class _NotifyingLoader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        for adapt in _adapters.get(module.__spec__.name, ()):
            _try(adapt, module)


class _Finder:
    """Finds the modules that have adapters. It also finds and loads the provided ones."""

    def create_module(self, spec: Any) -> Any:
        return _provided[spec.name]()

    def exec_module(self, module: Any) -> None:
        pass

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name in _provided:
            return sys.modules["_frozen_importlib"].ModuleSpec(name, self)
        if name not in _adapters:
            return None
        for finder in sys.meta_path:
            spec: Any = None if finder is _finder else finder.find_spec(name, path, target)
            if spec is not None:
                if spec.loader is not None and not _is_the_users(spec.origin):
                    spec.loader = _NotifyingLoader(spec.loader)
                return spec
        return None


def _is_the_users(origin: str | None) -> bool:
    return bool(origin and os.path.isabs(origin) and not origin.startswith(tuple(START_PATH)))


_adapters: dict[str, list[Callable[[Any], None]]] = {}
_provided: dict[str, Callable[[], Any]] = {}
_finder = _Finder()


def _install_finder() -> None:
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def when_imported(name: str, adapt: Callable[[Any], None]) -> None:
    """Call `adapt` with the module once it is loaded, without loading it."""
    _install_finder()
    _adapters.setdefault(name, []).append(adapt)
    if name in sys.modules:
        _try(adapt, sys.modules[name])


def _try(adapt: Callable[[Any], None], module: Any) -> None:
    try:
        adapt(module)
    except AttributeError:  # A version that is laid out otherwise must still import.
        pass


def provide(name: str, make: Callable[[], Any]) -> None:
    """Let the user's code import what `make` returns as `name`."""
    _provided[name] = make
    _install_finder()


def replace(module: Any, *functions: Any) -> None:
    """Put functions in place of those of the same names, where pickles and `help` find them."""
    for function in functions:
        function.__module__, function.__qualname__ = module.__name__, function.__name__
        original = getattr(module, function.__name__, function)
        function.__doc__ = function.__doc__ or original.__doc__
        setattr(module, function.__name__, function)


def is_instance(value: Any, *classes: str) -> bool:
    """For classes given by their dotted names. It imports nothing, and runs none of `value`."""
    names = (dotted.rpartition(".") for dotted in classes)
    return issubclass(type(value), tuple(getattr(sys.modules.get(m), n, ()) for m, _, n in names))
