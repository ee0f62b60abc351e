"""The `dbm` databases, and so `shelve`."""

from __future__ import annotations

import pickle
from typing import Any


def _refuse_index(pickler: Any, database: Any) -> Any:
    """dbm.dumb's index would be written over that of the file."""
    raise pickle.PicklingError("it is, or holds, an open file")


REDUCERS = {"dbm._Database": _refuse_index}
