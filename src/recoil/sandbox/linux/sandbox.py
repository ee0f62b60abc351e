"""The Linux sandbox: seccomp, with Landlock, bubblewrap or both."""

import marshal
import os
import socket
import tempfile
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import TypedDict

from recoil.errors import ErrorCode, RecoilError
from recoil.sandbox.layout import Layout, Level, followed, lay_out
from recoil.sandbox.linux import (
    bubblewrap,
    connections,
    landlock,
    listener,
    named_pipes,
    private_folders,
    seccomp,
)
from recoil.sandbox.linux.file_guard import FileGuard, can_read_callers
from recoil.sandbox.linux.new_files import TRAPS, NewFiles
from recoil.sandbox.linux.shared_disks import hold_open
from recoil.sandbox.linux.supervisor import Supervisor
from recoil.sandbox.network.loopback import has_diagnostics
from recoil.sandbox.policy import CommandLine, Policy
from recoil.sandbox.running import Grants, RunningSandbox
from recoil.sandbox.system import (
    SYSTEM_FOLDERS,
    base_interpreter,
    gpu_devices,
    interpreter_files,
    real_home,
    system_secrets,
)

NO_UNIX_SOCKETS = {"RECOIL_NO_UNIX_SOCKETS": "1"}

# The stage travels with its plan, so editing Recoil's files cannot change a running server's.
_LOADER = (
    "import marshal, sys; stage, plan = marshal.loads(open(int(sys.argv[1]), 'rb').read());"
    " exec(stage); main(plan)"
)
# resolv.conf is replaced when the network changes, and a rule for the file would go stale.
_RESOLVER_FOLDERS = (Path("/run/systemd/resolve"), Path("/run/resolvconf"))
_SHARED_DEVICES = ("null", "zero", "full", "random", "urandom", "ptmx", "shm")


class Plan(TypedDict):
    """The instructions for `confine_exec.py`, the first stage, as values that `marshal` carries."""

    argv: tuple[str, ...]
    variables: dict[str, str]
    cwd: str
    keep: tuple[int, ...]
    channel: int
    init: bool
    joined: bool
    # Whether the kernel has socket diagnostics. If not, the server reads /proc/net.
    diagnostics: bool
    # Whether its processes may move to the root of a fork.
    changes_root: bool
    mounts: list[bytes]
    ports: list[tuple[int, str, int]]
    ruleset: bytes
    rules: list[tuple[str, int]]
    seccomp_call: int | None
    listening_filter: bytes
    # These apply where no call needs the server, or where the tree's one listener is taken.
    plain_filter: bytes
    plain_variables: dict[str, str]


