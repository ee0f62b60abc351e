"""Letting the workers that `multiprocessing` spawns see the functions and classes of cells."""

from __future__ import annotations

import _io
import sys

from ..hooks import imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def share_definitions(cloudpickle_path: str) -> None:
    def adapt(spawn: Any) -> None:
        original = spawn.get_preparation_data

        def get_preparation_data(name: str) -> Any:
            # The worker ignores the key, but unpickles the value before its task.
            return {**original(name), "recoil": _definitions(cloudpickle_path)}

        spawn.get_preparation_data = get_preparation_data

    imports.when_imported("multiprocessing.spawn", adapt)


def _definitions(cloudpickle_path: str) -> Any:
    import operator
    import runpy

    from . import pickling

    with imports.standard_library:
        make_pickler = pickling.pickler_class(pickling.load_cloudpickle(cloudpickle_path))
    namespace = dict(vars(sys.modules["__main__"]))
    names = [name for name, value in namespace.items() if _is_definition(value)]
    pickles = []
    for name in names:  # grows by the globals that the definitions use
        file = _io.BytesIO()
        pickler = make_pickler(file)
        try:
            pickler.dump(namespace[name])
        except Exception:
            continue
        pickles.append((name, file.getvalue()))
        names.extend((pickler.used_names & namespace.keys()).difference(names))
    module = pickling.Call(runpy.run_path, pickling.__file__)
    define = pickling.Call(operator.getitem, module, "define_in_main")
    return pickling.Call(operator.methodcaller("__call__", cloudpickle_path, pickles), define)


def _is_definition(value: Any) -> bool:
    try:
        is_code = isinstance(value, type) or hasattr(value, "__qualname__")
        return is_code and value.__module__ == "__main__"
    except Exception:
        return False
