"""pandas: its options, and frames that share memory or have added attributes."""

from __future__ import annotations

import pickle
import sys
from typing import Any

from ..transfer.pickling import DeferredCall
from ..transfer.reducing import reduce_with_attributes

# The kernel sets this in every session.
_KERNELS = {"display.max_columns": 20}


def settings() -> dict[str, Any]:
    """One entry for each changed option, so that one which fails costs only itself."""
    config, state = sys.modules["pandas._config.config"], {}
    for name, option in config._registered_options.items():
        group, key = config._get_root(name)  # `get_option` would warn of deprecated options.
        if group[key] != _KERNELS.get(name, option.defval):
            state[f"pandas' option {name}"] = DeferredCall(_set_option, name, group[key])
    return state


def _set_option(name: str, value: Any) -> None:
    import warnings

    pandas = __import__("pandas")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The session that set it has been warned.
        pandas.set_option(name, value)


def _reduce_blocks(pickler: Any, manager: Any) -> Any:
    """Frames share memory until one is written to, and once loaded would not know that they do."""
    references = [block.refs for block in manager.blocks if getattr(block, "refs", None)]
    if not any(each.has_reference() for each in references):
        return NotImplemented
    return manager.copy(deep=True).__reduce_ex__(pickle.HIGHEST_PROTOCOL)


REDUCERS = {"pandas.BaseBlockManager": _reduce_blocks, "pandas.NDFrame": reduce_with_attributes}
