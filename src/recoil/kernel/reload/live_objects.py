"""Updating existing functions and classes in place, so that every reference sees the new code."""

from __future__ import annotations

import abc
import ast
import gc
import sys
from types import CellType, CodeType, CoroutineType, FunctionType, GeneratorType
from typing import Any

from . import syntax

MISSING = object()
PLAIN_METACLASSES = (type, abc.ABCMeta)
_FUNCTION_PARTS = ("__code__", "__defaults__", "__kwdefaults__", "__doc__")
_ABSTRACT = "__abstractmethods__"
_CLASS_INTERNALS = ("__dict__", "__weakref__", "_abc_impl", _ABSTRACT)
_CONSTANTS = (int, float, str, bytes)
# Code that no reload could update, by id. Its line numbers are those of an earlier version of the
# file, so a later reload must not match it with a definition.
_left_behind: dict[int, CodeType] = {}


class LiveObjects:
    """The functions, classes and instances of `modules`, and a reload's changes to them.

    `roll_back` takes those changes back.
    """

    def __init__(self, modules: list[Any]) -> None:
        self._undo: list[tuple[Any, str, Any]] = []
        self._functions: dict[int, list[Any]] = {id(vars(module)): [] for module in modules}
        self._by_new_place: dict[tuple[int, str, int], list[Any]] = {}
        self._holders: dict[int, Any] = {id(module): module for module in modules}
        self._running: set[int] = set()
        self._redefined: list[int] = []
        self._adopted: list[Any] = []
        self.caches: list[Any] = []
        # By class of the project, the ids of its instances before the reload.
        self.instances: dict[type, set[int]] = {}
        # By the id of a function in an edited module, its old and its new syntax tree.
        self.versions: dict[int, tuple[Any, Any]] = {}
        # By the id of a method, the attributes that only its new version sets.
        self.new_attributes: dict[int, set[str]] = {}
        self.edited_methods: set[str] = set()
        self.edited_modules: list[Any] = []
        # The functions and classes that could not be updated.
        self.outdated: list[Any] = []
        # What the reload could not bring up to date, in words for the reply.
        self.limits: list[str] = []
        self._module_names = {module.__name__ for module in modules}
        self._find_objects(self._module_names)

    def _find_objects(self, module_names: set[str]) -> None:
        is_own: dict[type, bool] = {}
        for each in gc.get_objects():
            if (kind := type(each)) not in is_own:
                homes = (vars(base).get("__module__") for base in kind.__mro__)
                is_own[kind] = any(type(home) is str and home in module_names for home in homes)
            if issubclass(kind, type):
                self._holders[id(each)] = each
            elif is_own[kind]:
                self.instances.setdefault(kind, set()).add(id(each))
            elif kind is FunctionType and id(each.__globals__) in self._functions:
                self._functions[id(each.__globals__)].append(each)
            elif kind is GeneratorType and each.gi_frame:
                self._running.add(id(each.gi_code))
            elif kind is CoroutineType and each.cr_frame:
                self._running.add(id(each.cr_code))
            elif kind.__name__ == "_lru_cache_wrapper":
                self.caches.append(each)
        frame: Any
        for frame in sys._current_frames().values():
            while frame:
                self._running.add(id(frame.f_code))
                frame = frame.f_back

    def functions(self) -> list[Any]:
        return [function for functions in self._functions.values() for function in functions]

    def value_at(self, place: tuple[int, str]) -> Any:
        """The value of a variable, given the id of its module or class and its name."""
        holder = self._holders.get(place[0])
        return MISSING if holder is None else vars(holder).get(place[1], MISSING)

    def take_redefined(self) -> list[int]:
        """The ids of the functions and classes that have been redefined since the last call."""
        redefined, self._redefined = self._redefined, []
        while self._adopted:  # Their statement has ended, and may run once more.
            function = self._adopted.pop()
            self._functions[id(function.__globals__)].append(function)
        return redefined

    def set(self, holder: Any, name: str, value: Any) -> None:
        is_stored = type(holder) is not FunctionType and name != "__bases__"
        before = vars(holder).get(name, MISSING) if is_stored else getattr(holder, name)
        _assign(holder, name, value)
        self._undo.append((holder, name, before))
        if isinstance(holder, type):
            self.update_abstract_methods(holder)

    def roll_back(self) -> None:
        for change in reversed(self._undo):
            _assign(*change)

    def finish(self) -> None:
        codes = (each.__code__ for each in self.outdated if type(each) is FunctionType)
        _left_behind.update({id(code): code for code in codes})

    def swap_code(self, module: Any, old: ast.Module, new: ast.Module, code: CodeType) -> None:
        """Update every function whose parameters and closure are as before."""
        self.edited_modules.append(module)
        pairs = _unique([(syntax.place(a), (a, b)) for a, b in syntax.paired_functions(old, new)])
        functions = (node for node in ast.walk(old) if isinstance(node, syntax.FUNCTIONS))
        earlier = _unique([(syntax.place(node), node) for node in functions])
        codes = _unique([((c.co_name, c.co_firstlineno), c) for c in _nested(code)])
        for function in self._functions[id(vars(module))]:
            current = function.__code__
            if current.co_filename != code.co_filename or id(current) in _left_behind:
                continue
            before, after = pairs.get((current.co_name, current.co_firstlineno), (None, None))
            if before := before or earlier.get((current.co_name, current.co_firstlineno)):
                self.versions[id(function)] = before, after
            fresh = after and codes.get(syntax.place(after))
            if after:
                key = (id(vars(module)), *syntax.place(after))
                self._by_new_place.setdefault(key, []).append(function)
            if is_edited := after and ast.dump(before) != ast.dump(after):
                self._note_edit(function, before, after)
            fits = fresh and fresh.co_freevars == current.co_freevars
            if fits and ast.dump(before.args) == ast.dump(after.args):
                self.set(function, "__code__", fresh)
                if isinstance(after, syntax.DEFS) and is_edited:
                    self.set(function, "__doc__", ast.get_docstring(after, clean=False))
            elif current.co_name != "<lambda>" or current not in _nested(code):
                self.outdated.append(function)

    def adopt_function(self, new: Any, keeps_attributes: bool) -> Any:
        """Copy `new` into its earlier version, and return that. It is the innermost decorator."""
        code, functions = new.__code__, self._functions[id(new.__globals__)]
        key = (id(new.__globals__), code.co_name, code.co_firstlineno)
        found = self._by_new_place.pop(key, None) or [
            f for f in functions if (f.__code__.co_name, f.__code__.co_firstlineno) == key[1:]
        ]
        if len(found) != 1 or found[0].__code__.co_freevars != code.co_freevars:
            return new
        annotations = "__annotate__" if hasattr(new, "__annotate__") else "__annotations__"
        if not _has_same_signature(found[0], new):
            self._redefined.append(id(found[0]))
        for part in (*_FUNCTION_PARTS, annotations, *([] if keeps_attributes else ["__dict__"])):
            self.set(found[0], part, getattr(new, part))
        functions.remove(found[0])  # A loop may define more of them.
        self._adopted.append(found[0])
        self.outdated = [each for each in self.outdated if each is not found[0]]
        return found[0]

    def adopt_class(self, old: Any, kept: Any, new: Any) -> Any:
        """Copy the class `new` into `old`, apart from the attributes `kept`, and return `old`.

        It is the outermost decorator. If `old` cannot take the new shape, `new` is returned.
        """
        # A library's metaclass, such as Enum's or pydantic's, keeps state that cannot be copied.
        kinds = {*type(old).__mro__, *type(new).__mro__} - {object, *PLAIN_METACLASSES}
        is_plain = not kinds or type(old) is type(new)
        is_plain &= all(kind.__module__ in self._module_names for kind in kinds)
        if not is_plain or _layout(old) != _layout(new):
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
        _redirect(new, old)
        self._redefined.append(id(old))
        return old

    def update_abstract_methods(self, cls: type) -> None:
        """`ABCMeta` lists a class's abstract methods only when it makes the class."""
        if isinstance(cls, abc.ABCMeta):
            inherited = (n for base in cls.__bases__ for n in vars(base).get(_ABSTRACT, ()))
            members = {name: getattr(cls, name, None) for name in inherited} | dict(vars(cls))
            names = (n for n, m in members.items() if getattr(m, "__isabstractmethod__", False))
            self._undo.append((cls, _ABSTRACT, vars(cls).get(_ABSTRACT, MISSING)))
            setattr(cls, _ABSTRACT, frozenset(names))
        subclass: type
        for subclass in type.__subclasses__(cls):
            self.update_abstract_methods(subclass)

    def _note_edit(self, function: Any, before: Any, after: Any) -> None:
        if function.__qualname__.rpartition(".")[0].rpartition(".")[2].isidentifier():
            self.edited_methods.add(function.__name__)
        if id(function.__code__) in self._running:
            self.limits.append(f"calls of {function.__qualname__} that are under way")
        added = syntax.stored_attributes(after) - syntax.stored_attributes(before)
        self.new_attributes[id(function)] = added


