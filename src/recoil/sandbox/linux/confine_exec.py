"""The step between the server and a confined command: restrict this process, then exec.

This file is not imported. The server compiles it and hands it, with a plan, to its own base
interpreter, isolated and without `site`. It runs at every launch, so it makes no decisions and
imports little. Any failure ends the process before the command starts.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import ctypes
import os
import struct

TYPE_CHECKING = False  # Importing `typing` would double the cost of this step.
if TYPE_CHECKING:
    from recoil.sandbox.linux.sandbox import Plan

LANDLOCK_CREATE_RULESET, LANDLOCK_ADD_RULE, LANDLOCK_RESTRICT_SELF = 444, 445, 446
LANDLOCK_RULE_PATH_BENEATH = 1
PR_SET_DUMPABLE, PR_SET_NO_NEW_PRIVS = 4, 38
SECCOMP_SET_MODE_FILTER, NEW_LISTENER, WAIT_KILLABLE_RECV = 1, 8, 32
CAPABILITY_VERSION = 0x20080522
# CHOWN, DAC_OVERRIDE and FOWNER: root in a container needs them in a project that a user owns.
FILE_CAPABILITIES = 0b1011
CHROOT_CAPABILITY = 1 << 18
NETLINK_SOCK_DIAG = 4
CANNOT_START = 127

libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: object) -> int:
    wide = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = getattr(libc, function)(*wide)
    if result < 0:
        raise OSError(f"{function}({arguments[0]!r}): {os.strerror(ctypes.get_errno())}")
    return result


def hand_over(channel: int, kind: bytes, *descriptors: int) -> None:
    """Give the server descriptors, and keep no copy."""
    sender = _socket.socket(fileno=channel)
    numbers = struct.pack(f"{len(descriptors)}i", *descriptors)
    sender.sendmsg([kind], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, numbers)])
    sender.detach()
    for descriptor in descriptors:
        os.close(descriptor)


def offer_network(plan: "Plan") -> int:
    """Let the server see who listens here. Returns the socket on which it asks for others."""
    ours, theirs = _socket.socketpair()
    if plan["diagnostics"]:
        view = _socket.socket(_socket.AF_NETLINK, _socket.SOCK_RAW, NETLINK_SOCK_DIAG).detach()
    else:
        view = os.open("/proc/self/net", os.O_PATH)
    hand_over(plan["channel"], b"S", theirs.detach(), view)
    return ours.detach()


def open_ports(plan: "Plan") -> None:
    """Listen on the private loopback, for the server to accept from outside."""
    for family, address, port in plan["ports"]:
        try:
            listener = _socket.socket(family)
            listener.bind((address, port))
        except OSError:
            if family == _socket.AF_INET6:
                continue  # IPv6 is switched off on this machine.
            raise
        listener.listen(_socket.SOMAXCONN)
        hand_over(plan["channel"], b"P", listener.detach())


def check_mounts(plan: "Plan") -> None:
    """Check that each mount is in place: running code may have diverted one with a symlink."""
    with open("/proc/self/mountinfo", "rb") as table:
        if not {line.split(b" ")[4] for line in table}.issuperset(plan["mounts"]):
            raise OSError("a folder was moved meanwhile; try again")


def reopen_null_input() -> None:
    """If stdin is the null device, open it again inside the sandbox.

    Landlock refuses to open `/dev/stdin` while it leads to the null device of another mount.
    """
    null = os.open(os.devnull, os.O_RDWR)
    if null and os.fstat(0).st_rdev == os.fstat(null).st_rdev:
        os.dup2(null, 0)


def offer_mounts(plan: "Plan") -> None:
    """Let the server copy and extend this sandbox's mounts."""
    namespace, root = os.open("/proc/self/ns/mnt", os.O_RDONLY), os.open("/", os.O_PATH)
    hand_over(plan["channel"], b"M", namespace, root)


