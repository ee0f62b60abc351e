"""Moving the library's values into a kernel and out of it, through a file."""

import asyncio
import keyword
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from recoil.base.safe_files import open_parent
from recoil.errors import ErrorCode, RecoilError
from recoil.sessions.memory.checkpoints import State
from recoil.sessions.memory.kernel import Kernel
from recoil.sessions.services import Services
from recoil.sessions.variables.transfers import TRANSFER_SECONDS, transfer_file


def check_identifiers(names: Iterable[str]) -> None:
    for name in names:
        if not (isinstance(name, str) and name.isidentifier()) or keyword.iskeyword(name):
            cause = f"{name!r} is not a name that a cell can use."
            raise RecoilError(ErrorCode.INVALID_ARGUMENT, cause, "Give a Python identifier.")


async def send(services: Services, kernel: Kernel, given: Mapping[str, Any], state: State) -> None:
    """Set the `given` variables, all or none. On success the kernel is in `state`."""
    check_identifiers(given)
    with transfer_file(services) as path:
        try:
            await asyncio.to_thread(_write, path, services.access.root, dict(given))
            await _transfer(kernel, None, path, state)
        except (ValueError, OSError) as error:
            raise _refusal(f"set {', '.join(given)}", error) from None


async def fetch(services: Services, kernel: Kernel, name: str) -> bytes:
    with transfer_file(services) as path:
        try:
            await _transfer(kernel, name, path, None)
            return await asyncio.to_thread(_read, path, services.access.root)
        except (ValueError, OSError) as error:
            raise _refusal(f"get {name}", error) from None


async def _transfer(kernel: Kernel, name: str | None, path: Path, state: State | None) -> None:
    before, request = kernel.state, {"op": "host_values", "name": name, "path": str(path)}
    reply = await kernel.request_within(TRANSFER_SECONDS, request, state)
    if "refusal" in reply:
        kernel.state = before
        raise ValueError(str(reply["refusal"])[:500])


def _write(path: Path, root: int | None, value: Any) -> None:
    from recoil.kernel.protocol import values

    chunks = values.dump(value)
    with open_parent(path, root=root) as parent:
        descriptor = parent.open(os.O_WRONLY | os.O_CREAT | os.O_EXCL)
    with open(descriptor, "wb") as file:
        file.writelines(chunks)


def _read(path: Path, root: int | None) -> bytes:
    import psutil

    with open_parent(path, root=root) as parent, open(parent.open(os.O_RDONLY), "rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size > psutil.virtual_memory().available // 2:  # The bytes, and then the value.
            raise ValueError(f"this program has no room for its {size:,} bytes")
        return file.read(size)


def _refusal(action: str, error: Exception) -> RecoilError:
    next_step = "Plain data, bytes, NumPy arrays and pandas or polars frames can cross."
    return RecoilError(ErrorCode.INVALID_ARGUMENT, f"Cannot {action}: {error}.", next_step)
