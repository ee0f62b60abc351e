"""Letting the workers that `multiprocessing` spawns see the functions and classes of cells."""

from __future__ import annotations

import _io
import sys
from typing import Any

from ..hooks import imports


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
    from .pickler import pickler_class
    from .variables_file import group_sharing

    with imports.standard_library:
        make_pickler = pickler_class(pickling.load_cloudpickle(cloudpickle_path))
    namespace = dict(vars(sys.modules["__main__"]))
    names = [name for name, value in namespace.items() if _is_definition(value)]
    for name in names:  # grows by the globals that the definitions use
        pickler = make_pickler(_io.BytesIO())
        try:
            pickler.dump(namespace[name])
        except Exception:
            continue
        names.extend((pickler.used_names & namespace.keys()).difference(names))
    pickles = []
    groups, _ = group_sharing({n: namespace[n] for n in names}, make_pickler, lambda _: None, {})
    for group in groups:
        file = _io.BytesIO()
        make_pickler(file).dump({name: namespace[name] for name in group})
        pickles.append(file.getvalue())
    module = pickling.DeferredCall(runpy.run_path, pickling.__file__)
    define = pickling.DeferredCall(operator.getitem, module, "define_in_main")
    return pickling.DeferredCall(define, cloudpickle_path, pickles)


def _is_definition(value: Any) -> bool:
    try:
        is_code = isinstance(value, type) or hasattr(value, "__qualname__")
        return is_code and value.__module__ == "__main__"
    except Exception:
        return False
