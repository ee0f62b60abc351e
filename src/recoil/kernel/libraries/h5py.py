"""h5py: an HDF5 file is readable only once it is flushed, and complete once it is closed."""

from __future__ import annotations

import os
import sys
from collections.abc import Container
from typing import Any

from .. import writers
from ..checkpoint.closing import Closed
from ..checkpoint.objects import Instances
from ..checkpoint.open_files import OpenFile

CUT_OFF_CLASSES = ("h5py.HLObject",)


def flush(fds: Container[int]) -> list[tuple[Any, str]]:
    return [(file, "flush") for file in _files_on(fds)]


def finish(fds: set[int]) -> set[int]:
    open_before = {fd for fd in fds if _files_on({fd})}
    writers.call_quietly(_files_on(fds), "close")
    return {fd for fd in open_before if not _files_on({fd})}


def cut_off(instances: Instances, files: list[OpenFile]) -> Closed:
    """HDF5 does not survive a close that fails, so the close writes to a scratch file."""
    for file in files:
        for opened in _files_on({file.fd}):
            import tempfile

            parts = instances["h5py.HLObject"]
            held = [each for each in parts if each.id.valid and each.id.fileno == opened.id.fileno]
            with tempfile.TemporaryFile() as scratch:
                os.dup2(scratch.fileno(), file.fd, inheritable=False)
            writers.call_quietly([opened], "close")
            yield from ((each, file.name) for each in held)


def _files_on(fds: Container[int]) -> list[Any]:
    h5py: Any = sys.modules.get("h5py")
    found = []
    for each in h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE) if hasattr(h5py, "File") else ():
        try:
            if each.get_vfd_handle() in fds:
                found.append(h5py.File(each))
        except Exception:  # Its driver has no descriptor.
            continue
    return found
