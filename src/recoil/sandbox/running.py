"""A sandbox that has started, as forks and later grants need to know it."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple


class Mount(NamedTuple):
    """What a sandbox shows at one place. Without a `source`, that is an empty folder."""

    source: Path | None
    writable: bool = False


@dataclass(eq=False)
class RunningSandbox:
    """One confined process tree. Only bubblewrap gives it mounts and a namespace."""

    # By place, parents first.
    mounts: dict[Path, Mount] = field(default_factory=dict)
    # The symlinks that it was given, with their targets.
    links: dict[Path, str] = field(default_factory=dict)
    # Descriptors of its mount namespace and of its root folder, while it runs.
    namespace: int | None = None
    root: int | None = None

    def close(self) -> None:
        descriptors, self.namespace, self.root = (self.namespace, self.root), None, None
        for descriptor in descriptors:
            if descriptor is not None:
                os.close(descriptor)
