"""The macOS sandbox: a policy as a Seatbelt profile. It has never been run on a Mac."""

from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path

from recoil.sandbox import git
from recoil.sandbox.layout import Level, followed, lay_out
from recoil.sandbox.network.hosts import HostList, is_local
from recoil.sandbox.network.proxy import Proxy
from recoil.sandbox.policy import CommandLine, Policy
from recoil.sandbox.system import SYSTEM_FOLDERS

SANDBOX_EXEC = "/usr/bin/sandbox-exec"

# Either of the sysctls or of process-info would show other processes' variables, and "deny default"
# covers neither process-info nor the two fcntls that empty a file through a read-only descriptor.
_BASE = """\
(version 1)
(deny default)
(deny process-info*)
(deny system-fcntl (fcntl-command 80 110))
(allow process-fork process-exec process-info-listpids file-read-metadata pseudo-tty)
(allow ipc-posix-sem ipc-posix-shm)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.")
  (sysctl-name-prefix "sysctl.") (sysctl-name-prefix "kern.os") (sysctl-name-prefix "kern.max")
  (sysctl-name-prefix "kern.proc.pid.") (sysctl-name-prefix "kern.proc.pgrp.")
  (sysctl-name-prefix "net.routetable.") (sysctl-name "kern.argmax") (sysctl-name "kern.boottime")
  (sysctl-name "kern.hostname") (sysctl-name "kern.ngroups") (sysctl-name "kern.secure_kernel")
  (sysctl-name "kern.usrstack64") (sysctl-name "kern.version") (sysctl-name "kern.ipc.somaxconn")
  (sysctl-name "kern.sysv.semmns") (sysctl-name "vm.loadavg") (sysctl-name "vm.swapusage"))
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write-data file-ioctl (subpath "/dev/fd") (literal "/dev/null")
  (literal "/dev/zero") (literal "/dev/ptmx") (literal "/dev/dtracehelper"))
(allow file-read* file-write* file-ioctl
  (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
(allow system-socket (socket-domain AF_UNIX))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo")
  (global-name "com.apple.bsd.dirhelper") (global-name "com.apple.system.logger")
  (global-name "com.apple.system.notification_center"))"""
_CERTIFICATES = """\
(allow mach-lookup (global-name "com.apple.trustd.agent") (global-name "com.apple.SecurityServer")
  (global-name "com.apple.TrustEvaluationAgent"))"""
_NETWORK = """\
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip))
(allow system-socket)
(allow mach-lookup (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration"))"""
_GPU = (
    '(allow iokit-open iokit-get-properties)\n(allow mach-lookup (global-name-regex "MTLCompiler"))'
)
# A rule for one operation beats a wildcard's in either order, so each denied one is named again.
_READING = "file-read* file-read-data file-map-executable"
_VERDICTS = {
    Level.HIDDEN: "deny file-read-data file-write* network-outbound",
    Level.READ: f"allow {_READING}",
    Level.WRITE: f"allow {_READING} file-write* network-bind network-inbound network-outbound",
}


class Seatbelt:
    """Confines commands with macOS's `sandbox-exec`."""

    name = "seatbelt"
    description = "Seatbelt (untested)"

    @asynccontextmanager
    async def confine(self, command: CommandLine, policy: Policy) -> AsyncIterator[CommandLine]:
        if policy.watcher:
            policy.watcher.unwatched("macOS cannot stop system calls")
        async with AsyncExitStack() as held:
            proxy = Proxy(HostList.parse(policy.network), held)
            profile = build_profile(policy, proxy.listen_outside())
            # macOS strips the loader's variables from its own programs, so none acts too early.
            yield replace(
                command,
                argv=(SANDBOX_EXEC, "-p", profile, "--", *(command.argv or ["/usr/bin/true"])),
                variables={**command.variables, **proxy.variables},
            )


def build_profile(policy: Policy, hosts: HostList) -> str:
    """The profile's text. Seatbelt takes the later of two matching rules, so parents go first."""
    levels = lay_out(policy, SYSTEM_FOLDERS).levels
    writable = [path for path, level in levels.items() if level == Level.WRITE]
    sockets = followed(policy.sockets, policy.write)
    rules = [_BASE, *(_rule("allow network-outbound", "subpath", path) for path, _ in sockets)]
    rules += [_rule(_VERDICTS[level], "subpath", path) for path, level in levels.items()]
    controls = [path for folder in writable for path in git.controls(folder)]
    rules += [_rule("deny file-write*", "subpath", path) for path in controls]
    hidden = [path for path, level in levels.items() if level == Level.HIDDEN]
    rules += [_rule("deny file-write-unlink", "literal", p) for p in _parents(controls + hidden)]
    for host in hosts.hosts:
        if is_local(host.name):
            rules.append(f'(allow network-outbound (remote tcp "localhost:{host.port or "*"}"))')
    if policy.network != "off":
        rules.append(_CERTIFICATES)
    if policy.network == "on":
        rules.append(_NETWORK)
    if policy.gpu:
        rules.append(_GPU)
    return "\n".join(rules)


def _parents(paths: Iterable[Path]) -> list[Path]:
    """The folders above `paths`. Renaming one would move a guarded path away from its rule."""
    return sorted({parent for path in paths for parent in path.parents})


def _rule(verdict: str, match: str, path: Path) -> str:
    quoted = str(path).replace("\\", "\\\\").replace('"', '\\"')
    return f'({verdict} ({match} "{quoted}"))'
