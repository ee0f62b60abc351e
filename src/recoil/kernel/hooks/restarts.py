"""Repeating a file call that a signal cut short while it waited for the server.

Python repeats `open`, but not calls that no signal interrupts outside a sandbox. SA_RESTART would
cover those too, but would keep handlers from running during a blocking read.
"""

from __future__ import annotations

import sys
from typing import Any

from . import imports

_CALLS = "chmod fchmod link mkdir remove rename replace rmdir symlink truncate unlink"


class _Repeating:
    """Not a function, which as a class's attribute would become a method."""

    def __init__(self, call: Any) -> None:
        self.__wrapped__, self.__name__, self.__doc__ = call, call.__name__, call.__doc__
        self.__module__ = "os"

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        while True:
            try:
                return self.__wrapped__(*arguments, **options)
            except InterruptedError:
                pass

    def __reduce__(self) -> str:
        return str(self.__name__)


def adapt(module: Any) -> None:
    """`os` stays as it is until the code handles a signal that does not mean "stop"."""
    install = module.signal

    def signal(signalnum: Any, handler: Any) -> Any:
        if callable(handler) and signalnum not in (module.SIGINT, module.SIGTERM):
            _repeat_calls(sys.modules["os"])
        return install(signalnum, handler)

    imports.replace(module, signal)


def _repeat_calls(os: Any) -> None:
    for name in _CALLS.split():
        if isinstance(call := getattr(os, name, None), type(len)):
            setattr(os, name, repeating := _Repeating(call))
            for calls in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
                if call in calls:
                    calls.add(repeating)
