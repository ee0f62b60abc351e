"""Toolsets, one module or package each.

Each offers `build(runtime)`, which a server calls once per owner. It may also offer
`defaults(configuration)`: the settings that it has in place of Recoil's defaults.
"""

from collections.abc import Mapping
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from recoil.base.paths import Paths
from recoil.config import Configuration

if TYPE_CHECKING:
    from recoil.core import RuntimeCore
    from recoil.server.tool import Toolset

# The servers that these replace gave code the network.
_ONLINE = {"mcp-code-executor", "python-executor", "py3repl"}


def configure(paths: Paths, given: Mapping[str, object]) -> Configuration:
    """Load the settings, with the defaults of the toolsets that they name."""
    plain = Configuration(paths, given)
    defaults = _defaults(plain)
    return Configuration(paths, given, defaults) if defaults else plain


def build(runtime: "RuntimeCore") -> list["Toolset"]:
    return [_module(name).build(runtime) for name in runtime.settings.toolset]


def _defaults(plain: Configuration) -> dict[str, Any]:
    """Merge the toolsets' defaults, since the toolsets share one sandbox.

    Lists of folders are joined and the lower limit wins. The network is on only if all want it on.
    """
    names = plain.settings.toolset
    merged: dict[str, Any] = {"network": "on"} if _ONLINE.issuperset(names) else {}
    if "py3repl" in names:  # Its sessions always get the .env of their folder.
        merged["dotenv"] = "no-tests"
    for module in map(_module, names):
        values = module.defaults(plain) if hasattr(module, "defaults") else {}
        for key, value in values.items():
            if isinstance(value, list):
                merged[key] = [*merged.get(key, ()), *value]
            elif value is not None:
                merged[key] = min(value, merged.get(key, value))
    return merged


def _module(name: str) -> ModuleType:
    if name == "recoil":
        return import_module("recoil.server.tools.toolset")
    return import_module(f"recoil.compat.{name.replace('-', '_')}")
