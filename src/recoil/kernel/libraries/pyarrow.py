"""pyarrow: a Parquet file has no footer, and cannot be read, until its writer is closed."""

from __future__ import annotations

import os
from typing import Any

from .. import writers
from ..checkpoint import objects

_WRITER = "pyarrow.parquet.ParquetWriter"


def finish(fds: set[int]) -> set[int]:
    instances = objects.by_class([_WRITER])[_WRITER]
    found = [(each, fd) for each in instances for fd in fds if _writes_to(each, fd)]
    writers.call_quietly([each for each, _ in found], "close")
    return {fd for _, fd in found}


def _writes_to(parquet: Any, fd: int) -> bool:
    try:
        is_path = isinstance(parquet.where, (str, os.PathLike))
        target = os.stat(parquet.where if is_path else parquet.where.fileno())
        return bool(parquet.is_open and os.path.samestat(target, os.fstat(fd)))
    except (AttributeError, OSError, TypeError, ValueError):  # It is not a file of this machine.
        return False
