"""The system call filter: what neither Landlock nor a namespace stops."""

import errno
import os
import socket
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from recoil.sandbox.watcher import Trap

# name: (x86_64, aarch64)
_NUMBERS = {
    "add_key": (248, 217),
    "bind": (49, 200),
    "bpf": (321, 280),
    "connect": (42, 203),
    "io_uring_setup": (425, 425),
    "ioctl": (16, 29),
    "keyctl": (250, 219),
    "listen": (50, 201),
    "open": (2, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "perf_event_open": (298, 241),
    "prctl": (157, 167),
    "prlimit64": (302, 261),
    "request_key": (249, 218),
    "seccomp": (317, 277),
    "sendmmsg": (307, 269),
    "sendmsg": (46, 211),
    "sendto": (44, 206),
    "setsockopt": (54, 208),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "syslog": (103, 116),
    "truncate": (76, 45),
    "userfaultfd": (323, 282),
}
ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16
_X32_CALLS = 0x40000000
_ALLOW, _ASK_SERVER, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x00050000
_KILL = 0x80000000
_DENY, _ABSENT, _IGNORE = _ERRNO | errno.EACCES, _ERRNO | errno.ENOSYS, _ERRNO | 0

_TIOCSTI, _TIOCLINUX, _TIOCGPTPEER = 0x5412, 0x541C, 0x5441
_SOCKET_TYPE = 0xF
_PR_SET_DUMPABLE = 4
# FS_IOC_SETFLAGS, FS_IOC_FSSETXATTR, FS_IOC_SETVERSION and FS_IOC_ENABLE_VERITY.
_SETTING_INODE_FLAGS = (0x40086602, 0x401C5820, 0x40087602, 0x40806685)


@dataclass(frozen=True)
class Calls:
    """Which system calls confined code may make, and which of them the server handles."""

    internet_sockets: bool
    unix_sockets: bool
    # The server makes TCP sockets and connections in the code's place (see broker.py).
    brokered: bool
    brokered_binds: bool
    # The server may lead a connection into another of the owner's private networks.
    joined: bool
    # It also opens their pseudo-terminals, where /dev/pts holds the user's own too.
    brokered_terminals: bool
    # Without a PID namespace, lowering another process's limits is a way to kill it.
    limits_of_others: bool
    # Early Landlock lets any file be emptied.
    truncation_by_name: bool
    # The server checks changes to files' metadata, which no mount stops (see file_guard.py).
    guarded: bool = False
    # What a watcher hears of, among the calls that are allowed.
    traps: Sequence[Trap] = ()

    @property
    def ask_server(self) -> bool:
        return self.brokered or self.joined or self.brokered_terminals or bool(self.traps)

    def without_server(self) -> Self:
        alone = replace(self, brokered=False, brokered_binds=False, brokered_terminals=False)
        return replace(alone, joined=False, guarded=False, traps=())


@dataclass(frozen=True)
class _Argument:
    """Holds when the low 32 bits of an argument, under `mask`, equal `value` (or do not)."""

    index: int
    value: int
    mask: int = 0xFFFFFFFF
    equal: bool = True


# A call, its verdict, and conditions that must all hold. The first rule that matches decides.
_Rule = tuple[str | Trap, int, Sequence[_Argument]]


def number_of(call: str | Trap) -> int | None:
    numbers = _NUMBERS[call] if isinstance(call, str) else call.numbers
    return numbers[list(ARCHITECTURES).index(os.uname().machine)]


def build_filter(calls: Calls) -> bytes:
    """A classic BPF program. Calls that no rule names cost nothing: the kernel caches them."""
    program = [
        (_LOAD, 0, 0, _ARCHITECTURE_AT),
        (_IF_EQUAL, 1, 0, ARCHITECTURES[os.uname().machine]),
        # A 32-bit program could not even exit if its calls failed. SIGSYS says what happened.
        (_RETURN, 0, 0, _KILL),
        (_LOAD, 0, 0, _NUMBER_AT),
        (_IF_AT_LEAST, 0, 1, _X32_CALLS),
        (_RETURN, 0, 0, _ABSENT),
    ]
    traps = dict.fromkeys(calls.traps)
    rules = (*_socket_rules(calls), *_other_rules(calls), *map(_trap_rule, traps))
    for call, verdict, conditions in rules:
        if (number := number_of(call)) is None:
            continue
        block = [(_RETURN, 0, 0, verdict)]
        for condition in conditions:
            jumps = (0, len(block)) if condition.equal else (len(block), 0)
            block[:0] = [
                (_LOAD, 0, 0, _ARGUMENTS_AT + 8 * condition.index),
                (_AND, 0, 0, condition.mask),
                (_IF_EQUAL, *jumps, condition.value),
            ]
        program += [(_LOAD, 0, 0, _NUMBER_AT), (_IF_EQUAL, 0, len(block), number), *block]
    program.append((_RETURN, 0, 0, _ALLOW))
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)


