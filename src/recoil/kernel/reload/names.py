"""Resolving names to live objects, without running any of the user's code."""

from __future__ import annotations

import ast
import gc
import sys
from importlib.util import resolve_name
from types import FunctionType, ModuleType
from typing import Any

from .live_objects import MISSING
from .usage import SELF, Path, Usage

# A variable, as the id of its module or class and its name.
Place = tuple[int, str]
IMMUTABLE = (int, float, complex, str, bytes, bool, type(None), frozenset, range)
_SEARCHED_OBJECTS = 2000


class Scope:
    """Looks up dotted names as a statement or a function would, without running any code."""

    def __init__(self, module: Any, holders: list[Any]) -> None:
        self.module, self._holders = module, holders
        # For a method, its class, and whether its first parameter is that class.
        self.owner: Any = None
        self.takes_class = False
        self._variables: dict[str, Any] = {}
        # For a name that a function imports for itself: its module, and its name there.
        self._imported: dict[str, tuple[Any, str]] = {}

    @classmethod
    def of_function(cls, function: Any, usages: list[Usage]) -> Scope:
        module = sys.modules.get(function.__globals__.get("__name__"))
        scope, code = cls(module, [module] if module else []), function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            scope._variables[name] = next(iter(gc.get_referents(cell)), MISSING)
        owner = scope.values(tuple(function.__qualname__.split(".")[:-1]))[-1]
        if issubclass(type(owner), type):
            scope.owner = scope._variables[SELF] = owner
            scope.takes_class = code.co_varnames[:1] == ("cls",)
        for node in usages[-1].imports if usages else ():
            for alias in node.names:
                name = alias.asname or alias.name.partition(".")[0]
                if isinstance(node, ast.Import):
                    scope._variables[name] = sys.modules.get(alias.name if alias.asname else name)
                elif source := imported_module(node, module):
                    scope._imported[name] = source, alias.name
        return scope

    def values(self, path: Path) -> list[Any]:
        """The value of each leading part of `path`, or MISSING where that is not known."""
        if not path:
            return [MISSING]
        holder, name = self._start(path[0])
        found = [self._variables.get(name, MISSING) if holder is None else member_of(holder, name)]
        if found[0] is MISSING and holder is not None:
            found[0] = vars(sys.modules["builtins"]).get(name, MISSING)
        for name in path[1:]:
            found.append(member_of(found[-1], name))
        return found

    def places(self, path: Path) -> list[Place]:
        holder, name = self._start(path[0])
        found = [] if holder is None else [(id(holder), name)]
        for value, name in zip(self.values(path), path[1:]):
            if issubclass(type(value), (ModuleType, type)):
                found += [(id(each), name) for each in _namespaces(value)]
        return found

    def _start(self, name: str) -> tuple[Any, str]:
        if name in self._variables:
            return None, name
        holders = (holder for holder in self._holders if name in vars(holder))
        return self._imported.get(name) or (next(holders, self.module), name)


def _namespaces(value: Any) -> tuple[Any, ...]:
    return tuple(value.__mro__) if issubclass(type(value), type) else (value,)


def member_of(value: Any, name: str) -> Any:
    """`value.name` as it is stored: no property, `__getattr__` or lazy import runs."""
    is_class = issubclass(type(value), type)
    for holder in _namespaces(value) if is_class else (value, *type(value).__mro__):
        try:
            members = vars(holder) if is_class else object.__getattribute__(holder, "__dict__")
        except (AttributeError, TypeError):
            continue
        if name in members:
            return members[name]
    return MISSING


def contents(values: list[Any], depth: int, *, closures: bool = False) -> list[Any]:
    """`values` and a bounded number of the objects in them. Modules and classes are not entered."""
    found: dict[int, Any] = {}
    level = values
    for _ in range(depth + 1):
        level = [each for each in level if type(each) not in IMMUTABLE and id(each) not in found]
        found.update({id(each): each for each in level})
        inner: list[Any] = []
        for each in level:
            if type(each) is FunctionType:
                inner += gc.get_referents(*each.__closure__ or ()) if closures else ()
            elif type(each) in (list, tuple):
                inner += each[:_SEARCHED_OBJECTS]
            elif not issubclass(type(each), (type, ModuleType)):
                # An instance refers to its class, which is no part of its contents.
                inner += [part for part in gc.get_referents(each) if part is not type(each)]
            if len(inner) > _SEARCHED_OBJECTS:
                break
        level = inner[:_SEARCHED_OBJECTS]
    return list(found.values())


def imported_module(node: ast.ImportFrom, importer: Any) -> Any:
    try:
        name = resolve_name("." * node.level + (node.module or ""), importer.__package__)
    except ImportError:
        return None
    return sys.modules.get(name)
