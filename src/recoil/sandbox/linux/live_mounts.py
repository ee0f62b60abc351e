"""Adding mounts to a sandbox while it runs, so that a grant costs its processes nothing."""

import errno
from collections.abc import Iterable
from pathlib import Path

from recoil.sandbox.layout import is_within
from recoil.sandbox.linux import mount_helper
from recoil.sandbox.running import Mount, RunningSandbox

_ROOT, _DEV = Path("/"), Path("/dev")


def add_mounts(sandbox: RunningSandbox, model: RunningSandbox) -> None:
    """Give `sandbox` the mounts that only `model` has. Blocks, and raises OSError on failure.

    `model` was started with the wider policy, so its mounts hide and protect all that they must.
    """
    if sandbox.namespace is None or model.namespace is None:
        raise OSError(errno.ENOTSUP, "Its mounts cannot be changed")
    places = _outermost(
        place
        for place, mount in model.mounts.items()
        if mount != sandbox.mounts.get(place)
        and not (mount.source == place and sandbox.shows_real(place, writable=mount.writable))
    )
    if any(place == _ROOT or is_within(place, [_DEV]) for place in places):
        raise OSError(errno.ENOTSUP, "A running sandbox cannot take that mount")
    kept = _outermost(
        place
        for place, mount in sandbox.mounts.items()
        if mount == Mount(place, writable=True) and is_within(place.parent, places)
    )
    links = [
        (str(link), tmpfs, target)
        for link, target in model.links.items()
        if link not in sandbox.links and not is_within(link, places)
        if (tmpfs := _tmpfs_around(sandbox, link))
    ]
    named = [(str(place), _tmpfs_around(sandbox, place)) for place in places]
    namespaces = [model.namespace, sandbox.namespace]
    mount_helper.request("extend", namespaces, named, list(map(str, kept)), links)

    def is_replaced(place: Path) -> bool:
        return is_within(place, places) and not is_within(place, kept)

    mounts = {place: mount for place, mount in sandbox.mounts.items() if not is_replaced(place)}
    mounts |= {place: mount for place, mount in model.mounts.items() if is_replaced(place)}
    sandbox.mounts, sandbox.links = dict(sorted(mounts.items())), sandbox.links | model.links


def _outermost(places: Iterable[Path]) -> list[Path]:
    found: list[Path] = []
    for place in sorted(places):
        if not is_within(place, found):
            found.append(place)
    return found


def _tmpfs_around(sandbox: RunningSandbox, path: Path) -> str | None:
    """The empty folder of the sandbox's own that `path` must be made in, if it lies in one."""
    place = sandbox.mount_above(path.parent)
    if place is None:
        return str(_ROOT)
    return None if sandbox.mounts[place].source else str(place)