def _socket_rules(calls: Calls) -> list[_Rule]:
    unix = _Argument(0, socket.AF_UNIX)
    stream = _Argument(1, socket.SOCK_STREAM, _SOCKET_TYPE)
    internet = [_Argument(0, family) for family in (socket.AF_INET, socket.AF_INET6)]
    # The C library lists the machine's addresses over a routing socket.
    sockets = [[_Argument(0, socket.AF_NETLINK), _Argument(2, socket.NETLINK_ROUTE)]]
    # A datagram pair could be pointed at any address afterwards.
    pairs = [[unix, stream], [unix, _Argument(1, socket.SOCK_SEQPACKET, _SOCKET_TYPE)]]
    rules: list[_Rule] = []
    if calls.internet_sockets:
        sockets += [[family] for family in internet]
    if calls.unix_sockets:
        sockets.append([unix])
        pairs = [[unix]]
    if calls.brokered or calls.joined:
        rules.append(("connect", _ASK_SERVER, ()))
    if calls.brokered_binds:
        rules.append(("bind", _ASK_SERVER, ()))
    if calls.brokered:
        sockets.append([unix, stream])
        tcp = [_Argument(2, protocol) for protocol in (0, socket.IPPROTO_TCP)]
        rules += [("socket", _ASK_SERVER, [ip, stream, each]) for ip in internet for each in tcp]
        rules.append(("listen", _ASK_SERVER, ()))
        # Sharing a port would take an outside server's clients. Many servers ask, and few need it.
        sharing = [_Argument(1, socket.SOL_SOCKET), _Argument(2, socket.SO_REUSEPORT)]
        rules.append(("setsockopt", _IGNORE, sharing))
        # TCP Fast Open connects without a call to connect.
        for call, index in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
            rules.append((call, _DENY, [_flag(index, socket.MSG_FASTOPEN)]))
    for call, allowed in (("socket", sockets), ("socketpair", pairs)):
        rules += [(call, _ALLOW, conditions) for conditions in allowed]
        rules.append((call, _DENY, ()))
    return rules


def _other_rules(calls: Calls) -> list[_Rule]:
    # io_uring would do any of the above unseen, and the key ring holds the user's secrets.
    absent = ["io_uring_setup", "add_key", "request_key", "keyctl"]
    absent += ["bpf", "perf_event_open", "userfaultfd", "syslog"]
    rules: list[_Rule] = [(call, _ABSENT, ()) for call in absent]
    rules += [("ioctl", _DENY, [_Argument(1, typing)]) for typing in (_TIOCSTI, _TIOCLINUX)]
    if calls.brokered_terminals:
        rules.append(("ioctl", _ASK_SERVER, [_Argument(1, _TIOCGPTPEER)]))
    if calls.guarded:
        rules += [("ioctl", _DENY, [_Argument(1, request)]) for request in _SETTING_INODE_FLAGS]
        # The server could not read the paths of a process that is not dumpable, such as ssh-agent.
        rules.append(("prctl", _IGNORE, [_Argument(0, _PR_SET_DUMPABLE), _Argument(1, 0)]))
    if not calls.limits_of_others:
        rules += [("prlimit64", _ALLOW, [_Argument(0, 0)]), ("prlimit64", _DENY, ())]
    if not calls.truncation_by_name:
        rules += [
            ("truncate", _ASK_SERVER if calls.guarded else _DENY, ()),
            ("openat2", _ABSENT, ()),
        ]
        # Both modes open a file without the right to write it.
        for mode in (os.O_RDONLY, os.O_ACCMODE):
            for call, index in (("open", 1), ("openat", 2)):
                emptying = _Argument(index, os.O_TRUNC | mode, os.O_TRUNC | os.O_ACCMODE)
                rules.append((call, _DENY, [emptying]))
    return rules


def _trap_rule(trap: Trap) -> _Rule:
    if trap.flags is None:
        return trap, _ASK_SERVER, ()
    index, bits = trap.flags
    return trap, _ASK_SERVER, [_Argument(index, 0, bits, equal=False)]


def _flag(index: int, bit: int) -> _Argument:
    return _Argument(index, bit, bit)
