"""Advice for a file that could not be opened."""

import ast
import errno
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from recoil.model.notices import sandbox as sandbox_notices
from recoil.sandbox import git
from recoil.sandbox.advice.failure import Advice, Error, Failure, blocked
from recoil.sandbox.consent import is_too_wide
from recoil.sandbox.layout import Level, is_within, level_of, nearest_entry
from recoil.sandbox.resolved_access import ResolvedAccess, nearest_existing
from recoil.sandbox.system import real_home

MAX_CANDIDATES = 20

_DENIED = re.compile(r"permission denied|read-only file system|operation not permitted", re.I)
_MISSING = re.compile(
    r"no such file|non-existent directory|not found|no files found|does not exist"
    r"|unable to open|cannot open|can't open|no such device or address",
    re.I,
)
_WRITING = re.compile(
    r"""(, |open\(|mode=)["'][rb]?[wax+][bt+]{0,2}["']|O_(WRONLY|RDWR|CREAT)|Read-only file"""
    r"|\b(write_\w+|to_(csv|parquet|json|excel|pickle|feather)|save\w*|mkdir|makedirs|touch"
    r"|truncate|sqlite3\.connect)\("
)
_REMOVING = re.compile(r"\b(unlink|remove|rmtree|rmdir|rename|os\.replace)\(")
_CONNECTING = re.compile(r"ConnectionError|establish a new connection")
_QUOTED = re.compile(r"""'(?:[^'\\\n]|\\.){1,1000}'|"(?:[^"\\\n]|\\.){1,1000}\"""")
_BARE_PATH = re.compile(r"(?<![\w/:.'\"])/[^\s:'\"]+")


def about_files(failure: Failure, resolved: ResolvedAccess) -> Advice:
    error = next((e for e in reversed(failure.errors) if _is_denied(e) or _is_missing(e)), None)
    if error is None:
        return None
    names = error.paths or [*_quoted(error.message), *_BARE_PATH.findall(error.message)]
    # Some errors name no path, and then the line of code may.
    names = names or [name for name in _quoted(failure.source) if name.startswith(("/", "../"))]
    for name in names[:MAX_CANDIDATES]:
        with suppress(OSError, ValueError):
            path = Path(os.path.realpath(failure.cwd / name))
            if advice := _about_path(path, error, failure.source, resolved):
                return advice
    return None


def _is_denied(error: Error) -> bool:
    if error.errno:
        return error.errno in (errno.EACCES, errno.EPERM, errno.EROFS)
    return bool(_DENIED.search(error.message))


def _is_missing(error: Error) -> bool:
    if error.errno:
        return error.errno in (errno.ENOENT, errno.ENXIO)
    return bool(_MISSING.search(error.message))


def _about_path(path: Path, error: Error, source: str, resolved: ResolvedAccess) -> Advice:
    level = level_of(path, resolved.for_code)
    denied, message = _is_denied(error), error.message
    if (resolved.is_recoils(path) and level != Level.WRITE) or path.is_relative_to("/proc"):
        return None
    if path.is_socket():
        is_allowed = path in resolved.policy.sockets
        return None if is_allowed else blocked("socket", path, resolved, "socket")
    if _CONNECTING.search(message):
        return None  # The path is part of a URL.
    if level == Level.WRITE:
        return _about_allowed_path(path, resolved, denied=denied)
    removing = _REMOVING.search(source)
    writing = removing or error.errno == errno.EROFS or _WRITING.search(f"{source}\n{message}")
    if path.exists() and level == Level.HIDDEN and not writing:
        if is_too_wide(path):
            return sandbox_notices.hidden_folder(path=str(path))
        return blocked("reading", path, resolved, "read") if os.access(path, os.R_OK) else None
    place = nearest_existing(path.parent if removing else path)
    # Under bubblewrap a hidden folder looks missing. One that really is missing needs no advice.
    looks_missing = writing and level == Level.HIDDEN and place in (path, path.parent)
    if (denied or looks_missing) and os.access(place, os.W_OK):
        if is_too_wide(place) or any(is_within(own, [place]) for own in resolved.policy.hidden):
            if removing and os.path.lexists(path):
                return sandbox_notices.blocked_for_good(what="removing", target=str(path))
            return _about_new_path(path, place, resolved)
        return blocked("writing_outside", path, resolved, "write", place)
    return None


def _about_new_path(path: Path, place: Path, resolved: ResolvedAccess) -> Advice:
    """Advice for a new path whose nearest existing folder, `place`, is too wide to allow."""
    if path == place or not is_within(place, [real_home()]):
        return sandbox_notices.blocked_temporary(what="writing", target=str(path))
    new = place / path.parts[len(place.parts)]
    command = resolved.allow_command("write", new)
    return sandbox_notices.blocked_new(
        what="writing", target=str(path), value=str(new), command=command
    )


def _about_allowed_path(path: Path, resolved: ResolvedAccess, *, denied: bool) -> Advice:
    allowed = nearest_entry(path, resolved.for_code)
    if allowed and not allowed.exists():
        return sandbox_notices.allowed_but_missing(path=str(allowed))
    if not denied:
        return None
    if any(f"/.git/{name}" in str(path) for name in git.CONTROLS):
        return sandbox_notices.git_controls_closed()
    if any(hidden.is_relative_to(path.parent) for hidden in resolved.policy.hidden):
        return sandbox_notices.no_new_files(folder=str(path.parent))
    return None


def _quoted(text: str) -> Iterator[str]:
    for match in _QUOTED.finditer(text):
        try:
            yield ast.literal_eval(match[0]) if "\\" in match[0] else match[0][1:-1]
        except (SyntaxError, ValueError):
            continue
