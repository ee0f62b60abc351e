"""Moving variables between kernels as pickles. Only kernels pickle and unpickle."""

import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from recoil.base import atomic
from recoil.model.notices import Kind, Notice
from recoil.processes.channel import Message
from recoil.processes.interpreter import CLOUDPICKLE
from recoil.sessions.memory.checkpoints import State
from recoil.sessions.memory.kernel import Kernel
from recoil.sessions.services import Services

# Unpickling runs the user's code, which may never return.
TRANSFER_SECONDS = 300

# A variable's name and the reason, or words for what is no variable, such as a thread.
Loss = list[str] | str


class Transferred(NamedTuple):
    """The variables that a dump or a load carried, and those that it could not."""

    names: list[str]
    lost: list[Loss]
    # The environment variables that a load has set.
    variables: dict[str, str]


@contextmanager
def transfer_file(services: Services) -> Iterator[Path]:
    """A path for the pickles, as kernels name it. `on_server` gives the server's name for it."""
    path = services.access.temporary / f".variables-{secrets.token_hex(8)}"
    try:
        yield path
    finally:
        with suppress(OSError):
            on_server(services, path).unlink()


def on_server(services: Services, path: Path) -> Path:
    return services.access.temporary_for_server / path.name


async def dump(kernel: Kernel, path: Path, label: str | None = None) -> Transferred:
    """Have the kernel pickle its variables to `path`.

    With `label`, tracebacks will call cell 3 "cell 3 of LABEL".
    """
    return await _transfer(kernel, {"op": "dump", "label": label}, path, None)


async def load(kernel: Kernel, path: Path, leads_to: State) -> Transferred:
    return await _transfer(kernel, {"op": "load"}, path, leads_to)


async def _transfer(
    kernel: Kernel, request: Message, path: Path, state: State | None
) -> Transferred:
    request = {**request, "path": str(path), "cloudpickle": str(CLOUDPICKLE)}
    reply = await kernel.request_within(TRANSFER_SECONDS, request, state)
    if number := int(reply.get("errno", 0)):
        with atomic.naming_full_disk(path.parent):
            raise OSError(number, os.strerror(number))
    return Transferred(
        [str(name) for name in reply["names"]],
        [[name, str(reason)] for name, reason in reply["lost"].items()],
        {str(k): v for k, v in reply.get("variables", {}).items() if isinstance(v, str)},
    )


def name_losses(kind: Kind[...], lost: Sequence[Loss]) -> list[Notice]:
    """A notice of what was lost, if anything was."""
    return [kind(lost=list(lost))] if lost else []
