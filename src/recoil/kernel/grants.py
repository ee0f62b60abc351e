"""Following a change of the settings in a kernel that goes on running."""

from __future__ import annotations

import os
import sys

from . import roots
from .hooks.imports import START_VARIABLES
from .protocol.wire import Message

# Libraries that read these variables once, when they are imported.
_READ_ON_IMPORT = {"HF_HUB_CACHE": "huggingface_hub", "HF_HUB_OFFLINE": "huggingface_hub"}


def follow(request: Message) -> Message:
    """Apply the new environment variables, and a fork's new root if one is attached.

    `variables` has an old and a new value for each name, with None for a variable that is not set.
    """
    if request.get("fds"):
        roots.enter(request["fds"][0])
    variables = request["variables"]
    if any(_READ_ON_IMPORT.get(name) in sys.modules for name in variables):
        return {"followed": False}
    for name, (old, new) in variables.items():
        if os.environ.get(name) == old:  # Otherwise the user's code has set it.
            _set_variable(name, new)
    for name, value in request["proxy_variables"].items():
        _set_variable(name, value)
    if request["proxy_variables"]:
        _show_proxy_to_urllib()
    # Python remembers the folders on its path that it could not see.
    for folder in [name for name, finder in sys.path_importer_cache.items() if finder is None]:
        del sys.path_importer_cache[folder]
    return {"followed": True}


def _set_variable(name: str, value: str | None) -> None:
    """As one that the kernel started with, so that no save takes it for the code's own."""
    for variables in (os.environ, START_VARIABLES):
        if value is None:
            variables.pop(name, None)
        else:
            variables[name] = value


def _show_proxy_to_urllib() -> None:
    """`urlopen` looks for proxies only the first time, which was the call that was blocked."""
    urllib = sys.modules.get("urllib.request")
    opener = getattr(urllib, "_opener", None)
    if urllib and opener and not any(type(h) is urllib.ProxyHandler for h in opener.handlers):
        opener.add_handler(urllib.ProxyHandler())
