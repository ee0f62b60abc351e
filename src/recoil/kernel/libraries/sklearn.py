"""scikit-learn: its configuration, which decides what transformers return."""

from __future__ import annotations

import sys
from typing import Any

from ..transfer.pickling import DeferredCall


def settings() -> dict[str, Any]:
    sklearn = sys.modules["sklearn"]
    defaults = sklearn._config._global_config
    changed = {name: v for name, v in sklearn.get_config().items() if v != defaults[name]}
    return {"scikit-learn's configuration": DeferredCall(_configure, changed)} if changed else {}


def _configure(changed: dict[str, Any]) -> None:
    __import__("sklearn").set_config(**changed)
