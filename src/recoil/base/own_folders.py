"""Recoil's folders, for the commands that must start in a few milliseconds."""

import os
import sys

_XDG = {"config": ("XDG_CONFIG_HOME", "~/.config"), "data": ("XDG_DATA_HOME", "~/.local/share")}


def own_folder(kind: str) -> str:
    """Recoil's `config` or `data` folder, found without the slow imports of `Paths.locate()`."""
    if home := os.environ.get("RECOIL_HOME"):
        return os.path.join(os.path.realpath(os.path.expanduser(home)), kind)
    variable, usual = _XDG[kind]
    if sys.platform == "linux" and os.path.isabs(base := os.environ.get(variable, "/")):
        base = base if variable in os.environ else os.path.expanduser(usual)
        return os.path.realpath(os.path.join(base, "recoil"))
    if sys.platform == "darwin" and variable not in os.environ:
        return os.path.realpath(os.path.expanduser("~/Library/Application Support/recoil"))
    from recoil.base.paths import Paths

    return str(getattr(Paths.locate(), kind))
