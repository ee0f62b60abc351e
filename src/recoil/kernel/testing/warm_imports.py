"""Preloading installed packages for a test run, in such a way that the tests cannot tell.

A run records its imports, and a template repeats them and takes the modules out of `sys.modules`.
The next run gets each back when it imports it, provided that nothing which could have changed the
import differs from the template. Otherwise it ends, and the server starts it again cold.
"""

from __future__ import annotations

import _frozen_importlib
import builtins
import gc
import os
import sys
import warnings
from _frozen_importlib_external import PathFinder, SourceFileLoader
from collections.abc import Callable
from typing import Any

from ..hooks import imports
from ..protocol.server_connection import to_server

# Sorted names and values of the variables that differ from the start. None is for unset.
Variables = list[list[Any]]

# What gevent, freezegun and network guards replace, and a package would then import by name.
_OFTEN_PATCHED = (
    "socket.socket",
    "socket.getaddrinfo",
    "time.time",
    "time.sleep",
    "datetime.datetime",
    "threading.Lock",
    "subprocess.Popen",
    "builtins.open",
)
_CURRENT_TEST = "PYTEST_CURRENT_TEST"
_machinery: Any = _frozen_importlib
_find_and_load = _machinery._find_and_load

# For each import in order: the module, the variables, and the modules whose asserts were rewritten.
recorded: list[tuple[str, Variables, list[str]]] = []
_preloaded: list[_Preloaded] = []
_hidden: dict[str, _Preloaded] = {}
# By top-level package, those that it imports.
_uses: dict[str, set[str]] = {}
_loaded_anywhere: set[str] = set()
_originals: dict[str, Any] = {}
_own_modules = 0


class _Preloaded:
    """One import that the template made, with its effects on the process."""

    def __init__(self, name: str, variables: Variables, rewritten: list[str]) -> None:
        self.name, self._rewritten = name, rewritten
        self._before = self._after = variables
        self._filters: list[Any] = []
        self._sought: set[str] = set()
        self.modules: dict[str, Any] = {}
        # The `ImportReads` of this import.
        self.reads: Any = None

    def load(self) -> None:
        """Import the module. Raises if the import warns, or imports the project's code."""
        known, original = set(sys.modules), builtins.__import__
        _set_variables(self._before)
        sys.meta_path.insert(sys.meta_path.index(imports._finder) + 1, self)
        builtins.__import__ = _as_machinery(self._noting(original))
        try:
            with warnings.catch_warnings(record=True) as shown:
                warnings.resetwarnings()
                warnings.simplefilter("always")
                marker = warnings.filters[0]
                original(self.name)
                self._filters = [f if f is not marker else None for f in warnings.filters]
        finally:
            builtins.__import__ = original
            sys.meta_path.remove(self)
        if shown or "" in self._sought:
            raise ImportError(f"{self.name} warns, or imports the project")
        self._after = _variables()
        new = {name: module for name, module in sys.modules.items() if name not in known}
        installed = {_package(name) for name, module in new.items() if _is_installed(module)}
        self.modules = {name: new[name] for name in new if _package(name) in installed}
        _uses.setdefault(_package(self.name), set()).update(installed)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        self._sought.add(name)
        # The kernel's finder comes first, and would ask this one again.
        finders = (each for each in sys.meta_path if each not in (self, imports._finder))
        spec: Any = next(
            filter(None, (each.find_spec(name, path, target) for each in finders)), None
        )
        if spec and spec.has_location and imports.is_projects(spec.origin):
            self._sought.add("")  # The package may catch the error.
            raise ImportError(name)
        if spec and name in self._rewritten:
            spec.loader = _RewritingLoader(name, spec.origin)
        return spec

    def _noting(self, original: Any) -> Any:
        def __import__(name: str, globals: Any = None, *more: Any, **named: Any) -> Any:
            importer = _package((globals or {}).get("__name__") or "importlib")
            # An extension module's imports seem to come from the import system.
            importer = _package(self.name) if "importlib" in importer else importer
            _uses.setdefault(importer, set()).add(_package(name))
            return original(name, globals, *more, **named)

        return __import__

    def hide(self) -> None:
        for name, module in self.modules.items():
            parent, _, child = name.rpartition(".")
            # `from parent import child` would not go through the import system.
            if parent not in self.modules and _values(sys.modules.get(parent)).get(child) is module:
                delattr(sys.modules[parent], child)
            sys.modules.pop(name, None)
            _hidden[name] = self

    def reveal(self, packages: set[str]) -> None:
        names = [name for name in self.modules if _package(name) in packages]
        if not names:
            return
        if not (self._is_as_in_template(names) or to_server.in_fork):
            to_server.wire.send({"op": "differs", "module": self.name})
            os._exit(1)
        revealed = {name: self.modules.pop(name) for name in names}
        sys.modules.update(revealed)
        for name, module in revealed.items():
            del _hidden[name]
            parent, _, child = name.rpartition(".")
            if parent not in revealed:
                _values(sys.modules.get(parent)).setdefault(child, module)
        _set_variables(self._after)
        if len(self._filters) > 1 and None in self._filters:
            middle, current = self._filters.index(None), list(warnings.filters)
            warnings.filters[:] = [*self._filters[:middle], *current, *self._filters[middle + 1 :]]  # type: ignore[index]
            warnings._filters_mutated()  # type: ignore[attr-defined]

    def _is_as_in_template(self, names: list[str]) -> bool:
        folders = [entry for entry in sys.path if imports.is_projects(str(entry))]
        offered = self._sought & set().union(*map(imports.module_names, folders))
        return (
            _is_undisturbed()
            and _variables() in (self._before, self._after)
            and not any(name in sys.modules for name in names)  # The tests put stand-ins there.
            and not any(map(sys.modules.get, self._sought - _loaded_anywhere))
            and not any(getattr(PathFinder.find_spec(n, folders), "loader", 0) for n in offered)
            and not self.reads.have_changed()  # The tests may have written a package's settings.
            and not _is_measured(set(map(_package, names)))
        )


