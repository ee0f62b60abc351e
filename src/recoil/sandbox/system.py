"""The parts of the machine that every program needs."""

import os
import sys
from functools import cache
from pathlib import Path

from recoil.sandbox.layout import is_within

_LINUX = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/sys"),
    *("/nix/store", "/run/current-system", "/gnu/store", "/home/linuxbrew/.linuxbrew"),
    *("/var/cache/fontconfig", "/var/lib/texmf", "/var/lib/ca-certificates"),
    # These are often symlinks that lead out of /etc.
    *("/etc/resolv.conf", "/etc/localtime", "/etc/hosts"),
)
_MACOS = (
    *("/usr", "/bin", "/sbin", "/opt", "/System/Library", "/System/Volumes/Preboot/Cryptexes"),
    *("/Library", "/Applications", "/private/etc", "/private/var/db", "/private/var/select"),
    *("/private/var/run/resolv.conf", "/nix/store"),
)
SYSTEM_FOLDERS = tuple(map(Path, _MACOS if sys.platform == "darwin" else _LINUX))

_ROOT_SECRETS = ("shadow*", "gshadow*", "ssh/ssh_host_*_key", "ssl/private")
_GPU_DEVICES = ("nvidia*", "dri", "kfd", "dxg", "accel")


def real_home() -> Path:
    return Path(os.path.realpath(os.path.expanduser("~")))


def system_secrets() -> tuple[Path, ...]:
    """The password files and private keys in system folders, which stay hidden."""
    secrets = [path for pattern in _ROOT_SECRETS for path in Path("/etc").glob(pattern)]
    home = real_home()
    if is_within(home.parent, SYSTEM_FOLDERS):
        secrets.append(home)
    return tuple(path for path in secrets if os.access(path, os.R_OK))


@cache
def base_interpreter() -> Path:
    """The interpreter under the server's own environment, which may lie in the project."""
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


def interpreter_files() -> tuple[Path, ...]:
    """What `base_interpreter` needs in order to run."""
    libraries = (Path(sys.base_prefix, name) for name in ("lib", sys.platlibdir))
    return (base_interpreter(), *libraries)


def gpu_devices() -> tuple[Path, ...]:
    return tuple(path for pattern in _GPU_DEVICES for path in sorted(Path("/dev").glob(pattern)))
