"""Reads the TCP sockets of a network from Linux's /proc/net/tcp and /proc/net/tcp6."""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

_LISTENING = "0A"


class TcpSocket(NamedTuple):
    """One row of the table. An IPv4 address that is mapped into IPv6 is given as IPv4."""

    address: IPv4Address | IPv6Address
    port: int
    remote_port: int
    listening: bool
    user: int
    inode: int


def read_sockets(folder: int | None = None) -> Iterator[TcpSocket]:
    """`folder` is a descriptor of another network's /proc/net. Without /proc there are no rows."""
    opener = partial(os.open, dir_fd=folder)
    for name in ("tcp", "tcp6"):
        path = f"/proc/net/{name}" if folder is None else name
        with suppress(FileNotFoundError), open(path, opener=opener) as table:
            next(table, None)
            yield from map(_parse, table)


def _parse(line: str) -> TcpSocket:
    _, local, remote, state, _, _, _, user, _, inode, *_ = line.split()
    digits, port = local.split(":")
    # The address is printed as 32-bit words in the machine's byte order.
    words = (int(digits[start : start + 8], 16) for start in range(0, len(digits), 8))
    address = ip_address(b"".join(struct.pack("I", word) for word in words))
    return TcpSocket(
        address=getattr(address, "ipv4_mapped", None) or address,
        port=int(port, 16),
        remote_port=int(remote.split(":")[1], 16),
        listening=state == _LISTENING,
        user=int(user),
        inode=int(inode),
    )
