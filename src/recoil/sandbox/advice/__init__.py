"""Telling from a traceback whether the sandbox caused it, and what would allow it."""

import os
import re
from pathlib import Path

from recoil.render.notices import word
from recoil.sandbox.advice.failure import Advice, Failure, allow
from recoil.sandbox.advice.files import about_files, about_git
from recoil.sandbox.advice.network import about_models, about_network, about_proxy
from recoil.sandbox.resolved_access import ResolvedAccess

_MISSING_KEY = re.compile(r"^KeyError: '(\w+)'$", re.MULTILINE)
# Output of code that went well is read only if it has one of these. A regex would be slower.
_SIGNS = (
    *("denied", "read-only file", "no such file", "not a git repo", "recoil sandbox"),
    *("resol", "unreachable", "connect", "not known", "dns error", "eai_again", "dial tcp"),
)


def advise(
    error_text: str, resolved: ResolvedAccess, cwd: Path, code: str, *, failed: bool
) -> Advice:
    if not failed and not any(map(error_text.lower().__contains__, _SIGNS)):
        return None
    failure = Failure.read(error_text, cwd)
    advice = (
        about_models(failure, resolved)
        or about_proxy(failure, resolved)
        or about_git(failure, resolved)
        or about_files(failure, resolved)
        or about_network(failure, resolved, code)
        or _about_variable(failure, resolved)
    )
    # The user will paste this into a terminal.
    return advice if advice and word(advice).isprintable() else None


def _about_variable(failure: Failure, resolved: ResolvedAccess) -> Advice:
    missing = _MISSING_KEY.search(failure.messages)
    name = missing[1] if missing and re.search(r"environ|<frozen os>", failure.text) else ""
    if name in os.environ and name not in {*resolved.variables, "VIRTUAL_ENV", "PYTHONPATH"}:
        return allow(f"the server's variable {name}", resolved, "env", name)
    return None
