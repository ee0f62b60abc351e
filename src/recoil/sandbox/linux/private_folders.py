"""Under bubblewrap: folders of the sandbox's own, at /tmp and at the home folder.

Allowed paths are mounted on top of them. The way down to such a path is a read-only folder, so
that a write beside the project fails instead of vanishing.
"""

import os
import stat
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from recoil.base.scratch import locked_folder
from recoil.sandbox.layout import Layout, Level, is_within, level_of, nearest_entry
from recoil.sandbox.policy import Policy
from recoil.sandbox.system import real_home

# A mode that no folder of the code's own has.
_MOUNT_POINT = stat.S_ISVTX | 0o700


def in_force(policy: Policy, layout: Layout) -> dict[Path, Path]:
    """Map each private place, such as /tmp, to its folder, unless the real one is allowed."""
    return {
        place: folder
        for place, folder in policy.private
        if level_of(place, layout.levels) == Level.HIDDEN
        and folder.is_dir()
        and place not in layout.links
        and not is_within(place, policy.hidden)
    }


def prepare(
    private: Mapping[Path, Path],
    mounted: Collection[Path],
    links: Mapping[Path, str],
    others: Iterable[Path],
    held: ExitStack,
) -> set[Path]:
    """Create the mount points in the private folders. Returns the read-only folders to add.

    `others` are paths that must not be writable for lying in a private folder.
    """
    entries = dict.fromkeys((*mounted, *private), Level.READ)
    sealed = set()
    for path in {*entries, *links, *others}:
        above = nearest_entry(path.parent, entries)
        if above is not None and above in private:
            top = above / path.parts[len(above.parts)]
            is_file = top in mounted and not top.is_dir()
            _make(private[above] / top.name, links.get(top), is_file=is_file)
            with suppress(OSError):
                held.enter_context(locked_folder(private[above] / top.name, shared=True))
            if top not in entries and top not in links:
                sealed.add(top)
    if home := private.get(real_home()):
        _remove_unused(home)
    return sealed


def _remove_unused(folder: Path) -> None:
    """Remove unused mount points, which would look like empty folders of the user's."""
    for path in folder.iterdir():
        with suppress(OSError):
            if path.lstat().st_mode == stat.S_IFDIR | _MOUNT_POINT:
                with locked_folder(path):
                    path.rmdir()


def _make(path: Path, target: str | None, *, is_file: bool) -> None:
    """Create a mount point or a symlink. A file of another kind at `path` is moved aside."""
    with suppress(FileNotFoundError):
        mode = path.lstat().st_mode
        found = os.readlink(path) if stat.S_ISLNK(mode) else None
        if found == target and (target or stat.S_ISDIR(mode) != is_file):
            return
        path.rename(f"{path}.{os.urandom(4).hex()}")
    with suppress(FileExistsError):
        if target:
            path.symlink_to(target)
        elif is_file:
            # Seen without its mount, an empty file would pass for the user's. This never opens.
            os.mknod(path, stat.S_IFSOCK | 0o600)
        else:
            path.mkdir(_MOUNT_POINT)
