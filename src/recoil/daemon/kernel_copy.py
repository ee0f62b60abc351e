"""A kept runtime's own copy of the files that kernels load on first need.

An upgrade removes the installed ones, and a kernel could then no longer save its variables.
"""

import fcntl
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import recoil
from recoil.base.paths import Paths, private_folder

# A copy is locked a moment after it is made.
_SETTLED_SECONDS = 60


@contextmanager
def kernel_copy() -> Iterator[None]:
    """Enter it before `recoil.kernel` is imported. It is in the cache, which no code can write."""
    copies = private_folder(Paths.locate().cache / "kernels")
    for old in copies.iterdir():
        with suppress(OSError), open(old / "lock", "ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(lock.fileno()).st_mtime < time.time() - _SETTLED_SECONDS:
                shutil.rmtree(old)
    with tempfile.TemporaryDirectory(dir=copies) as copy, open(Path(copy, "lock"), "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for spec in map(find_spec, ("recoil.kernel", "cloudpickle")):
            assert spec and spec.origin
            package = Path(spec.origin).parent
            shutil.copytree(package, Path(copy, package.name))
        recoil.__path__.insert(0, copy)
        sys.path.insert(0, copy)
        yield
