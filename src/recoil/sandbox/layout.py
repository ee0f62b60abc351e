"""A policy as a tree of real paths, in which the nearest entry above a file decides."""

import errno
import os
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from recoil.base.paths import private_folder
from recoil.sandbox.policy import Policy

# What Linux allows in one look-up.
MAX_SYMLINKS = 40


class Level(IntEnum):
    """How much access code has to a path."""

    HIDDEN = 0
    READ = 1
    WRITE = 2


@dataclass(frozen=True)
class Layout:
    """A policy's resolved paths, each with its level of access.

    `levels` lists parents first. `links` are the symlinks by which its paths were named.
    """

    levels: Mapping[Path, Level]
    links: Mapping[Path, str]


def lay_out(policy: Policy, system: Iterable[Path] = ()) -> Layout:
    """Resolve `policy`, dropping each entry that changes nothing."""
    wanted: dict[Path, Level] = {}
    links: dict[Path, str] = {}
    for found, level in (
        (followed(system, ()), Level.READ),
        (followed(policy.read, policy.write), Level.READ),
        (followed(policy.write, policy.write), Level.WRITE),
    ):
        for real, passed in found:
            wanted[real] = level
            links |= passed
    wanted |= {Path(os.path.realpath(path)): Level.HIDDEN for path in policy.hidden}
    levels = prune(wanted)
    for path in [path for path, level in levels.items() if level == Level.HIDDEN]:
        with suppress(OSError):  # Create it now, or it would be visible once it exists.
            private_folder(path)
        if not os.path.exists(path):
            del levels[path]
    return Layout(levels, links)


def prune(wanted: Mapping[Path, Level]) -> dict[Path, Level]:
    """The entries that widen or hide what lies around them, parents first."""
    levels: dict[Path, Level] = {}
    for path, level in sorted(wanted.items()):
        inherited = level_of(path, levels)
        if level > inherited or level == Level.HIDDEN != inherited:
            levels[path] = level
    return levels


def level_of(path: Path, levels: Mapping[Path, Level]) -> Level:
    nearest = nearest_entry(path, levels)
    return Level.HIDDEN if nearest is None else levels[nearest]


def nearest_entry(path: Path, levels: Mapping[Path, Level]) -> Path | None:
    text = str(path)
    above = (entry for entry in levels if _contains(str(entry), text))
    return max(above, key=lambda entry: len(entry.parts), default=None)


def is_within(path: Path, folders: Iterable[Path]) -> bool:
    text = str(path)
    return any(_contains(str(folder), text) for folder in folders)


def is_within_any_case(path: Path, folders: Iterable[Path]) -> bool:
    """Like `is_within`, but ignoring case and the encoding of accents, as macOS does."""
    text = _folded(path)
    return any(_contains(_folded(folder), text) for folder in folders)


def _folded(path: Path) -> str:
    return unicodedata.normalize("NFD", str(path)).casefold()


def _contains(folder: str, path: str) -> bool:
    # Path.is_relative_to costs twenty times as much, and a launch asks this hundreds of times.
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def followed(
    paths: Iterable[Path], writable: Iterable[Path]
) -> Iterator[tuple[Path, dict[Path, str]]]:
    """`follow` each path that exists and leads through no symlink in a `writable` folder."""
    distrusted = [Path(os.path.realpath(folder)) for folder in writable]
    for path in paths:
        with suppress(OSError):
            real, links = follow(path)
            if not any(is_within(link.parent, distrusted) for link in links):
                yield real, links


def follow(path: Path) -> tuple[Path, dict[Path, str]]:
    """The real path of an existing file, and each symlink on the way with its target."""
    real = os.sep
    links: dict[Path, str] = {}
    remaining = list(reversed(path.absolute().parts))
    count = 0
    while remaining:
        step = os.path.normpath(os.path.join(real, remaining.pop()))
        try:
            target = os.readlink(step)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            real = step
            continue
        if (count := count + 1) > MAX_SYMLINKS:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), str(path))
        links[Path(step)] = target
        remaining += reversed(Path(target).parts)
    return Path(real), links
