"""Changing this process's root, which is how a fork gets its own files at the same paths."""

from __future__ import annotations

import os


def enter(root: int) -> None:
    """Move all threads to the folder `root`, a descriptor, and close it.

    The working folder becomes the one of the same name there, or else its nearest parent.
    """
    try:
        folder = os.getcwd()
    except OSError:  # It has been deleted.
        folder = "/"
    try:
        os.fchdir(root)
        os.chroot(".")
    finally:
        os.close(root)
    while folder.startswith("/") and folder != "/":
        try:
            os.chdir(folder)
            return
        except OSError:
            folder = os.path.dirname(folder)
