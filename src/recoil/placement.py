"""The library's entry point, and the choice of where sessions run: here, or on a Ray cluster."""

import os
import sys
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from importlib.util import find_spec

from recoil.base.paths import Paths
from recoil.config import Configuration
from recoil.errors import ErrorCode, RecoilError
from recoil.runtime import Runtime, open_configured


@asynccontextmanager
async def open_runtime(
    project: str | os.PathLike[str] | None = None,
    *,
    home: str | os.PathLike[str] | None = None,
    **settings: object,
) -> AsyncIterator[Runtime]:
    """Open a runtime; leaving the block ends all its processes.

    `settings` are the flags of `recoil serve`, as in `network="on"`. `home` is as `RECOIL_HOME`.
    """
    given = {
        key: value for key, value in {"project": project, **settings}.items() if value is not None
    }
    async with open_placed(Configuration(Paths.locate(home), given)) as runtime:
        yield runtime


def check_platform() -> None:
    """Before Python 3.12, Windows has no pipes that do not block."""
    if sys.platform == "win32" and sys.version_info < (3, 12):
        raise RecoilError(
            ErrorCode.ENV_ERROR,
            "On Windows, Recoil itself needs Python 3.12 or later; your code may use an older one.",
            "Install Recoil again with a newer Python.",
        )


def open_placed(configuration: Configuration) -> AbstractAsyncContextManager[Runtime]:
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
