"""Giving new code to the functions and classes that exist, so that every holder gets it."""

from __future__ import annotations

import abc
import ast
import gc
from collections.abc import Callable
from types import CellType, CodeType, CoroutineType, FunctionType, GeneratorType
from typing import Any

from . import syntax

MISSING = object()
PLAIN_METACLASSES = (type, abc.ABCMeta)
_FUNCTION_PARTS = ("__code__", "__defaults__", "__kwdefaults__", "__doc__")
_CLASS_INTERNALS = ("__dict__", "__weakref__", "_abc_impl")
# By id. Their lines are those of an earlier version of the file, so they match nothing again.
_left_behind: dict[int, CodeType] = {}


class LiveObjects:
    """The objects of `modules`. `roll_back` takes back every change that went through here."""

    def __init__(self, modules: list[Any]) -> None:
        self._undo: list[tuple[Any, str, Any]] = []
        self._functions: dict[int, list[Any]] = {id(vars(module)): [] for module in modules}
        self._by_new_place: dict[tuple[int, str, int], list[Any]] = {}
        self._kinds: set[type] = set()
        self._suspended: set[int] = set()
        self._caches = []
        # The ids of the functions and classes that now behave otherwise.
        self.edited: set[int] = set()
        # Those of them that differ in more than the functions that they define.
        self.reshaped: set[int] = set()
        self.outdated: list[Any] = []
        self.limits: list[str] = []
        for each in gc.get_objects():
            self._kinds.add(kind := type(each))
            if kind is FunctionType and id(each.__globals__) in self._functions:
                self._functions[id(each.__globals__)].append(each)
            elif kind is GeneratorType and each.gi_frame:
                self._suspended.add(id(each.gi_code))
            elif kind is CoroutineType and each.cr_frame:
                self._suspended.add(id(each.cr_code))
            elif kind.__name__ == "_lru_cache_wrapper":
                self._caches.append(each)

    def set(self, holder: Any, name: str, value: Any) -> None:
        is_own = isinstance(holder, type) and name != "__bases__"
        before = vars(holder).get(name, MISSING) if is_own else getattr(holder, name)
        _assign(holder, name, value)
        self._undo.append((holder, name, before))

    def roll_back(self) -> None:
        for change in reversed(self._undo):
            _assign(*change)

    def finish(self, is_outdated: Callable[[Any], bool]) -> None:
        for cache in self._caches:
            if is_outdated(getattr(cache, "__wrapped__", None)):
                cache.cache_clear()
        codes = (each.__code__ for each in self.outdated if type(each) is FunctionType)
        _left_behind.update({id(code): code for code in codes})

    def swap_code(self, module: Any, old: ast.Module, new: ast.Module, code: CodeType) -> None:
        """Update every function whose parameters and closure are as before."""
        pairs = _unique([(syntax.place(a), (a, b)) for a, b in syntax.paired_functions(old, new)])
        codes = _unique([((c.co_name, c.co_firstlineno), c) for c in _nested(code)])
        for function in self._functions[id(vars(module))]:
            current = function.__code__
            if current.co_filename != code.co_filename or id(current) in _left_behind:
                continue
            before, after = pairs.get((current.co_name, current.co_firstlineno), (None, None))
            fresh = after and codes.get(syntax.place(after))
            if after:
                key = (id(vars(module)), *syntax.place(after))
                self._by_new_place.setdefault(key, []).append(function)
            if after and ast.dump(before) != ast.dump(after):
                self._note_edit(function, before, after)
            fits = fresh and fresh.co_freevars == current.co_freevars
            if fits and ast.dump(before.args) == ast.dump(after.args):
                self.set(function, "__code__", fresh)
                if isinstance(after, syntax.DEFS) and id(function) in self.edited:
                    self.set(function, "__doc__", ast.get_docstring(after, clean=False))
            elif current.co_name != "<lambda>" or current not in _nested(code):
                self.outdated.append(function)

    def adopt_function(self, new: Any) -> Any:
        """The innermost decorator of a `def` that runs again: the old function becomes the new."""
        code, functions = new.__code__, self._functions[id(new.__globals__)]
        key = (id(new.__globals__), code.co_name, code.co_firstlineno)
        found = self._by_new_place.pop(key, None) or [
            f for f in functions if (f.__code__.co_name, f.__code__.co_firstlineno) == key[1:]
        ]
        if len(found) != 1 or found[0].__code__.co_freevars != code.co_freevars:
            return new
        annotations = "__annotate__" if hasattr(new, "__annotate__") else "__annotations__"
        for part in (*_FUNCTION_PARTS, annotations):
            self.set(found[0], part, getattr(new, part))
        functions.remove(found[0])  # A loop may define more of them.
        self.outdated = [each for each in self.outdated if each is not found[0]]
        self.edited.add(id(found[0]))
        return found[0]

    def adopt_class(self, old: Any, kept: Any, new: Any) -> Any:
        """The outermost decorator of a `class` that runs again. The names in `kept` hold state."""
        kinds = (type(old), type(new))
        if not all(kind in PLAIN_METACLASSES for kind in kinds) or _layout(old) != _layout(new):
            self.outdated.append(old)
            return new
        if old.__bases__ != new.__bases__:
            try:
                self.set(old, "__bases__", new.__bases__)
            except TypeError:
                self.outdated.append(old)
                return new
        for name in {*vars(old), *vars(new)} - {*kept, *_CLASS_INTERNALS, *_layout(old)}:
            self.set(old, name, vars(new).get(name, MISSING))
        for cell in gc.get_referrers(new):  # What `super()` and generated methods look at.
            if type(cell) is CellType:
                cell.cell_contents = old
        self.edited.add(id(old))
        if any(old in kind.__mro__ for kind in self._kinds):
            self.limits.append(f"the attributes of existing {old.__name__} objects")
        return old

    def _note_edit(self, function: Any, before: Any, after: Any) -> None:
        self.edited.add(id(function))
        if syntax.outline(before.body) != syntax.outline(after.body):
            self.reshaped.add(id(function))
        if id(function.__code__) in self._suspended:
            self.limits.append(f"calls of {function.__qualname__} that are under way")
        added = syntax.stored_attributes(after) - syntax.stored_attributes(before)
        if added and function.__name__ == "__init__":
            owners = {base for kind in self._kinds for base in kind.__mro__}
            self.limits += [
                f"existing {owner.__name__} objects, which lack {', '.join(sorted(added))}"
                for owner in owners
                if vars(owner).get("__init__") is function
            ]


def _assign(holder: Any, name: str, value: Any) -> None:
    if value is MISSING:
        delattr(holder, name)
    else:
        setattr(holder, name, value)


def _layout(cls: type) -> tuple[str, ...]:
    """The attributes that have a fixed place in each instance."""
    slots = vars(cls).get("_fields" if issubclass(cls, tuple) else "__slots__", ())
    return (slots,) if isinstance(slots, str) else tuple(slots)


def _nested(code: CodeType) -> list[CodeType]:
    inner = [each for each in code.co_consts if isinstance(each, CodeType)]
    return [*inner, *(deeper for each in inner for deeper in _nested(each))]


def _unique(entries: list[tuple[Any, Any]]) -> dict[Any, Any]:
    """Without the keys that repeat, as those of two lambdas on one line do."""
    first, last = dict(reversed(entries)), dict(entries)
    return {key: value for key, value in last.items() if first[key] is value}
