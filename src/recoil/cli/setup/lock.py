"""One wizard at a time. The system frees the lock of one that died."""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import filelock

from recoil.base import atomic
from recoil.base.paths import private_folder
from recoil.errors import ErrorCode, RecoilError

FORMAT_VERSION = 1
# Time for a wizard that has only just taken the lock to write down who it is.
PATIENCE_SECONDS = 0.5


@contextmanager
def sole_wizard(folder: Path) -> Iterator[None]:
    lock = filelock.FileLock(private_folder(folder) / "setup.lock")
    holder = folder / "holder.json"
    try:
        lock.acquire(timeout=PATIENCE_SECONDS)
    except filelock.Timeout:
        raise RecoilError(
            ErrorCode.LIMIT_ERROR,
            f"Another recoil setup holds the lock: {_describe(holder)}.",
            "Finish or end that one, then run this again.",
        ) from None
    try:
        since = datetime.now().astimezone().isoformat(" ", "seconds")
        who = {"pid": os.getpid(), "host": socket.gethostname(), "since": since}
        atomic.write_text(holder, json.dumps({"version": FORMAT_VERSION, **who}))
        yield
    finally:
        holder.unlink(missing_ok=True)
        lock.release()


def _describe(holder: Path) -> str:
    try:
        return "pid {pid} on host {host}, since {since}".format_map(json.loads(holder.read_bytes()))
    except (OSError, ValueError, KeyError):
        return "it has not yet said who it is"