@dataclass(frozen=True)
class LinuxSandbox:
    """Confines commands with seccomp, and with Landlock, bubblewrap or both.

    `abi` is 0 without Landlock. `caveat` says why bubblewrap or Landlock is not in use.
    """

    abi: int
    bwrap: str | None = None
    caveat: str = ""

    @property
    def name(self) -> str:
        return "bwrap" if self.bwrap else "landlock"

    @property
    def description(self) -> str:
        parts = ["bubblewrap"] if self.bwrap else []
        if self.abi:
            parts.append(f"Landlock ABI {self.abi}")
        return f"{', '.join(parts)} and seccomp" + (f" ({self.caveat})" if self.caveat else "")

    @asynccontextmanager
    async def confine(self, command: CommandLine, policy: Policy) -> AsyncIterator[CommandLine]:
        """Wrap `command` so that it runs under `policy`.

        A command with no arguments is a trial: it sets the confinement up, and lists its folder.
        """
        layout = self._layout(policy)
        # The owner of bubblewrap's user namespace has all capabilities in it.
        if policy.watcher and not can_read_callers(is_privileged=bool(self.bwrap)):
            policy.watcher.unwatched("Yama's ptrace_scope keeps stopped calls from being read")
            policy = replace(policy, watcher=None)
        guard = FileGuard(layout) if not self.bwrap and can_read_callers() else None
        calls = self._calls(policy, guard)
        async with AsyncExitStack() as held:
            files = held.enter_context(ExitStack())
            # Process 1 of a bubblewrap sandbox ends the tree when this end closes.
            ours, theirs = map(files.enter_context, socket.socketpair())
            sockets = _allowed_sockets(policy)
            private = private_folders.in_force(policy, layout) if self.bwrap else {}
            mounts = bubblewrap.Mounts([], [], [], {}, {})
            if self.bwrap:
                mounts = bubblewrap.options_for(layout, policy, private, command, files)
            home = real_home() if real_home() in private else None
            grants = Grants(frozenset(policy.read), frozenset(policy.write), policy.network)
            running = RunningSandbox(grants, mounts.table, mounts.links)
            new_files = NewFiles(running, home) if policy.private else None
            # Installers, whose policy has no private folders, always work on the real files.
            changes_root = bool(
                self.bwrap and policy.private and bubblewrap.can_grant_capabilities(self.bwrap)
            )
            supervisor = Supervisor(policy, calls, sockets, held, new_files, guard, running)
            supervisor.receive_from(ours)
            without_unix = {} if calls.unix_sockets else NO_UNIX_SOCKETS
            added = supervisor.proxy.variables | ({} if calls.brokered else without_unix)
            plan = Plan(
                argv=command.argv,
                variables={**command.variables, **added},
                cwd=str(command.cwd),
                keep=command.pass_fds,
                channel=theirs.fileno(),
                init=bool(self.bwrap),
                joined=calls.joined,
                diagnostics=calls.joined and has_diagnostics(),
                changes_root=changes_root,
                mounts=mounts.places,
                ports=supervisor.ports,
                ruleset=landlock.ruleset(
                    self.abi, bind=not calls.brokered_binds, connect=not calls.brokered
                ),
                rules=self._rules(layout, private, sockets, policy.gpu, changes_root),
                seccomp_call=seccomp.number_of("seccomp"),
                listening_filter=seccomp.build_filter(calls) if calls.ask_server else b"",
                plain_filter=self._plain_filter(policy, calls),
                plain_variables=without_unix,
            )
            hold_open((path for path, _ in plan["rules"]), files)
            # Not os.memfd_create: conda's builds of Python lack it.
            carrier = files.enter_context(tempfile.TemporaryFile()).fileno()  # noqa: SIM115
            os.pwrite(carrier, marshal.dumps((_stage(), plan)), 0)  # type: ignore[arg-type]
            argv = [str(base_interpreter()), "-I", "-S", "-c", _LOADER, str(carrier)]
            passed = [*command.pass_fds, theirs.fileno(), carrier]
            if self.bwrap:
                more = self._options_for_new_mounts(policy) if changes_root else []
                argv = [self.bwrap, *mounts.options, *more, "--", *argv]
                passed += mounts.descriptors
            # Some interpreters cannot find their own library without this.
            libraries = {n: os.environ[n] for n in ["LD_LIBRARY_PATH"] if n in os.environ}
            yield CommandLine(tuple(argv), libraries, Path("/"), tuple(passed), running)

    def _options_for_new_mounts(self, policy: Policy) -> list[str]:
        """Landlock then grants everything below the root, so a mount must keep /proc read-only."""
        options = ["--cap-add", "CAP_SYS_CHROOT"] if os.geteuid() else []
        return options + (["--remount-ro", "/proc"] if self.abi and not policy.gpu else [])

    def _calls(self, policy: Policy, guard: FileGuard | None) -> seccomp.Calls:
        shares_network = policy.network == "on"
        if self.bwrap:
            # Abstract sockets belong to the network, so only Landlock can hide the host's.
            holds_unix = not shares_network or self.abi >= landlock.SCOPES_ABI
        else:
            holds_unix = self.abi >= landlock.SOCKET_FILES_ABI
        if policy.sockets and shares_network and not holds_unix:
            raise RecoilError(
                ErrorCode.ENV_ERROR,
                f"With the network on, this sandbox ({self.description}) cannot open"
                f" {policy.sockets[0]} without opening the machine's other Unix sockets.",
                "List the hosts that the code needs with --network, or drop --allow-socket.",
            )
        brokered = not self.bwrap and not shares_network
        watched = policy.watcher.traps if policy.watcher else ()
        pipes = named_pipes.TRAPS if self.bwrap and policy.private else ()
        own = (*(TRAPS if policy.private else ()), *pipes, *(guard.traps if guard else ()))
        can_bind = self.abi >= landlock.PORTS_ABI and listener.can_take_descriptors()
        return seccomp.Calls(
            internet_sockets=not brokered,
            unix_sockets=holds_unix,
            brokered=brokered,
            brokered_binds=brokered and can_bind,
            joined=bool(self.bwrap and policy.loopback) and not shares_network,
            brokered_terminals=not self.bwrap,
            limits_of_others=bool(self.bwrap),
            truncation_by_name=bool(self.bwrap) or self.abi >= landlock.TRUNCATION_ABI,
            guarded=guard is not None,
            traps=(*watched, *own, *connections.traps_for(policy)),
        )

    def _plain_filter(self, policy: Policy, calls: seccomp.Calls) -> bytes:
        """The filter that asks the server nothing, if it can give what the user has allowed."""
        needs_sockets = policy.sockets and not calls.unix_sockets
        if calls.brokered and (policy.network != "off" or needs_sockets):
            return b""
        return seccomp.build_filter(calls.without_server())

    def _layout(self, policy: Policy) -> Layout:
        granted = (*policy.read, *policy.write)
        secrets = tuple(path for path in system_secrets() if path not in granted)
        policy = replace(policy, hidden=(*policy.hidden, *secrets))
        system = (*SYSTEM_FOLDERS, *(_RESOLVER_FOLDERS if policy.network == "on" else ()))
        if not self.bwrap:
            return lay_out(policy, system)
        policy = replace(policy, read=(*policy.read, *policy.sockets))
        return lay_out(policy, (*system, *interpreter_files()))

    def _rules(
        self,
        layout: Layout,
        private: Iterable[Path],
        sockets: list[Path],
        gpu: bool,
        gains_mounts: bool,
    ) -> list[tuple[str, int]]:
        if not self.abi:
            return []
        read, write = landlock.RIGHTS[Level.READ], landlock.RIGHTS[Level.WRITE]
        if self.bwrap:
            # Mounts do the hiding, and /dev is the sandbox's own.
            rights = [(path, landlock.RIGHTS[level]) for path, level in layout.levels.items()]
            # A rule holds for an inode, so none can be made ahead for an overlay or a later grant.
            everywhere = write if gains_mounts else landlock.READ_DIR
            rights += [(Path("/"), everywhere), (Path("/dev"), write)]
            rights += [(place, write) for place in private]
        else:
            devices = [Path("/dev", name).resolve() for name in _SHARED_DEVICES]
            rights = list(landlock.grants_around_hidden(layout.levels))
            rights += [(path, write) for path in (*devices, *(gpu_devices() if gpu else ()))]
        # CUDA names its threads through /proc, whose dangerous parts only bubblewrap covers.
        rights.append((Path("/proc"), write if gpu and self.bwrap else read))
        rights += [(path, landlock.RESOLVE_UNIX) for path in sockets]
        return landlock.rules(self.abi, rights)


def _allowed_sockets(policy: Policy) -> list[Path]:
    """The paths of the Unix sockets that code may connect to.

    An allowed folder does not open Recoil's own sockets, if they lie under it.
    """
    levels = {real: Level.READ for real, _ in followed(policy.sockets, policy.write)}
    around = landlock.grants_around_hidden(levels | dict.fromkeys(policy.hidden, Level.HIDDEN))
    return [path for path, rights in around if rights != landlock.READ_DIR]


@cache
def _stage() -> object:
    source = Path(__file__).with_name("confine_exec.py")
    return SourceFileLoader("stage", str(source)).get_code("stage")
