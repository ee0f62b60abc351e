"""A FUSE view of a scratch folder, which stands in for a network disk or a shared folder.

It speaks the kernel's protocol itself, because no library lets a file's inode change at each
lookup. It can list, read and unlink, and no more.
"""

import errno
import itertools
import os
import struct
import subprocess
import sys
from contextlib import contextmanager

import pytest

REQUEST = struct.Struct("IIQQ16x")
LOOKUP, GETATTR, UNLINK, OPEN, READ, INIT, OPENDIR, READDIR = 1, 3, 10, 14, 15, 26, 27, 28
# Forget, interrupt and batch forget.
UNANSWERED = (2, 36, 42)


@contextmanager
def fuse_view(source, place, *, stable_inodes=True):
    if os.geteuid() or not os.path.exists("/dev/fuse"):
        pytest.skip("mounting needs root and FUSE")
    place.mkdir()
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0,allow_other"
    mount = ["mount", "-i", "-t", "fuse.share", "-o", options, "share", place]
    subprocess.run(mount, pass_fds=[device], check=True)
    serve = [sys.executable, __file__, str(device), source, "1" * stable_inodes]
    with subprocess.Popen(serve, pass_fds=[device]) as server:
        os.close(device)
        try:
            yield place
        finally:
            server.kill()
            subprocess.run(["umount", "--lazy", place], check=True)


def attributes(path):
    found = os.lstat(path)
    times = (int(found.st_mtime),) * 3
    return struct.pack("6Q12x2I20x", found.st_ino, found.st_size, 0, *times, found.st_mode, 1)


def listing(path, offset):
    """One entry at a time."""
    for name in sorted(os.listdir(os.fsencode(path)))[offset : offset + 1]:
        return struct.pack("QQII", 1, offset + 1, len(name), 0) + name + bytes(-len(name) % 8)
    return b""


def answer(operation, path, body, node_of):
    if operation == INIT:
        return struct.pack("4I4xI40x", 7, 31, 0, 0, 4096)
    if operation in (LOOKUP, UNLINK):
        child = os.path.join(path, os.fsdecode(body.rstrip(b"\0")))
        if operation == UNLINK:
            return os.unlink(child) or b""
        return struct.pack("Q32x", node_of(child)) + attributes(child)
    if operation == GETATTR:
        return bytes(16) + attributes(path)
    if operation in (OPEN, OPENDIR):
        return bytes(16)
    if operation == READDIR:
        return listing(path, struct.unpack_from("8xQ", body)[0])
    if operation == READ:
        offset, size = struct.unpack_from("8xQI", body)
        with open(path, "rb") as file:
            return os.pread(file.fileno(), size, offset)
    raise OSError(errno.ENOSYS, "not supported")


def serve(device, source, stable_inodes):
    paths, nodes, numbers = {1: source}, {}, itertools.count(2)

    def node_of(path):
        if not (stable_inodes and path in nodes):
            nodes[path] = next(numbers)
            paths[nodes[path]] = path
        return nodes[path]

    while request := os.read(device, 1 << 16):
        _, operation, identity, node = REQUEST.unpack_from(request)
        if operation in UNANSWERED:
            continue
        try:
            reply, failure = answer(operation, paths.get(node), request[REQUEST.size :], node_of), 0
        except OSError as error:
            reply, failure = b"", -error.errno
        os.write(device, struct.pack("IiQ", 16 + len(reply), failure, identity) + reply)


if __name__ == "__main__":
    serve(int(sys.argv[1]), *sys.argv[2:])
