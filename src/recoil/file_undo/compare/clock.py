"""The clock from which files get their times. It can be one tick behind the real one."""

import os
import tempfile
from functools import cache
from typing import IO


def file_time() -> int:
    """The earliest time that a change from now on can give a file, in nanoseconds.

    From Linux 6.13, changing a file whose times have just been read gives it the exact time, and
    brings the clock for all files forward to that. Before, the result can be a tick in the past.
    """
    marker = _marker().fileno()
    for _ in range(2):
        os.utime(marker)
        changed_at = os.fstat(marker).st_ctime_ns
    return changed_at


@cache
def _marker() -> IO[bytes]:
    return tempfile.TemporaryFile()