def drop_capabilities(plan: "Plan") -> None:
    header = struct.pack("Ii", CAPABILITY_VERSION, 0)
    sets = ctypes.create_string_buffer(24)
    call("capget", header, sets)
    held = struct.unpack_from("I", sets)[0]
    # An ordinary user's capability outlasts `exec` only while it is inheritable too.
    for_forks = held & CHROOT_CAPABILITY if plan["changes_root"] else 0
    kept = for_forks | (held & FILE_CAPABILITIES if os.geteuid() == 0 else 0)
    call("capset", header, struct.pack("6I", kept, kept, for_forks, 0, 0, 0))


def restrict_files(plan: "Plan") -> None:
    attributes = plan["ruleset"]
    ruleset = call("syscall", LANDLOCK_CREATE_RULESET, attributes, len(attributes), 0)
    for path, rights in plan["rules"]:
        try:
            target = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            continue
        # Code that is already running may have swapped a folder on the way for a symlink.
        if os.readlink(f"/proc/self/fd/{target}") == path:
            rule = struct.pack("=Qi", rights, target)
            call("syscall", LANDLOCK_ADD_RULE, ruleset, LANDLOCK_RULE_PATH_BENEATH, rule, 0)
        os.close(target)
    call("syscall", LANDLOCK_RESTRICT_SELF, ruleset, 0)


def install_filter(plan: "Plan", code: bytes, flags: int) -> int:
    instructions = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(instructions))
    return call("syscall", plan["seccomp_call"], SECCOMP_SET_MODE_FILTER, flags, program)


def restrict_calls(plan: "Plan") -> None:
    if plan["listening_filter"]:
        # With the second flag, from Linux 5.19, a signal cannot fail a call that was received.
        for flags in (NEW_LISTENER | WAIT_KILLABLE_RECV, NEW_LISTENER):
            try:
                listener = install_filter(plan, plan["listening_filter"], flags)
            except OSError:
                continue
            hand_over(plan["channel"], b"L", listener)
            return
        if not plan["plain_filter"]:
            raise OSError("its hosts and sockets need the seccomp listener, which is taken")
        os.write(plan["channel"], b"N")
    install_filter(plan, plan["plain_filter"], 0)
    plan["variables"].update(plan["plain_variables"])


def close_all_but(kept: tuple[int, ...]) -> None:
    for name in os.listdir("/proc/self/fd"):
        if int(name) not in kept:
            os.closerange(int(name), int(name) + 1)


def serve_as_init(command: int, channel: int) -> None:
    """Be process 1, whose exit ends the whole namespace, until the command or the server ends."""

    def supply_sockets() -> None:
        try:
            while family := os.read(channel, 1):
                try:
                    hand_over(channel, b"S", _socket.socket(family[0]).detach())
                except OSError:
                    os.write(channel, b"N")
        finally:
            os._exit(128 + _signal.SIGKILL)

    close_all_but((channel,))
    call("prctl", PR_SET_DUMPABLE, 0, 0, 0, 0)
    _thread.start_new_thread(supply_sockets, ())
    while True:
        ended, status = os.wait()
        if ended == command:
            code = os.waitstatus_to_exitcode(status)
            os._exit(code if code >= 0 else 128 - code)


def confine_and_run(plan: "Plan") -> None:
    # Python changed these at start-up, and an ignored signal stays ignored across exec.
    for number in (_signal.SIGINT, _signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    if plan["mounts"]:
        check_mounts(plan)
    if plan["changes_root"]:
        offer_mounts(plan)
    reopen_null_input()
    open_ports(plan)
    server = offer_network(plan) if plan["joined"] else plan["channel"]
    os.chdir(plan["cwd"])
    call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    drop_capabilities(plan)
    if plan["ruleset"]:
        restrict_files(plan)
    restrict_calls(plan)
    if plan["init"] and (command := os.fork()):
        serve_as_init(command, server)
    close_all_but((0, 1, 2, *plan["keep"]))
    if plan["argv"]:
        os.execve(plan["argv"][0], plan["argv"], plan["variables"])
    if plan["cwd"] != "/":
        os.listdir(plan["cwd"])
    os._exit(0)


def main(plan: "Plan") -> None:
    try:
        confine_and_run(plan)
    except (OSError, ValueError) as error:
        os.write(2, os.fsencode(f"The sandbox could not start the command: {error}\n"))
        os._exit(CANNOT_START)
