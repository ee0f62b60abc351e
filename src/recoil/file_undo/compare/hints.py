"""Guessing from a cell's code whether it has a C library write to files.

Such a write announces itself in no way. A cell that looks like one waits for a comparison before
and after it runs, and any other cell does not.
"""

import re

_WRITING_CALLS = re.compile(
    r"(?:write|save|dump|export|sink_|store|flush|commit|connect|execute|sql\b|query\b|copy|move"
    r"|delete|unlink|rmdir|mkdir|rename|truncate|fopen|creat|system|persist|checkpoint|close"
    r"|to_(?:parquet|feather|hdf|netcdf|zarr|orc|file|disk|delta)"
    r"|(?-i:\bPool\b|\bProcess\b)|apply_async"
    r"|wait|communicate|submit|result\b|Parallel|\.i?map|\.starmap)\w{0,40}\s{0,9}\(",
    re.IGNORECASE,
)
_DEFINITION = re.compile(r"^[ \t]*(?:async\s+)?(?:def|class)\s+(\w+)", re.MULTILINE)
_CALL = re.compile(r"\b(\w+)\s*\(")


class Hints:
    """Reads a session's cells in turn. A function that a writing cell defines counts as writing."""

    def __init__(self) -> None:
        self._writers: set[str] = set()

    def may_write(self, code: str) -> bool:
        if _WRITING_CALLS.search(code) or not self._writers.isdisjoint(_CALL.findall(code)):
            self._writers.update(_DEFINITION.findall(code))
            return True
        return False
