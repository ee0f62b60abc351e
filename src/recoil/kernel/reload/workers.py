"""Replacing worker processes, which keep the code that they imported before a reload."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from typing import Any

from ..checkpoint import objects
from ..libraries import known

_CLUSTER_CLIENTS = {"distributed.Client": "Dask", "ipyparallel.Client": "ipyparallel"}


def renew(modules: list[Any]) -> list[str]:
    """Give each idle pool new workers. Returns the processes that still run the old `modules`."""
    for module in modules:
        # A new worker would trust bytecode by its size and whole seconds, and miss a quick edit.
        with suppress(OSError):
            os.unlink(vars(module).get("__cached__") or "")
    # pathos uses `multiprocess`, a copy of `multiprocessing`.
    packages = filter(None, map(sys.modules.get, ("multiprocessing", "multiprocess")))
    children = [child for package in packages for child in package.active_children()]
    repairs = known.by_class("AFTER_RELOAD") if children else {}
    instances = objects.of_python_classes({*repairs, *_CLUSTER_CLIENTS})
    for kind, repair in repairs.items():
        for pool in instances[kind]:
            with suppress(Exception):  # The workers that are left are named below.
                repair(pool)
    left = [f"child process {child.name}" for child in children if child.is_alive()]
    left += [f"the workers of {name}" for kind, name in _CLUSTER_CLIENTS.items() if instances[kind]]
    if getattr(sys.modules.get("ray"), "is_initialized", bool)():
        left.append("the workers of Ray")
    server = getattr(sys.modules.get("multiprocessing.forkserver"), "_forkserver", None)
    if server and server._forkserver_pid and set(server._preload_modules) - {"__main__"}:
        left.append("the modules that multiprocessing's fork server has preloaded")
    return left