def is_same(old: Any, new: Any) -> bool:
    """Are they one object, or equal numbers or strings?"""
    return old is new or (type(old) is type(new) and type(old) in _CONSTANTS and old == new)


def _has_same_signature(old: Any, new: Any) -> bool:
    first, second = (
        [*f.__code__.co_varnames, *(f.__defaults__ or ()), *(f.__kwdefaults__ or {}).values()]
        for f in (old, new)
    )
    return len(first) == len(second) and all(map(is_same, first, second))


def _redirect(new: type, old: type) -> None:
    """Put `old` where `new` was stored while it was made: `super()`'s cell, and registries."""
    key = id(new)  # A comprehension that named `new` would put it in a cell, which is redirected.
    for holder in gc.get_referrers(new):
        if type(holder) is CellType:
            holder.cell_contents = old
        elif type(holder) is list:
            holder[:] = [old if id(each) == key else each for each in holder]
        elif type(holder) is set:
            holder.remove(new)
            holder.add(old)
        elif isinstance(holder, dict):
            items = [[old if id(each) == key else each for each in item] for item in holder.items()]
            holder.clear()
            for name, value in items:
                holder[name] = value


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
    """A dict of the entries whose keys occur once. Two lambdas on one line share a key."""
    first, last = dict(reversed(entries)), dict(entries)
    return {key: value for key, value in last.items() if first[key] is value}
