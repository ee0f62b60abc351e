"""Decides which grants the user may be offered in a question, and stores those that they accept.

Code can forge an error, and even a notice. So an offer is judged by its kind and value alone.
"""

import os
import re
import stat
import tempfile
from contextlib import suppress
from ipaddress import ip_address
from itertools import islice
from pathlib import Path

from recoil.audit import AuditLog
from recoil.base.paths import Paths
from recoil.config import grants
from recoil.config.files import FILE_NAME
from recoil.config.network import parse_host
from recoil.errors import ErrorCode, RecoilError
from recoil.masking import Masker
from recoil.sandbox.layout import is_within_any_case
from recoil.sandbox.model_caches import hugging_face_home, model_caches
from recoil.sandbox.network.hosts import is_local
from recoil.sandbox.system import SYSTEM_FOLDERS, real_home

ACTIONS = {
    "read": "read",
    "write": "read and write",
    "socket": "connect to",
    "net": "reach",
    "env": "see the variable",
}

# What a change costs when a running sandbox cannot take it.
COST_OF_A_MOVE = (
    "Running sessions then move to a new sandbox. They keep their variables, and lose their"
    " threads, child processes, open files and transactions, and the state of imported modules."
)

_CREDENTIALS = re.compile(
    r"\.(ssh|aws|azure|gnupg|kube|docker|netrc|pgpass|pypirc|npmrc|git-credentials|password-store)"
    r"|\.?(credentials?|secrets?|tokens?|keyrings?|keychains)(\..*)?|id_(rsa|dsa|ecdsa|ed25519).*"
    r"|.*\.(pem|key|p12|pfx|kdbx)",
    re.I,
)
_MACHINE = tuple(map(Path, ("/proc", "/dev", "/run", "/var/run", "/etc", "/private/etc")))
_MAX_ENTRIES = 10_000


def is_too_wide(path: Path) -> bool:
    """Whether `path` holds the whole home folder, or all of the machine's temporary files."""
    wide = (os.path.expanduser("~"), "/tmp", "/var/tmp", tempfile.gettempdir())
    return any(is_within_any_case(Path(os.path.realpath(folder)), [path]) for folder in wide)


def needs_new_sandbox(kind: str, value: str, sandbox: str) -> bool:
    """Whether sessions must move to get this grant. `sandbox` is the name of the mode in use."""
    if sandbox == "off" or kind == "env":
        return False
    if kind == "net":
        return value == "on" or sandbox == "seatbelt"
    return kind == "socket" or sandbox != "bwrap"


def may_offer(paths: Paths, kind: object, value: object) -> bool:
    """Whether a question may offer this grant.

    One host, or a file or folder of data. All else takes a command that the user types.
    """
    if isinstance(value, str) and value.isprintable():
        with suppress(OSError, ValueError):
            if kind == "net":
                return _is_one_host(value)
            if kind in ("read", "write") and os.path.realpath(value) == value:
                system = kind == "write" and is_within_any_case(Path(value), SYSTEM_FOLDERS)
                return not system and _is_data(paths, Path(value), write=kind == "write")
    return False


def allow(paths: Paths, project: Path, kind: str, value: str, *, via: str) -> str:
    """Store for `project` what the user agreed to when it was offered."""
    if not may_offer(paths, kind, value):
        raise RecoilError(
            ErrorCode.INVALID_ARGUMENT,
            f"{value!r} cannot be allowed from here.",
            "If you mean to allow it, run `recoil allow` in a terminal.",
        )
    store(paths, project, kind, value, via=via)
    return f"Code in {project} may now {ACTIONS[kind]} {value}."


def store(
    paths: Paths, project: Path, kind: str, value: str, *, remove: bool = False, via: str = ""
) -> bool:
    """Add or remove a grant, and audit that. False if there was nothing to do."""
    changed = grants.change(paths.config / FILE_NAME, project, kind, value, remove=remove)
    if changed:
        action = f"{'remove' if remove else 'allow'} {kind}"
        AuditLog(paths.audit, Masker()).record(
            "grant", "success", action=action, value=value, project=project, via=via or None
        )
    return changed


def _is_one_host(value: str) -> bool:
    host = parse_host(value)
    with suppress(ValueError):
        address = ip_address(host.name)
        # A cloud's metadata service hands out the machine's credentials.
        if (getattr(address, "ipv4_mapped", None) or address).is_link_local:
            return False
    every_local_port = is_local(host.name) and host.port is None
    return str(host) == value and "*" not in value and not every_local_port


def _is_data(paths: Paths, path: Path, *, write: bool) -> bool:
    own = (paths.config, paths.data, paths.cache, paths.audit)
    holds_token = is_within_any_case(hugging_face_home() / "token", [path])
    if is_too_wide(path) or holds_token or is_within_any_case(path, (*own, *_MACHINE)):
        return False
    if any(is_within_any_case(folder, [path]) for folder in own):
        return False
    home = real_home()
    is_models = not write and any(path == cache.folder for cache in model_caches())
    if is_within_any_case(path, [home]) and not is_models:
        # Programs keep credentials there, under too many names to list.
        top = path.parts[len(home.parts)].lower()
        if top.startswith(".") or top in ("library", "appdata", "snap"):
            return False
    if any(_CREDENTIALS.fullmatch(part) or part.lower() == ".git" for part in path.parts):
        return False
    if not path.is_dir():
        return path.is_file()
    with os.scandir(path) as entries:
        return not any(
            _CREDENTIALS.fullmatch(entry.name)
            or stat.S_ISSOCK(entry.stat(follow_symlinks=False).st_mode)
            for entry in islice(entries, _MAX_ENTRIES)
        )
