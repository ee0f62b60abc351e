"""`cpu` is the module for this machine's processor. Import it only on Linux x86-64 or ARM64."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING or os.uname().machine == "x86_64":
    from . import x86_64 as cpu
else:
    from . import aarch64 as cpu

__all__ = ["cpu"]
