"""The common part of `IPython.display`, for cells that import it where IPython is not installed."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from typing import Any

from . import libraries

_MIME_TYPES = {
    "HTML": "text/html",
    "Image": "image/png",
    "JSON": "application/json",
    "Latex": "text/latex",
    "Markdown": "text/markdown",
    "Math": "text/latex",
    "Pretty": "text/plain",
    "SVG": "image/svg+xml",
}


class _DisplayObject:
    """The base of the stand-ins for `HTML`, `Markdown`, `Image` and the like."""

    def __init__(self, data: Any = None, url: Any = None, filename: Any = None, **_: Any) -> None:
        if type(self).__name__ in ("Image", "SVG") and not isinstance(data, bytes):
            is_content = isinstance(data, str) and ("://" in data or "<" in data)
            filename = filename or (None if is_content else data)
        if filename:
            with open(filename, "rb") as file:
                data = file.read()
        self.data = url or data

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        kind = type(self).__name__
        if kind == "Image" and isinstance(self.data, str):
            return {"text/plain": f"<Image at {self.data}>"}
        return {_MIME_TYPES[kind]: f"${self.data}$" if kind == "Math" else self.data}


def stand_in() -> None:
    if "IPython" in sys.modules or find_spec("IPython"):
        return
    module: Any = type(sys)("IPython.display", __doc__)
    libraries.adapt_ipython(module)
    for name in _MIME_TYPES:
        setattr(module, name, type(name, (_DisplayObject,), {"__module__": module.__name__}))
    package: Any = type(sys)("IPython")
    # Libraries ask a loaded IPython for these.
    vars(package).update(__path__=[], __version__="0", version_info=(0, 0, 0, ""))
    vars(package).update(display=module, get_ipython=lambda: None)
    for each in (package, module):
        each.__spec__ = ModuleSpec(each.__name__, None)
    sys.modules.update({"IPython": package, "IPython.display": module})
    sys.modules["IPython.core.display"] = module
