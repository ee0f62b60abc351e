"""The library's entry point, and the choice of where sessions run: here, or on a Ray cluster."""

import os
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


def open_placed(configuration: Configuration) -> AbstractAsyncContextManager[Runtime]:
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
