"""Telling whether the sandbox caused a failure, and what would allow it."""

import os
import re

from recoil.sandbox.advice.failure import Advice, Failure, blocked
from recoil.sandbox.advice.files import about_files
from recoil.sandbox.advice.git import about_git
from recoil.sandbox.advice.network import about_models, about_network, about_proxy
from recoil.sandbox.advice.programs import about_programs
from recoil.sandbox.resolved_access import ResolvedAccess

_MISSING_KEY = re.compile(r"^KeyError: '(\w+)'$", re.MULTILINE)


def advise(failure: Failure, resolved: ResolvedAccess, code: str) -> Advice:
    advice = (
        about_models(failure, resolved)
        or about_proxy(failure, resolved)
        or about_git(failure, resolved)
        or about_programs(failure, resolved)
        or about_files(failure, resolved)
        or about_network(failure, resolved, code)
        or _about_variable(failure, resolved)
    )
    # Code chooses the path or the host, and the user will paste the command into a terminal.
    is_safe = advice and all(str(value).isprintable() for value in advice.fields.values())
    return advice if is_safe else None


def _about_variable(failure: Failure, resolved: ResolvedAccess) -> Advice:
    missing = _MISSING_KEY.search(failure.messages)
    name = missing[1] if missing and re.search(r"environ|<frozen os>", failure.text) else ""
    if name in os.environ and name not in {*resolved.variables, "VIRTUAL_ENV", "PYTHONPATH"}:
        return blocked("variable", name, resolved, "env")
    return None
