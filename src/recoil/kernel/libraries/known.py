"""The libraries that the kernel knows, and the hooks that their modules may define.

A library's module here is loaded only once the user's code has imported that library, and only
when a hook is first needed. Every hook is optional:

- `REDUCERS`: by class, how to pickle an object that the library pickles wrongly or not at all.
  A class is named by its top-level package and its own name.
- `prepare_pickling(cache)`: work for the live kernel, before the fork that pickles.
- `settings()`: the process-wide state that a save carries, by its name in a reply. Unpickling a
  value puts that state back.
"""

from __future__ import annotations

import sys
from typing import Any

from ..hooks import imports

# For each module of this package, the modules whose import shows that its library is in use.
_SIGNS = {
    "standard": ("sys",),
    "dbm": ("dbm",),
    "decimal": ("decimal",),
    "duckdb": ("duckdb",),
    "matplotlib": ("matplotlib",),
    "numpy": ("numpy",),
    "pandas": ("pandas",),
    "polars": ("polars",),
    "sklearn": ("sklearn",),
    "sqlite": ("sqlite3",),
    "torch": ("torch",),
}


def hooks(hook: str) -> dict[str, Any]:
    """By library, the attribute `hook` of each one that is in use and defines it."""
    names = [name for name, signs in _SIGNS.items() if any(map(_is_imported, signs))]
    package = __import__("", globals(), None, names, 1)
    modules = {name: getattr(package, name) for name in names}
    return {name: getattr(each, hook) for name, each in modules.items() if hasattr(each, hook)}


def _is_imported(name: str) -> bool:
    """False for a module of the project that only shares a library's name."""
    module = sys.modules.get(name)
    if type(module) is not type(sys):
        return module is not None
    path = vars(module).get("__file__")
    return not (path and path.endswith(f"{name}.py") and imports.is_projects(path))
