"""Toolsets, one module each. A module offers `build(runtime)`, and may offer `defaults()`."""

from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from recoil.runtime import Runtime
    from recoil.server.tool import Toolset


def defaults(names: Sequence[str]) -> dict[str, object]:
    """The settings that these toolsets have in place of Recoil's defaults."""
    merged: dict[str, object] = {}
    for module in map(_module, names):
        merged.update(getattr(module, "defaults", dict)())
    return merged


def build(runtime: "Runtime") -> list["Toolset"]:
    return [_module(name).build(runtime) for name in runtime.settings.toolset]


def _module(name: str) -> ModuleType:
    return import_module(f"{__name__}.{name.replace('-', '_')}")