class _RewritingLoader(SourceFileLoader):
    """Loads a plugin's module as pytest does."""

    def get_code(self, fullname: str) -> Any:
        import ast

        source = self.get_data(self.path)
        tree = ast.parse(source, self.path)
        sys.modules["_pytest.assertion.rewrite"].rewrite_asserts(tree, source, self.path)
        return compile(tree, self.path, "exec", dont_inherit=True)


def preload(wanted: list[Any], try_import: Callable[[Any], Any]) -> dict[str, str]:
    """Make a run's `recorded` imports. Returns those that a template must leave out, and why.

    `try_import` runs an import, and returns what makes it unsafe and the files that it looked at.
    """
    from tempfile import TemporaryFile

    unsafe = {}
    with TemporaryFile() as output:  # The server would not know which import has printed.
        for fd in (1, 2):
            os.dup2(output.fileno(), fd)
    gc.freeze()
    for entry in wanted:
        _preloaded.append(each := _Preloaded(*entry))
        printed = os.fstat(1).st_size
        obstacle, each.reads = try_import(each.load)
        gc.freeze()  # The checks then look at the next import's objects alone.
        if obstacle or os.fstat(1).st_size != printed:
            unsafe[each.name] = obstacle or "importing prints"
            if try_import(tuple)[0]:  # What it left behind would be blamed on the others.
                break
    _is_undisturbed()
    _set_variables([])
    _loaded_anywhere.update(sys.modules)
    for each in reversed(_preloaded):
        each.hide()
    return unsafe


def watch() -> None:
    """Hook the import system, to hand out the hidden modules and to record the run's imports."""
    _machinery._find_and_load = _as_machinery(_import)


def _import(name: str, importer: Any) -> Any:
    global _own_modules
    if name in _hidden and name not in sys.modules:
        _reveal(name)
    if name in sys.modules:
        return _find_and_load(name, importer)
    first, own_modules, count = len(recorded), _own_modules, len(sys.modules)
    variables = _variables()
    # Those that a fixture has set are likely to differ next time.
    is_usual = _CURRENT_TEST not in os.environ or (recorded and recorded[-1][1] == variables)
    is_usual = is_usual and _is_undisturbed()
    module = _find_and_load(name, importer)
    path = _values(module).get("__file__") or next(iter(_values(module).get("__path__", ())), None)
    if isinstance(path, str) and imports.is_projects(path):
        _own_modules += 1
        return module
    del recorded[first:]  # The imports that this one made come with it.
    if is_usual and own_modules == _own_modules:
        newest = zip(range(len(sys.modules) - count), reversed(list(sys.modules.items())))
        recorded.append((name, variables, [n for _, (n, m) in newest if _is_rewritten(m)]))
    return module


def _reveal(name: str) -> None:
    packages, pending = set(), [_package(name)]
    while pending:
        packages.add(package := pending.pop())
        pending += _uses.get(package, set()) - packages
    for each in _preloaded[: _preloaded.index(_hidden[name]) + 1]:
        each.reveal(packages)


def _variables() -> Variables:
    now, start = dict(os.environ), imports.START_VARIABLES
    names = {name for name, _ in now.items() ^ start.items()} - {_CURRENT_TEST}
    return [[name, now.get(name)] for name in sorted(names)]


def _set_variables(variables: Variables) -> None:
    wanted = {name: imports.START_VARIABLES.get(name) for name, _ in _variables()}
    for name, value in {**wanted, **dict(variables)}.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _is_undisturbed() -> bool:
    for dotted in _OFTEN_PATCHED:
        module, _, name = dotted.partition(".")
        values = _values(sys.modules.get(module))
        value = None if getattr(values.get("__spec__"), "_initializing", 0) else values.get(name)
        if value is not None and _originals.setdefault(dotted, value) is not value:
            return False
    try:
        return os.getcwd() == imports.START_FOLDER
    except OSError:
        return False


def _is_measured(packages: set[str]) -> bool:
    """Would coverage.py count the lines that importing them runs?"""
    kind = _values(sys.modules.get("coverage")).get("Coverage")
    current: Any = kind and kind.current()
    options = ("run:source", "run:source_pkgs", "run:include") if current else ()
    named = [str(each) for option in options for each in current.get_option(option) or ()]
    return any(imports.is_installed(each) or _package(each) in packages for each in named)


def _as_machinery(function: Any) -> Any:
    """Give `function` importlib's file name, whose frames tracebacks and warnings skip."""
    function.__code__ = function.__code__.replace(co_filename="<frozen importlib._bootstrap>")
    return function


def _values(module: Any) -> dict[str, Any]:
    """A module's variables, read without triggering a lazy import."""
    try:
        return object.__getattribute__(module, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def _is_installed(module: Any) -> bool:
    return imports.is_installed(str(_values(module).get("__file__")))


def _is_rewritten(module: Any) -> bool:
    return type(_values(module).get("__loader__")).__name__ == "AssertionRewritingHook"


def _package(name: str) -> str:
    return name.partition(".")[0]
