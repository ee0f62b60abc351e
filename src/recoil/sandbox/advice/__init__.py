"""Telling from a traceback whether the sandbox caused it, and what would allow it."""

import os
import re
from pathlib import Path

from recoil.sandbox.advice.failure import Failure, allow
from recoil.sandbox.advice.files import about_files
from recoil.sandbox.advice.network import about_network, about_proxy
from recoil.sandbox.resolved_access import ResolvedAccess

_MISSING_KEY = re.compile(r"^KeyError: '(\w+)'$", re.MULTILINE)


def advise(error_text: str, reach: ResolvedAccess, cwd: Path, code: str) -> str | None:
    failure = Failure.read(error_text, cwd)
    advice = (
        about_proxy(failure, reach)
        or about_files(failure, reach)
        or about_network(failure, reach, code)
        or _about_variable(failure, reach)
    )
    # The user will paste this into a terminal.
    return advice if advice and advice.isprintable() else None


def _about_variable(failure: Failure, reach: ResolvedAccess) -> str | None:
    missing = _MISSING_KEY.search(failure.messages)
    name = missing[1] if missing and re.search(r"environ|<frozen os>", failure.text) else ""
    if name in os.environ and name not in {*reach.variables, "VIRTUAL_ENV", "PYTHONPATH"}:
        return allow(f"the server's variable {name}", reach, "env", name)
    return None
