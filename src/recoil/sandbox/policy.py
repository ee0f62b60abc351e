"""What confined code may reach, whatever the mechanism."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from recoil.sandbox.network.loopback import Loopback
from recoil.sandbox.running import RunningSandbox
from recoil.sandbox.watcher import Watcher


@dataclass(frozen=True)
class Policy:
    """The files, sockets, hosts and devices that confined code may use.

    System folders are always readable; `hidden` wins over a wider `read` or `write`.

    A path that leads through a symlink in a writable folder grants nothing, since confined code
    could have planted the link. `network` is `off`, `on` or a comma-separated list of hosts.
    """

    read: tuple[Path, ...] = ()
    write: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()
    sockets: tuple[Path, ...] = ()
    network: str = "off"
    gpu: bool = False
    # Places such as /tmp, each with a folder to show there where the mechanism can.
    private: tuple[tuple[Path, Path], ...] = ()
    watcher: Watcher | None = None
    # Processes that share one reach each other's servers.
    loopback: Loopback | None = field(default=None, compare=False)


@dataclass(frozen=True)
class CommandLine:
    """A command to start, with its variables, working folder and descriptors.

    `argv` starts with the path of a program: none is looked up.
    """

    argv: tuple[str, ...]
    variables: Mapping[str, str]
    cwd: Path
    pass_fds: tuple[int, ...] = ()
    # For a confined command, the sandbox that it starts.
    running: RunningSandbox = field(default_factory=RunningSandbox)


class Sandbox(Protocol):
    """A mechanism that runs commands under a policy."""

    @property
    def name(self) -> str:
        """The mode, as `--sandbox` spells it."""

    @property
    def description(self) -> str:
        """The mechanisms in force, and why no stronger one is."""

    def confine(
        self, command: CommandLine, policy: Policy
    ) -> AbstractAsyncContextManager[CommandLine]:
        """A command that runs `command` under `policy`. Leave the context once it has ended.

        The command's descriptors reach it under the same numbers. Its variables take effect only
        after confinement, since the project can set them. A policy that the mechanism cannot
        enforce is refused with ENV_ERROR.
        """
