"""Closing the live kernel's handles on files that are about to be reverted under it."""

from __future__ import annotations

import _stat
import os
from typing import Any

from .. import writers
from ..protocol.server_connection import to_server
from . import cut_off, descriptors, open_files


def release(paths: list[str], replaced: list[str], namespace: dict[str, Any]) -> list[Any]:
    """Close the handles that new contents would spoil, and return the losses for the reply.

    The files in `replaced` will not be rewritten in place, so no writer of theirs can stay open.
    """
    wanted = {writers.database_of(path) for path in (*paths, *replaced)}
    files = []
    for fd in descriptors.listed(without=to_server.own_descriptors):
        status = os.fstat(fd)
        if _stat.S_ISREG(status.st_mode) and writers.database_of(open_files.path_of(fd)) in wanted:
            files.append(open_files.OpenFile(fd, status, in_copy=False))
    try:
        open_files.complete(files)
        open_files.release_in_live_kernel(files, set(replaced))
    finally:
        for file in files:
            file.close_anchor()
    for key, (reference, _) in list(writers.dumb_databases.items()):
        if (database := reference()) is not None:
            names = (database._datfile, database._dirfile)
            is_reverted = any(os.path.realpath(os.fsdecode(name)) in wanted for name in names)
            stamp = None if is_reverted else writers.dumb_stamp(database)
            writers.dumb_databases[key] = reference, stamp
    closed = [file for file in files if file.why_cut_off]
    for file in closed:
        if file.fd in (1, 2):
            os.dup2(to_server.output, file.fd)
    return cut_off.close_and_name(closed, namespace, is_fork=False)
