"""Closing the live kernel's handles on files that are about to be reverted under it."""

from __future__ import annotations

import _stat
import os
from typing import Any

from ..database_files import database_of
from ..libraries import known
from ..protocol.server_connection import to_server
from . import cut_off, descriptors, open_files


def release(paths: list[str], replaced: list[str], namespace: dict[str, Any]) -> list[Any]:
    """Close the handles that new contents would spoil, and return the losses for the reply.

    The files in `replaced` will not be rewritten in place, so no writer of theirs can stay open.
    """
    wanted = {database_of(path) for path in (*paths, *replaced)}
    files = []
    for fd in descriptors.listed(without=to_server.own_descriptors):
        status = os.fstat(fd)
        if _stat.S_ISREG(status.st_mode) and database_of(open_files.path_of(fd)) in wanted:
            files.append(open_files.OpenFile(fd, status, in_copy=False))
    try:
        open_files.complete(files)
        open_files.release_in_live_kernel(files, set(replaced))
    finally:
        for file in files:
            file.close_anchor()
    for note in known.hooks("note_reverted").values():
        note(wanted)
    closed = [file for file in files if file.why_cut_off]
    for file in closed:
        if file.fd in (1, 2):
            os.dup2(to_server.output, file.fd)
    return cut_off.close_and_name(closed, namespace, is_fork=False)
