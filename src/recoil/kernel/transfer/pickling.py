"""Pickling what cells defined, so that it belongs to `__main__` wherever it is loaded.

Also runs as a plain file in the workers that `multiprocessing` spawns: no relative imports.
"""

from __future__ import annotations

import io
import marshal
import pickle
import sys
import types
from importlib import import_module
from importlib.machinery import SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# Saved sessions refer to this name. The user's own cloudpickle, if any, stays theirs.
_CLOUDPICKLE = "_recoil_cloudpickle"
_FILES = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO)


def load_cloudpickle(path: str) -> Any:
    if _CLOUDPICKLE not in sys.modules:
        module = sys.modules[_CLOUDPICKLE] = types.ModuleType(_CLOUDPICKLE)
        SourceFileLoader(_CLOUDPICKLE, path).exec_module(module)
    return sys.modules[_CLOUDPICKLE]


class Call:
    """Unpickles as the result of a call."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self._reduced = (function, arguments)

    def __reduce__(self) -> Any:
        return self._reduced


def pickler_class(cloudpickle: Any, rename: Callable[[str], str] = str) -> Any:
    """`rename` gives the file name that a cell's code has once it is loaded."""
    namespace = vars(sys.modules["__main__"])

    def renamed(code: types.CodeType) -> types.CodeType:
        constants = [renamed(c) if type(c) is types.CodeType else c for c in code.co_consts]
        return code.replace(co_filename=rename(code.co_filename), co_consts=tuple(constants))

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def __init__(self, file: Any, **options: Any) -> None:
            super().__init__(file, protocol=pickle.HIGHEST_PROTOCOL, **options)
            # The globals that the pickled functions use, which are not pickled with them.
            self.used_names: set[str] = set()

        def reducer_override(self, value: Any) -> Any:
            kind = type(value)
            if kind is types.CodeType:  # cloudpickle would drop its file name
                return marshal.loads, (marshal.dumps(renamed(value)),)
            if kind in _FILES and value not in (sys.stdout, sys.stderr):
                raise pickle.PicklingError("it is, or holds, an open file")
            reduced = super().reducer_override(value)
            if kind is types.FunctionType and value.__globals__ is namespace:
                return self._bind_to_main(*reduced)
            return reduced

        def _bind_to_main(self, make: Any, arguments: Any, state: Any, *rest: Any) -> Any:
            self.used_names.update(state[1]["__globals__"])
            state[1]["__globals__"] = {}
            main = Call(vars, Call(import_module, "__main__"))
            return (make, (arguments[0], main, *arguments[2:]), state, *rest)

    return Pickler


def define_in_main(cloudpickle_path: str, pickles: list[tuple[str, bytes]]) -> None:
    """In a spawned worker: define what importing the script again would have defined."""
    load_cloudpickle(cloudpickle_path)
    for name, data in pickles:
        try:
            setattr(sys.modules["__main__"], name, pickle.loads(data))
        except Exception:  # A task that needs it will say that the name is missing.
            continue
