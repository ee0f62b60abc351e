"""Recoil: the Python runtime for AI agents."""

# `recoil hook` loads this module, and has no time for `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from recoil.base.tool_calls import StopCell
    from recoil.blocking import connect
    from recoil.errors import ErrorCode, RecoilError
    from recoil.model.results import (
        CellError,
        Entry,
        FileOutcome,
        Image,
        LeftPath,
        Result,
        SessionInfo,
        Status,
        Variable,
        Variables,
    )
    from recoil.model.values import Opaque
    from recoil.runtime import Runtime, open_runtime
    from recoil.sessions.interface import Session

__version__ = "0.2.0"
__all__ = [
    "CellError",
    "Entry",
    "ErrorCode",
    "FileOutcome",
    "Image",
    "LeftPath",
    "Opaque",
    "RecoilError",
    "Result",
    "Runtime",
    "Session",
    "SessionInfo",
    "Status",
    "StopCell",
    "Variable",
    "Variables",
    "connect",
    "open_runtime",
]

# Loaded on first use, so that each command imports only what it needs.
_MODULES = (
    "errors",
    "base.tool_calls",
    "model.results",
    "model.values",
    "sessions.interface",
    "runtime",
    "blocking",
)

if not TYPE_CHECKING:

    def __getattr__(name):
        from importlib import import_module

        for module in _MODULES if name in __all__ else ():
            if value := getattr(import_module(f"recoil.{module}"), name, None):
                return value
        raise AttributeError(f"module 'recoil' has no attribute {name!r}")
