"""This process's one connection to Ray, which all its runtimes share."""

import asyncio
import logging
import os
import socket
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from typing import Any

import anyio

from recoil.base import scratch
from recoil.cluster.ray_thread import RAY_THREAD
from recoil.config import Configuration
from recoil.config.network import parse_host
from recoil.core import RuntimeCore, open_configured
from recoil.errors import ErrorCode, RecoilError

LOCAL = "local"
# Small, since only the actors' setup passes through Ray's object store.
_OBJECT_STORE_BYTES = 256 << 20
# Ray itself keeps trying an address for minutes.
_REACH_SECONDS = 5
# Ray reads these when it is imported.
_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Else, under `uv run`, it uploads the project and starts actors from it.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # Else a late call starts a new Ray after the connection has closed.
    "RAY_ENABLE_AUTO_CONNECT": "0",
}
# Despite its name, the first keeps Ray to loopback on every system. Without the second, cells
# would run at a lower priority than all else on the machine.
_WHEN_LOCAL = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_worker_niceness": "0"}


@asynccontextmanager
async def open_on_cluster(configuration: Configuration) -> AsyncIterator[RuntimeCore]:
    settings = configuration.settings
    assert settings.ray
    if settings.session_gpus and not settings.gpu:
        raise RecoilError(
            ErrorCode.INVALID_ARGUMENT,
            "session_gpus reserves GPUs, and the sandbox would keep code from them.",
            "Add --gpu, or leave session_gpus out.",
        )
    user = object()
    try:
        await asyncio.wrap_future(RAY_THREAD.submit(_connection.join, user, settings.ray))
        from recoil.cluster.nodes import Nodes

        async with open_configured(configuration, placement=Nodes) as runtime:
            yield runtime
    finally:
        with anyio.CancelScope(shield=True):
            await asyncio.wrap_future(RAY_THREAD.submit(_connection.leave, user))


class _Connection:
    """Connects to Ray for the first runtime, and disconnects after the last.

    A connection that the program made itself, with `ray.init`, is used as it is and left open.
    """

    def __init__(self) -> None:
        self._address: str | None = None
        self._users: set[object] = set()
        self._undo = ExitStack()

    def join(self, user: object, address: str) -> None:
        if self._users and address != self._address:
            raise RecoilError(
                ErrorCode.INVALID_ARGUMENT,
                f"This process is connected to the Ray cluster {self._address}, and can have one.",
                f"Close its runtimes before opening one on {address}.",
            )
        self._users.add(user)
        self._address = address
        if not ("ray" in sys.modules and sys.modules["ray"].is_initialized()):
            with _stdout_as_stderr():
                self._connect(address)

    def leave(self, user: object) -> None:
        self._users.discard(user)
        if not self._users:
            self._undo.close()

    def _connect(self, address: str) -> None:
        options: dict[str, Any] = {}
        os.environ.update(_ALWAYS)
        if address == LOCAL:
            os.environ.update(_WHEN_LOCAL)
            options["object_store_memory"] = _OBJECT_STORE_BYTES
            options["_temp_dir"] = str(self._undo.enter_context(scratch.temporary_folder()))
        elif address != "auto":
            _check_reachable(address)
        import ray
        from ray.job_config import JobConfig

        # Otherwise news of the cluster goes to stdout, whatever `log_to_driver` says.
        ray._private.worker._worker_logs_enabled = False
        self._undo.callback(ray.shutdown, wait_for_processes=True)
        try:
            ray.init(
                address,
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                # Otherwise actors import from the current folder, where sandboxed code may write.
                job_config=JobConfig(_client_job=True),
                **options,
            )
        except Exception as error:
            raise RecoilError(
                ErrorCode.ENV_ERROR,
                f"Ray could not be used at {address!r}: {str(error).rstrip('. ')}.",
                "For a cluster, run Recoil on one of its nodes, with its Python, Ray and token.",
            ) from error


@contextmanager
def _stdout_as_stderr() -> Iterator[None]:
    """Redirect stdout, where Ray logs while it connects, and which its processes inherit."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)


def _check_reachable(address: str) -> None:
    try:
        host = parse_host(address)
        if host.port is None:
            raise ValueError("no port")
        socket.create_connection((host.name.strip("[]"), host.port), _REACH_SECONDS).close()
    except ValueError:
        raise RecoilError(
            ErrorCode.INVALID_ARGUMENT,
            f"ray cannot be {address[:80]!r}.",
            "Set it to the head node's HOST:PORT, to auto, or to local. "
            "Ray Client addresses (ray://) do not work: run Recoil on a node of the cluster.",
        ) from None
    except OSError as error:
        raise RecoilError(
            ErrorCode.ENV_ERROR,
            f"No Ray cluster answers at {address}: {error.strerror or error}.",
            "Check the address with `ray status`, or try Recoil out with --ray local.",
        ) from None


_connection = _Connection()
