"""The choice of where sessions run: on this machine, or on a Ray cluster."""

import sys
from contextlib import AbstractAsyncContextManager
from importlib.util import find_spec

from recoil.config import Configuration
from recoil.core import RuntimeCore, open_configured
from recoil.errors import ErrorCode, RecoilError


def check_platform() -> None:
    """Before Python 3.12, Windows has no pipes that do not block."""
    if sys.platform == "win32" and sys.version_info < (3, 12):
        raise RecoilError(
            ErrorCode.ENV_ERROR,
            "On Windows, Recoil itself needs Python 3.12 or later; your code may use an older one.",
            "Install Recoil again with a newer Python.",
        )


def open_placed(configuration: Configuration) -> AbstractAsyncContextManager[RuntimeCore]:
    check_platform()
    if configuration.settings.ray is None:
        return open_configured(configuration)
    if find_spec("ray") is None:
        raise RecoilError(
            ErrorCode.ENV_ERROR,
            f"{configuration.origins['ray']} asks for a Ray cluster, and Ray is not installed.",
            "Install Recoil with its ray extra; in a clone: pip install '.[ray]'.",
        )
    from recoil.cluster.connection import open_on_cluster

    return open_on_cluster(configuration)
