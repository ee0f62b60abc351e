"""Landlock: which version the kernel has, and a layout as its rules."""

import ctypes
import os
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from recoil.errors import ErrorCode, RecoilError
from recoil.sandbox.layout import Level

ABI_VARIABLE = "RECOIL_LANDLOCK_ABI"

# The first ABI that can restrict each of these.
TRUNCATION_ABI = 3
PORTS_ABI = 4
SCOPES_ABI = 6
SOCKET_FILES_ABI = 9

EXECUTE, WRITE_FILE, READ_FILE, READ_DIR = 1 << 0, 1 << 1, 1 << 2, 1 << 3
MAKE_CHAR, MAKE_BLOCK = 1 << 6, 1 << 11
TRUNCATE, IOCTL_DEV, RESOLVE_UNIX = 1 << 14, 1 << 15, 1 << 16

# How many of the file system rights, counted from bit 0, each ABI knows.
_RIGHT_COUNTS = {1: 13, 2: 14, TRUNCATION_ABI: 15, 5: 16, SOCKET_FILES_ABI: 17}
_FILE_RIGHTS = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | IOCTL_DEV | RESOLVE_UNIX
_ABSTRACT_SOCKETS_AND_SIGNALS = 0b11
_BIND_TCP, _CONNECT_TCP = 1, 2
_CREATE_RULESET, _VERSION_QUERY = 444, 1

RIGHTS = {
    Level.HIDDEN: 0,
    Level.READ: EXECUTE | READ_FILE | READ_DIR,
    Level.WRITE: (RESOLVE_UNIX - 1) & ~(MAKE_CHAR | MAKE_BLOCK),
}


def available_abi() -> int:
    """The kernel's ABI, or 0 without Landlock. The variable can lower it, never raise it."""
    abi: int = max(0, ctypes.CDLL(None).syscall(_CREATE_RULESET, None, 0, _VERSION_QUERY))
    cap = os.environ.get(ABI_VARIABLE, "").strip()
    if cap and not cap.isdecimal():
        raise RecoilError(
            ErrorCode.ENV_ERROR,
            f"{ABI_VARIABLE} is {cap!r}, which is not a Landlock version.",
            "Set it to a whole number such as 4, or unset it.",
        )
    return min(abi, int(cap)) if cap else abi


def ruleset(abi: int, *, bind: bool, connect: bool) -> bytes:
    """A `landlock_ruleset_attr`. A port names no host, so TCP calls are all allowed or none."""
    if not abi:
        return b""
    denied = (0 if bind else _BIND_TCP) | (0 if connect else _CONNECT_TCP)
    scopes = _ABSTRACT_SOCKETS_AND_SIGNALS if abi >= SCOPES_ABI else 0
    return struct.pack("3Q", _known_rights(abi), denied if abi >= PORTS_ABI else 0, scopes)


def rules(abi: int, rights: list[tuple[Path, int]]) -> list[tuple[str, int]]:
    """Cut `rights` down to what this ABI knows, and to what each kind of file can have."""
    known = _known_rights(abi)
    cut = (
        (str(path), wanted & known & (known if os.path.isdir(path) else _FILE_RIGHTS))
        for path, wanted in rights
    )
    return [(path, granted) for path, granted in cut if granted]


def grants_around_hidden(levels: Mapping[Path, Level]) -> Iterator[tuple[Path, int]]:
    """Yield the rights for each path, leaving out the hidden folders.

    Landlock can only add, so grant a folder that holds a hidden one entry by entry.
    """
    hidden = [path for path, level in levels.items() if level == Level.HIDDEN]
    holders = {parent for path in hidden for parent in path.parents}

    def grant(path: Path, level: Level) -> Iterator[tuple[Path, int]]:
        if path not in holders:
            yield path, RIGHTS[level]
            return
        yield path, READ_DIR
        with suppress(OSError):
            for entry in list(os.scandir(path)):
                child = path / entry.name
                if not entry.is_symlink() and child not in hidden:
                    yield from grant(child, level)

    for path, level in levels.items():
        if level != Level.HIDDEN:
            yield from grant(path, level)


def _known_rights(abi: int) -> int:
    return (1 << max(count for since, count in _RIGHT_COUNTS.items() if since <= abi)) - 1
