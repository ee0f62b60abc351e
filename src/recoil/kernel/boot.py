"""Entry point: `python -u boot.py ROLE DESCRIPTOR...`.

Loads this package so that nothing the user's code does to builtins, standard modules or
`sys.path` can break it: its modules get their own builtins and copies of the modules loaded at
start, and are absent from `sys.modules`.
"""

from __future__ import annotations

import builtins
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_Module = type(sys)
_SourceFileLoader: Any = sys.modules["_frozen_importlib_external"].SourceFileLoader
_FOLDER = os.path.dirname(os.path.abspath(__file__)) + os.sep
_SEPARATOR = os.sep
_PACKAGES = {"", *(entry for entry in os.listdir(_FOLDER) if "." not in entry)}
_BUILTINS = dict(vars(builtins))
# The functions below need unbreakable builtins too.
globals()["__builtins__"] = dict(_BUILTINS)
_own: dict[str, Any] = {}
_copies: dict[str, Any] = {"sys": sys, "builtins": builtins}


def _path(name: str) -> str:
    return _FOLDER + name.replace(".", _SEPARATOR)


def _load(name: str) -> Any:
    if name not in _own:
        module = _Module("recoil.kernel." + name)
        vars(module).update(__builtins__=_BUILTINS, __file__=_path(name) + ".py")
        loader = _SourceFileLoader(module.__name__, module.__file__)
        exec(_guarded(loader.get_code, module.__name__), vars(module))
        _own[name] = module
    return _own[name]


def _guarded(function: Any, *arguments: Any) -> Any:
    if "hooks.imports" not in _own:
        return function(*arguments)
    with _own["hooks.imports"].standard_library:
        return function(*arguments)


def _import(name: str, scope: Any = None, _: Any = None, names: Any = (), level: int = 0) -> Any:
    if not level:
        return _copies.get(name) or _guarded(__import__, name, None, None, names)
    parts = [*scope["__name__"].split(".")[2:-level], *filter(None, [name])]
    if ".".join(parts) not in _PACKAGES:
        return _load(".".join(parts))
    package = _Module("recoil.kernel")
    vars(package).update({each: _load(".".join([*parts, each])) for each in names})
    return package


def _copy_standard_modules() -> None:
    before = set(sys.modules)
    names = "__future__ _ast _io _json _signal _socket _thread _weakref atexit fcntl gc os select"
    for name in (*names.split(), "_stat", "io", "time"):
        try:
            original = __import__(name)
        except ImportError:  # Windows has no fcntl.
            original = _Module(name)
        _copies[name] = _Module(name)
        vars(_copies[name]).update(vars(original))
    # A project may have a module of its own by one of these names.
    for name in {"fcntl", "select"} - before:
        sys.modules.pop(name, None)


def _stand_in_for_typing() -> None:
    """Annotations are never evaluated, and the modules that they take names from load slowly."""
    hints = _copies["typing"] = _copies["collections.abc"] = _Module("typing")
    vars(hints).update(TYPE_CHECKING=False, __getattr__=lambda name: list)


def main() -> None:
    if sys.path and os.path.realpath(sys.path[0]) == os.path.realpath(_FOLDER):
        del sys.path[0]
    _copy_standard_modules()
    _stand_in_for_typing()
    _BUILTINS["__import__"] = _import
    _load("hooks.imports")
    _load("hooks.bytecode").use_private_cache()
    _load("runner").main(sys.argv[1], [int(number) for number in sys.argv[2:]])


if __name__ == "__main__":
    main()
