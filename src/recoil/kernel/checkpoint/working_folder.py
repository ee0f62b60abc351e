"""Following the working folder by its path, once the folder has been deleted and made anew.

A process stays in a deleted folder, where it finds no file and can make none.
"""

from __future__ import annotations

import os

from ..system import LINUX

_DELETED = " (deleted)"
_last_path = ""


def follow() -> None:
    """If the working folder was deleted, go to the folder that now has its path, if one has."""
    global _last_path
    try:
        try:
            _last_path = os.getcwd()
        except FileNotFoundError:
            if LINUX:
                _last_path = os.readlink("/proc/self/cwd").removesuffix(_DELETED)
            os.chdir(_last_path)
    except OSError:
        pass
