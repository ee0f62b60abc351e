"""Turns a layout into bubblewrap's options for namespaces and mounts."""

import os
import re
import shutil
import stat
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from recoil.errors import ErrorCode, RecoilError
from recoil.sandbox import git
from recoil.sandbox.layout import (
    Layout,
    Level,
    follow,
    followed,
    is_within,
    level_of,
    nearest_entry,
)
from recoil.sandbox.linux import private_folders
from recoil.sandbox.policy import CommandLine, Policy
from recoil.sandbox.running import Mount
from recoil.sandbox.system import gpu_devices

_DEV, _PROC = Path("/dev"), Path("/proc")


def find_bubblewrap(writable: Iterable[Path]) -> str | None:
    """The first `bwrap` on PATH that confined code cannot have put there."""
    writable = tuple(writable)
    for folder in map(Path, os.get_exec_path()):
        found = shutil.which("bwrap", path=folder) if folder.is_absolute() else None
        if found and not (folder.parent / "pyvenv.cfg").exists():
            real, links = follow(Path(found))
            if not any(is_within(path, writable) for path in (real, *links)):
                return str(real)
    return None


def can_grant_capabilities(bwrap: str) -> bool:
    """A setuid bubblewrap refuses `--cap-add` to every user but root."""
    return not os.stat(bwrap).st_mode & stat.S_ISUID or os.geteuid() == 0


class Mounts(NamedTuple):
    """bubblewrap's options for a layout, and what they will have mounted."""

    options: list[str]
    descriptors: list[int]
    # Where the mounts must end up, as /proc/self/mountinfo spells it.
    places: list[bytes]
    table: dict[Path, Mount]
    links: dict[Path, str]


def options_for(
    layout: Layout,
    policy: Policy,
    private: Mapping[Path, Path],
    command: CommandLine,
    held: ExitStack,
) -> Mounts:
    """Options that make the namespaces and the mounts. `held` closes the descriptors they name."""
    levels = _pin_parents(_protect_git(layout.levels))
    links, folders = _unmounted_paths(layout, command)
    folders = [folder for folder in folders if folder not in private]
    empty = private_folders.prepare(private, levels, links, [*folders, *policy.hidden], held)
    levels |= dict.fromkeys(empty, Level.HIDDEN) | dict.fromkeys(private, Level.WRITE)
    devices = gpu_devices() if policy.gpu else ()
    options = ["--as-pid-1", "--unshare-pid", "--unshare-ipc", "--chdir", "/"]
    options += [] if policy.network == "on" else ["--unshare-net"]
    descriptors: list[int] = []
    table: dict[Path, Mount] = {}
    sealed = [] if Path("/") in levels else ["/"]

    def mount(path: Path, level: Level) -> None:
        if level == Level.HIDDEN and (path in empty or path.is_dir()):
            options.extend(("--tmpfs", str(path)))
            sealed.append(str(path))
            table[path] = Mount(None)
        elif level == Level.HIDDEN:
            options.extend(("--ro-bind", os.devnull, str(path)))
            table[path] = Mount(Path(os.devnull))
        elif level == Level.WRITE and is_within(path, [_DEV]):
            options.extend(("--dev-bind", str(path), str(path)))
            table[path] = Mount(path, writable=True)
        else:
            descriptors.append(_open_exactly(private.get(path, path), held))
            option = "--bind-fd" if level == Level.WRITE else "--ro-bind-fd"
            options.extend((option, str(descriptors[-1]), str(path)))
            table[path] = Mount(private.get(path, path), level == Level.WRITE)

    for path, level in sorted(levels.items()):
        if not is_within(path, [_DEV, _PROC]):
            mount(path, level)
    options += ["--proc", str(_PROC), "--dev", str(_DEV)]
    for path, level in sorted((levels | dict.fromkeys(devices, Level.WRITE)).items()):
        if is_within(path, [_DEV]):
            mount(path, level)

    options += [word for folder in folders for word in ("--dir", str(folder))]
    for link, target in links.items():
        if link.parent not in private:
            options += ["--symlink", target, str(link)]
    # Otherwise a write beside the project would seem to work, and vanish.
    for name in sealed:
        options += ["--remount-ro", name]
    places = (os.fsencode(path) for path in levels if is_within(path, private))
    escaped = [re.sub(rb"[ \t\n\\]", lambda odd: b"\\%03o" % ord(odd[0]), path) for path in places]
    return Mounts(options, descriptors, escaped, table, links)


def _unmounted_paths(layout: Layout, command: CommandLine) -> tuple[dict[Path, str], list[Path]]:
    """The symlinks and the working folder that no mount brings, so that paths work as spelled."""

    def is_missing(path: Path) -> bool:
        return level_of(path, layout.levels) == Level.HIDDEN and not is_within(path, [_DEV, _PROC])

    links, home = dict(layout.links), Path(os.path.expanduser("~"))
    for _, passed in followed([*map(Path, command.argv[:1]), command.cwd, home], writable=()):
        links |= passed
    cwd = Path(os.path.realpath(command.cwd))
    folders = [cwd] if is_missing(cwd) and os.path.isdir(cwd) else []
    return {link: target for link, target in links.items() if is_missing(link)}, folders


def _protect_git(levels: Mapping[Path, Level]) -> dict[Path, Level]:
    protected = dict(levels)
    for folder in [folder for folder, level in levels.items() if level == Level.WRITE]:
        for path in git.controls(folder):
            if path.name == "hooks":
                with suppress(OSError):  # A missing folder could be created, hooks and all.
                    path.mkdir()
            if os.path.exists(path) and not path.is_symlink():
                protected.setdefault(path, Level.READ)
    return protected


def _pin_parents(levels: dict[Path, Level]) -> dict[Path, Level]:
    """Mount each writable parent of a mount on itself, so that it cannot be renamed away."""
    pinned = dict(levels)
    for path in levels:
        above = nearest_entry(path.parent, levels)
        if above is not None and levels[above] == Level.WRITE:
            between = path.parents[: len(path.parts) - len(above.parts)]
            pinned |= dict.fromkeys(between, Level.WRITE)
    return pinned


def _open_exactly(path: Path, held: ExitStack) -> int:
    """Open `path`, and check that no symlink led elsewhere.

    Open what was checked: code that is already running may swap a folder for a symlink.
    """
    with suppress(FileNotFoundError, NotADirectoryError):
        descriptor = os.open(path, os.O_PATH)
        held.callback(os.close, descriptor)
        if os.readlink(f"/proc/self/fd/{descriptor}") == str(path):
            return descriptor
    raise RecoilError(
        ErrorCode.FILE_ERROR, f"{path} was moved while the sandbox was starting.", "Try again."
    )
