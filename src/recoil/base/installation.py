"""How another program can start this installation of Recoil."""

import os
import shutil
import sys
import sysconfig


def program() -> list[str]:
    """The words that start `recoil`, by absolute path, since a client's PATH is not the shell's."""
    if script := shutil.which("recoil", path=sysconfig.get_path("scripts")):
        return [os.path.abspath(script)]
    # Without -P, a folder named recoil in the project would run, outside the sandbox.
    return [sys.executable, "-P", "-m", "recoil"]
