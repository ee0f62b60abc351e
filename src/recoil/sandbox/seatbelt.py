"""The macOS sandbox: a policy as a Seatbelt profile. It has never been run on a Mac."""

from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path

from recoil.sandbox.layout import Level, followed, lay_out
from recoil.sandbox.network.gateway import Gateway
from recoil.sandbox.network.hosts import HostList, is_local
from recoil.sandbox.policy import GIT_CONTROLS, Command, Policy
from recoil.sandbox.system import SYSTEM_FOLDERS

SANDBOX_EXEC = "/usr/bin/sandbox-exec"

_BASE = """\
(version 1)
(deny default)
(allow process-fork process-exec sysctl-read file-read-metadata pseudo-tty)
(allow ipc-posix-sem ipc-posix-shm)
(allow signal process-info* (target same-sandbox))
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write-data file-ioctl (subpath "/dev/fd") (literal "/dev/null")
  (literal "/dev/zero") (literal "/dev/ptmx") (literal "/dev/dtracehelper"))
(allow system-socket (socket-domain AF_UNIX))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo")
  (global-name "com.apple.system.logger") (global-name "com.apple.system.notification_center"))"""
_CERTIFICATES = '(allow mach-lookup (global-name "com.apple.trustd.agent"))'
_NETWORK = """\
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip))
(allow system-socket)
(allow mach-lookup (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration"))"""
_GPU = (
    '(allow iokit-open iokit-get-properties)\n(allow mach-lookup (global-name-regex "MTLCompiler"))'
)
_VERDICTS = {
    Level.HIDDEN: "deny file-read-data file-write*",
    Level.READ: "allow file-read* file-map-executable",
    Level.WRITE: "allow file-read* file-map-executable file-write*",
}


class Seatbelt:
    name = "seatbelt"
    description = "Seatbelt (untested)"

    @asynccontextmanager
    async def confine(self, command: Command, policy: Policy) -> AsyncIterator[Command]:
        if policy.watcher:
            policy.watcher.unwatched("macOS cannot stop system calls")
        async with AsyncExitStack() as held:
            gateway = Gateway(HostList.parse(policy.network), held)
            profile = build_profile(policy, gateway.listen_outside())
            # macOS strips the loader's variables from its own programs, so none acts too early.
            yield replace(
                command,
                argv=(SANDBOX_EXEC, "-p", profile, "--", *(command.argv or ["/usr/bin/true"])),
                variables={**command.variables, **gateway.variables},
            )


def build_profile(policy: Policy, hosts: HostList) -> str:
    """Of two rules that match, Seatbelt takes the later, so parents come first."""
    levels = lay_out(policy, SYSTEM_FOLDERS).levels
    writable = [path for path, level in levels.items() if level == Level.WRITE]
    rules = [_BASE]
    rules += [_rule(_VERDICTS[level], "subpath", path) for path, level in levels.items()]
    controls = [folder / ".git" / name for folder in writable for name in GIT_CONTROLS]
    rules += [_rule("deny file-write*", "subpath", path) for path in controls]
    hidden = [path for path, level in levels.items() if level == Level.HIDDEN]
    rules += [_rule("deny file-write-unlink", "literal", p) for p in _parents(controls + hidden)]
    rules += [_rule("allow network-bind network-outbound", "subpath", path) for path in writable]
    sockets = followed(policy.sockets, policy.write)
    rules += [_rule("allow network-outbound", "subpath", path) for path, _ in sockets]
    for host in hosts.hosts:
        if is_local(host.name):
            rules.append(f'(allow network-outbound (remote tcp "localhost:{host.port or "*"}"))')
    rules += [_CERTIFICATES] * (policy.network != "off")
    rules += [_NETWORK] * (policy.network == "on")
    rules += [_GPU] * policy.gpu
    return "\n".join(rules)


def _parents(paths: Iterable[Path]) -> list[Path]:
    """Renaming one of these would carry a guarded path out from under its rule."""
    return sorted({parent for path in paths for parent in path.parents})


def _rule(verdict: str, match: str, path: Path) -> str:
    quoted = str(path).replace("\\", "\\\\").replace('"', '\\"')
    return f'({verdict} ({match} "{quoted}"))'
