"""A sandbox that has started, as forks and later grants need to know it."""

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple


class Mount(NamedTuple):
    """What a sandbox shows at one place. Without a `source`, that is an empty folder."""

    source: Path | None
    writable: bool = False


class Grants(NamedTuple):
    """The parts of a policy that may grow while a sandbox runs."""

    read: frozenset[Path] = frozenset()
    write: frozenset[Path] = frozenset()
    network: str = "off"


@dataclass(eq=False)
class RunningSandbox:
    """One confined process tree. Only bubblewrap gives it mounts and a namespace."""

    grants: Grants = field(default_factory=Grants)
    # By place, parents first. Replaced whole when the sandbox gains a mount.
    mounts: dict[Path, Mount] = field(default_factory=dict)
    # The symlinks that it was given, with their targets.
    links: dict[Path, str] = field(default_factory=dict)
    # Descriptors of its mount namespace and of its root folder, while it runs.
    namespace: int | None = None
    root: int | None = None
    # The variables that lead its code to its proxy.
    proxy_variables: dict[str, str] = field(default_factory=dict)
    # Gives it the wider grants of another running sandbox. Returns False if that cannot be done.
    widen_like: Callable[["RunningSandbox"], Awaitable[bool]] | None = None
    # Whether it may now reach more than the policy that it started with.
    is_widened: bool = False
    # Set where its connections are seen. Takes a peer's address and port, or a Unix socket's path,
    # and whether the socket is a stream. False for the owner's own servers.
    leads_outside: Callable[[tuple[str, int] | Path, bool], bool] | None = None
    # Called in the listener's thread with the id of each process that connects to the outside.
    on_connection: Callable[[int], None] | None = None
    # Called while its descriptors are still open.
    before_close: Callable[[], None] | None = None

    def mount_above(self, path: Path) -> Path | None:
        """The place of the nearest mount at or above `path`."""
        return next((place for place in (path, *path.parents) if place in self.mounts), None)

    def shows_real(self, path: Path, *, writable: bool = False) -> bool:
        """Whether `path` leads to the machine's file of that name."""
        place = self.mount_above(path)
        mount = self.mounts[place] if place else Mount(None)
        return place is not None and mount.source == place and mount.writable >= writable

    def close(self) -> None:
        if self.before_close:
            self.before_close()
        descriptors, self.namespace, self.root = (self.namespace, self.root), None, None
        for descriptor in descriptors:
            if descriptor is not None:
                os.close(descriptor)
