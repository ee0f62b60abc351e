"""Putting layers together, and remembering where each value came from."""

from collections.abc import Iterable
from typing import Any

from recoil.config import network
from recoil.config.layers import Layer
from recoil.config.settings import Settings

DEFAULT_ORIGIN = "default"


def merge(
    layers: Iterable[Layer], additions: Iterable[Layer] = ()
) -> tuple[Settings, dict[str, str]]:
    """Combine layers into settings, and return them with the origin of each value.

    Later `layers` win: tables are merged, and other values replaced. `additions` only add to what
    is allowed.
    """
    values: dict[str, Any] = {}
    origins: dict[str, list[str]] = {}
    for layer in layers:
        for key, value in layer.values.items():
            if isinstance(value, dict):
                values[key] = {**values.get(key, {}), **value}
                origins.setdefault(key, []).append(layer.origin(key))
            else:
                values[key] = value
                origins[key] = [layer.origin(key)]
    for layer in additions:
        for key, value in layer.values.items():
            if key == "network":
                values[key] = network.widen(values.get(key, "off"), value)
            else:
                values[key] = tuple(dict.fromkeys((*values.get(key, ()), *value)))
            origins.setdefault(key, []).append(layer.origin(key))
    described = {
        key: " + ".join(origins.get(key, [DEFAULT_ORIGIN])) for key in Settings.model_fields
    }
    return Settings.model_construct(**values), described
