"""The libraries that the kernel knows, and the hooks that their modules may define.

A library's module here is loaded only once the user's code has imported that library, and only
when a hook is first needed. Every hook is optional.

For saves:

- `REDUCERS`: by class, how to pickle an object that the library pickles wrongly or not at all.
  A class is named by its top-level package and its own name.
- `prepare_pickling(cache)`: work for the live kernel, before the fork that pickles.
- `settings()`: the process-wide state that a save carries, by its name in a reply. Unpickling a
  value puts that state back.
- `final_settings()`: the same, for state that must not apply while the variables are loaded.

For files that cells leave open:

- `flush(fds)`: the objects on these descriptors to flush after a cell, each with a method's name.
- `finish(fds)`: close the files that are unreadable until closed, and return their descriptors.
- `cut_off(instances, files)`: close the objects on files that the kernel may no longer use, and
  yield each with its path. `instances` has the objects of the module's `CUT_OFF_CLASSES`.
- `cut_off_by_path(reasons, is_fork)`, `note_reverted(paths)`: for a library with no open file.

For workers. Each table maps a class to a function that repairs one instance, and that returns
what the instance has lost, if anything. In a kernel woken from a checkpoint they apply in order:

- `forget_helpers()`: forget helper processes, which start again on demand.
- `DISOWN`: let go of child processes, while the other threads are still held.
- `REPLACE_THREADS`: only if the checkpoint could not keep its threads.
- `RENEW`: start new workers, once the other threads run.
- `AFTER_RELOAD`: not on waking, but after a reload, to replace idle workers that have old code.
"""

from __future__ import annotations

import sys
from typing import Any

from ..hooks import imports

_SAVES = ("REDUCERS", "prepare_pickling", "settings", "final_settings")
_WORKERS = ("forget_helpers", "DISOWN", "REPLACE_THREADS", "RENEW", "AFTER_RELOAD")
_CUT_OFF = ("cut_off", "CUT_OFF_CLASSES")
# For each module of this package: the module whose import shows that its library is in use, and the
# hooks that it may define. A module is not loaded for any other hook.
LIBRARIES = {
    "standard": ("sys", _SAVES),
    "asyncio": ("asyncio", _WORKERS),
    "concurrent": ("concurrent.futures", _WORKERS),
    "dbm": ("dbm", (*_SAVES, *_CUT_OFF, "flush", "cut_off_by_path", "note_reverted")),
    "decimal": ("decimal", _SAVES),
    "duckdb": ("duckdb", (*_SAVES, *_CUT_OFF)),
    "h5py": ("h5py", (*_CUT_OFF, "flush", "finish")),
    "joblib": ("joblib", _WORKERS),
    "logging": ("logging", _SAVES),
    "matplotlib": ("matplotlib", _SAVES),
    "multiprocessing": ("multiprocessing", _WORKERS),
    "numpy": ("numpy", _SAVES),
    "pandas": ("pandas", _SAVES),
    "polars": ("polars", _SAVES),
    "pyarrow": ("pyarrow.parquet", ("finish",)),
    "sklearn": ("sklearn", _SAVES),
    "sqlite": ("sqlite3", (*_SAVES, *_CUT_OFF)),
    "subprocess": ("subprocess", _WORKERS),
    "torch": ("torch", (*_SAVES, *_WORKERS)),
}


def hooks(hook: str) -> dict[str, Any]:
    """By library, the attribute `hook` of each one that is in use and defines it."""
    names = [
        n for n, (sign, offered) in LIBRARIES.items() if hook in offered and _is_imported(sign)
    ]
    return {name: found for name in names if (found := getattr(load(name), hook, None))}


def by_class(hook: str) -> dict[str, Any]:
    """The tables named `hook` of all the libraries in use, as one."""
    return {name: each for table in hooks(hook).values() for name, each in table.items()}


def load(name: str) -> Any:
    return getattr(__import__("", globals(), None, [name], 1), name)


def _is_imported(name: str) -> bool:
    """False for a module of the project that only shares a library's name."""
    module = sys.modules.get(name)
    if type(module) is not type(sys):
        return module is not None
    path = vars(module).get("__file__")
    return not (path and path.endswith(f"{name}.py") and imports.is_projects(path))
