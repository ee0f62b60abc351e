"""The mount helper: a small program that mounts in a sandbox's namespaces, from outside.

Only a process with one thread can change its namespaces, and it cannot come back. So the server
starts this file in its base interpreter, and each request is served by a child that then ends.
The server makes every decision; see `mount_helper.py` for the requests.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import ctypes
import errno
import fcntl
import marshal
import os
import stat
import struct
import sys

OPEN_TREE, MOVE_MOUNT, FSOPEN, FSCONFIG, FSMOUNT, MOUNT_SETATTR = 428, 429, 430, 431, 432, 442
NEW_MOUNTS, NEW_USERS, GET_USER_NAMESPACE = 0x20000, 0x10000000, 0xB701
SET_FLAG, SET_STRING, CREATE = 0, 1, 6
CLONE, EMPTY_PATH, RECURSIVE = 1, 0x1000, 0x8000
BETWEEN_DESCRIPTORS = 0x44
READ_ONLY, NO_SETUID, NO_DEVICES = 1, 2, 4
RECURSIVELY_SLAVE = 0x4000 | 0x80000
MAX_MESSAGE_BYTES, MAX_DESCRIPTORS = 1 << 17, 250

libc = ctypes.CDLL(None, use_errno=True)
# This process's folder in the host's /proc, which a sandbox's mounts do not show.
own_proc = -1


def call(function: str, *arguments: object) -> int:
    wide = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = getattr(libc, function)(*wide)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def send(channel: _socket.socket, message: object, descriptors: list[int]) -> None:
    numbers = struct.pack(f"{len(descriptors)}i", *descriptors)
    attached = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, numbers)]
    channel.sendmsg([marshal.dumps(message)], attached)  # type: ignore[arg-type]


def receive(channel: _socket.socket) -> tuple[bytes, list[int]]:
    data, attached, _, _ = channel.recvmsg(MAX_MESSAGE_BYTES, 32 + 4 * MAX_DESCRIPTORS)
    return data, [fd for _, _, packed in attached for fd in memoryview(packed).cast("i")]


def is_own_user_namespace(users: int) -> bool:
    return os.path.samestat(os.fstat(users), os.stat("ns/user", dir_fd=own_proc))


def become_owner_of(namespace: int) -> None:
    """Join the user namespace that owns a mount namespace, which gives the right to mount."""
    users = fcntl.ioctl(namespace, GET_USER_NAMESPACE)
    if not is_own_user_namespace(users):
        call("setns", users, NEW_USERS)


def enter(namespace: int) -> None:
    become_owner_of(namespace)
    call("setns", namespace, NEW_MOUNTS)


def copy_namespace() -> int:
    """Move to a copy of the present mounts, from which no new mount spreads to the original."""
    call("unshare", NEW_MOUNTS)
    call("mount", None, b"/", None, RECURSIVELY_SLAVE, None)
    return os.open("ns/mnt", os.O_RDONLY, dir_fd=own_proc)


def open_exactly(path: str) -> int:
    """Open `path` unless a symlink is on the way, since running code may have planted one."""
    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    is_link = stat.S_ISLNK(os.fstat(descriptor).st_mode)
    if is_link or os.readlink(f"fd/{descriptor}", dir_fd=own_proc) != path:
        raise OSError(errno.ENOENT, "It was moved", path)
    return descriptor


def clone(path: str) -> int:
    """A detached copy of the mounts at and below `path`."""
    return call("syscall", OPEN_TREE, open_exactly(path), b"", CLONE | EMPTY_PATH | RECURSIVE)


def attach(tree: int, place: str) -> None:
    call("syscall", MOVE_MOUNT, tree, b"", open_exactly(place), b"", BETWEEN_DESCRIPTORS)


def mount_overlay(lower: str, folder: str) -> int:
    """Mount an overlay of `lower` on `folder`/view. Returns the descriptor that can remount it."""
    context = call("syscall", FSOPEN, b"overlay", 0)
    layers = {"lowerdir": lower, "upperdir": f"{folder}/upper", "workdir": f"{folder}/work"}
    try:
        # By descriptor, because these options give a meaning to a comma or a colon in a path.
        for option, path in layers.items():
            name = f"/proc/self/fd/{open_exactly(path)}"
            call("syscall", FSCONFIG, context, SET_STRING, option.encode(), name.encode(), 0)
        # Without `volatile`, each remount and the unmount would sync the whole disk.
        for flag in (b"userxattr", b"volatile"):
            call("syscall", FSCONFIG, context, SET_FLAG, flag, None, 0)
        call("syscall", FSCONFIG, context, CREATE, None, None, 0)
    except OSError as error:
        raise OSError(error.errno, error.strerror, lower) from None
    attach(call("syscall", FSMOUNT, context, 0, NO_SETUID | NO_DEVICES), f"{folder}/view")
    return context


def overlay(
    descriptors: list[int], is_first: bool, new: dict[str, str], every: dict[str, str]
) -> list[int]:
    """Mount the `new` overlays in a holding namespace, and show `every` one in a copy of that."""
    if is_first:
        become_owner_of(descriptors[0])
        holder = copy_namespace()
    else:
        enter(holder := descriptors[0])
    contexts = [mount_overlay(lower, folder) for lower, folder in new.items()]
    view = copy_namespace()
    trees = {lower: clone(f"{folder}/view") for lower, folder in sorted(every.items())}
    for lower, tree in trees.items():
        attach(tree, lower)
    return [holder, view, os.open("/", os.O_PATH), *contexts]


def clone_from(source: int, target: int, paths: list[str]) -> list[int]:
    """Clone `paths` in the namespace `source`, and end up in the namespace `target`."""
    owners = [os.fstat(fcntl.ioctl(each, GET_USER_NAMESPACE)) for each in (source, target)]
    if os.path.samestat(*owners):
        enter(source)
        trees = [clone(path) for path in paths]
    else:  # One process cannot pass from a user namespace to its sibling.
        ours, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        if not os.fork():
            answer(theirs, lambda: clone_from(source, source, paths))
        theirs.close()
        data, trees = receive(ours)
        if failure := marshal.loads(data):
            raise OSError(*failure)
    enter(target)
    return trees


def copy_with(descriptors: list[int], mounts: list[tuple[str, str | None]]) -> list[int]:
    """Copy the target namespace, and mount on each place a path of the source's.

    A place without a path gets again what the target has there, which an earlier one has covered.
    """
    source, target = descriptors
    trees = clone_from(source, target, [path for _, path in mounts if path])
    namespace = copy_namespace()
    ordered = [trees.pop(0) if path else clone(place) for place, path in mounts]
    for (place, path), tree in zip(mounts, ordered, strict=True):
        try:
            attach(tree, place)
        except (FileNotFoundError, NotADirectoryError):
            if (
                path
            ):  # Otherwise the fork has removed the place, and with it all there was to cover.
                raise
    return [namespace, os.open("/", os.O_PATH)]


def make_in_tmpfs(top: str, path: str, kind: int, target: str = "") -> None:
    """Make `path` in the read-only tmpfs at `top`, through a writable mount that nobody sees."""
    writable = call("syscall", OPEN_TREE, open_exactly(top), b"", CLONE | EMPTY_PATH | RECURSIVE)
    change = struct.pack("4Q", 0, READ_ONLY, 0, 0)
    call("syscall", MOUNT_SETATTR, writable, b"", EMPTY_PATH, change, len(change))
    names = os.path.relpath(path, top).split("/")
    for depth in range(1, len(names) + 1):
        name = "/".join(names[:depth])
        try:
            if depth < len(names) or kind == stat.S_IFDIR:
                os.mkdir(name, 0o755, dir_fd=writable)
            elif kind == stat.S_IFLNK:
                os.symlink(target, name, dir_fd=writable)
            else:
                os.mknod(name, stat.S_IFREG | 0o444, dir_fd=writable)
        except FileExistsError:
            pass


def extend(
    descriptors: list[int],
    places: list[tuple[str, str | None]],
    kept: list[str],
    links: list[tuple[str, str, str]],
) -> list[int]:
    """Give the target namespace the source's mounts at `places`, and `links`.

    A place or a link comes with the tmpfs to make it in, if it is missing. The target's own mounts
    at `kept` are moved on top again, so that open folders and new paths stay on one mount.
    """
    source, target = descriptors
    trees = clone_from(source, target, [place for place, _ in places])
    covered = [open_exactly(place) for place in kept]
    for (place, tmpfs), tree in zip(places, trees, strict=True):
        if tmpfs:
            make_in_tmpfs(tmpfs, place, stat.S_IFMT(os.fstat(tree).st_mode))
        attach(tree, place)
    for place, tree in zip(kept, covered, strict=True):
        attach(tree, place)
    for link, tmpfs, points_to in links:
        make_in_tmpfs(tmpfs, link, stat.S_IFLNK, points_to)
    return []


def answer(channel: _socket.socket, work: object) -> None:
    """Send the descriptors that `work` returns, or its failure, and end this process."""
    global own_proc
    try:
        own_proc = os.open("/proc/self", os.O_PATH)
        send(channel, None, work())  # type: ignore[operator]
    except OSError as error:
        send(channel, (error.errno, error.strerror, error.filename), [])
    except Exception as error:
        send(channel, (errno.EIO, repr(error), None), [])
    finally:
        os._exit(0)


def main() -> None:
    channel = _socket.socket(fileno=int(sys.argv[1]))
    requests = {"overlay": overlay, "copy_with": copy_with, "extend": extend}
    _signal.signal(_signal.SIGCHLD, _signal.SIG_IGN)
    while True:
        data, descriptors = receive(channel)
        if not data:
            return
        if not os.fork():
            break
        for descriptor in descriptors:
            os.close(descriptor)
    name, arguments = marshal.loads(data)
    reply = _socket.socket(fileno=descriptors.pop())
    answer(reply, lambda: requests[name](descriptors, *arguments))  # type: ignore[operator]


if __name__ == "__main__":
    main()
