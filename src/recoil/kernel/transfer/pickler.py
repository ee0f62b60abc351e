"""The pickler for variables: cloudpickle's, corrected where that silently changes a value.

A function of this package that a reducer names is pickled by value, so a save needs no Recoil code.
"""

from __future__ import annotations

import functools
import gc
import io
import marshal
import operator
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any

from ..libraries import known
from .pickling import DeferredCall

_FILES = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO)
_CACHED_FUNCTION = type(functools.cache(len))
_DICT_VIEWS = {type(getattr({}, name)()): name for name in ("keys", "values", "items")}
# Puts the variables of `__main__` first in the memo, so that a pickle refers to them, uncopied.
_MAIN_IN_MEMO = b"cbuiltins\nvars\ncimportlib\nimport_module\nV__main__\n\x85R\x85R\x940"


def pickler_class(cloudpickle: Any, rename: Callable[[str], str] = str) -> Any:
    """Make the pickler's class. `rename` maps a cell's file name to its name after loading."""
    namespace = vars(sys.modules["__main__"])
    reducers = known.by_class("REDUCERS")

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        """Pickles variables, leaving the globals of `__main__` as references."""

        # What reducers keep from one variable to the next.
        cache: dict[Any, Any] = {}  # noqa: RUF012

        def __init__(self, file: Any, alive: Callable[[], None] = lambda: None) -> None:
            super().__init__(file, protocol=pickle.HIGHEST_PROTOCOL)
            file.write(_MAIN_IN_MEMO)
            self.memo = {id(namespace): (0, namespace)}
            # A reducer calls it during slow work, so that the work is not taken for a hang.
            self.alive = alive
            # The globals that the pickled functions use, which are not pickled with them.
            self.used_names: set[str] = set()
            # The parts of the value that the pickle lacks, in words.
            self.omitted: set[str] = set()

        def reducer_override(self, value: Any) -> Any:
            kind = type(value)
            if kind is types.CodeType:  # cloudpickle would drop its file name
                return marshal.loads, (marshal.dumps(_renamed(value, rename)),)
            if kind is types.FunctionType:
                return _reduce_function(self, value, cloudpickle, namespace)
            if issubclass(kind, type):
                return _complete_class(value, super().reducer_override(value), cloudpickle)
            if kind is _CACHED_FUNCTION:
                return _reduce_cached_function(self, value, cloudpickle)
            return _reduce_standard(value, cloudpickle) or _reduce_known(self, value, reducers)

    return Pickler


def _reduce_known(pickler: Any, value: Any, reducers: dict[str, Any]) -> Any:
    """Apply the reducer that a library's module has for the class of `value`, or for a base."""
    kind = type(value)
    if kind not in pickler.cache:
        names = (f"{str(each.__module__).split('.')[0]}.{each.__name__}" for each in kind.__mro__)
        pickler.cache[kind] = next(filter(None, map(reducers.get, names)), None)
    reducer = pickler.cache[kind]
    return reducer(pickler, value) if reducer else NotImplemented


def _renamed(code: types.CodeType, rename: Callable[[str], str]) -> types.CodeType:
    constants = [_renamed(c, rename) if type(c) is types.CodeType else c for c in code.co_consts]
    return code.replace(co_filename=rename(code.co_filename), co_consts=tuple(constants))


def _reduce_standard(value: Any, cloudpickle: Any) -> Any:
    kind = type(value)
    if kind in _FILES and value not in (sys.stdout, sys.stderr):
        raise pickle.PicklingError("it is, or holds, an open file")
    if kind is memoryview:
        raise pickle.PicklingError("it is, or holds, a memoryview")
    if kind is types.CellType:  # Filled once it exists, since it may lead back to itself.
        contents = gc.get_referents(value)
        return cloudpickle._make_empty_cell, (), contents or None, None, None, _fill_cell
    if kind is functools.cached_property:  # Before Python 3.12 it has a lock.
        return kind, (value.func,), {k: v for k, v in vars(value).items() if k != "lock"}
    if kind in _DICT_VIEWS:
        return operator.methodcaller(_DICT_VIEWS[kind]), (gc.get_referents(value)[0],)
    return None


def _fill_cell(cell: Any, contents: list[Any]) -> None:
    cell.cell_contents = contents[0]


def _reduce_function(pickler: Any, function: Any, cloudpickle: Any, namespace: Any) -> Any:
    """Pickle a function with its closure's cells, which cloudpickle copies and others may share."""
    if cloudpickle._should_pickle_by_reference(function):
        return NotImplemented
    annotations = _annotations(function)
    stand_in = function
    if "__annotate__" in annotations:  # cloudpickle would evaluate them.
        parts = (function.__name__, function.__defaults__, function.__closure__)
        stand_in = types.FunctionType(function.__code__, function.__globals__, *parts)
        for name in ("__dict__", "__doc__", "__kwdefaults__", "__module__", "__qualname__"):
            setattr(stand_in, name, getattr(function, name))
    make, (code, scope, *_), (state, slots), *rest = pickler._dynamic_function_reduce(stand_in)
    del slots["__annotations__"]
    slots.update(annotations, __closure__=None)
    if function.__globals__ is namespace:
        pickler.used_names.update(slots["__globals__"])
        slots["__globals__"], scope = {}, namespace
    return make, (code, scope, None, None, function.__closure__), (state, slots), *rest


def _annotations(owner: Any) -> dict[str, Any]:
    """The attribute that restores the annotations. From 3.14 they may use names not yet defined."""
    try:
        return {"__annotations__": dict(owner.__annotations__)}
    except Exception:
        annotate = owner.__annotate__
    code = annotate.__code__
    cells = dict(zip(code.co_freevars, annotate.__closure__ or ()))
    if "__classdict__" in cells:  # A class's own dictionary cannot be pickled whole.
        members = cells["__classdict__"].cell_contents
        cells["__classdict__"] = types.CellType(
            {n: members[n] for n in code.co_names if n in members}
        )
    closure = tuple(cells.values())
    return {"__annotate__": types.FunctionType(code, annotate.__globals__, closure=closure)}


def _complete_class(kind: type, reduced: Any, cloudpickle: Any) -> Any:
    if reduced is NotImplemented or reduced[0] is not cloudpickle._make_skeleton_class:
        return reduced
    members = vars(kind)
    if "__slots__" in members and not issubclass(kind, tuple):
        reduced[1][3]["__slots__"] = members["__slots__"]
    reduced[1][3]["__qualname__"] = kind.__qualname__
    if members.get("__annotate_func__"):
        reduced[2][0].update(_annotations(kind))
    return reduced


def _reduce_cached_function(pickler: Any, cached: Any, cloudpickle: Any) -> Any:
    name = getattr(cached, "__qualname__", "")
    if name and cloudpickle._lookup_module_and_qualname(cached, name):
        return NotImplemented
    if cached.cache_info().currsize:
        pickler.omitted.add("its cached results")
    cache = DeferredCall(functools.lru_cache, *cached.cache_parameters().values())
    state = {k: v for k, v in vars(cached).items() if k != "cache_parameters"}
    return cache, (cached.__wrapped__,), state
