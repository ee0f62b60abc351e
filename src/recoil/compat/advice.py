"""Recoil's notices name its own tools. These reword them for a toolset that lists others."""

import re
from collections.abc import Iterable

_INSTALL_CALL = re.compile(r'packages\(action="install", packages=\["([^"]+)"\]\)')
_POLL_CALL = re.compile(r"\bpython\(session=")


def installing_with(template: str, notices: Iterable[str]) -> tuple[str, ...]:
    """`template` has `{}` for the package."""
    return tuple(_INSTALL_CALL.sub(lambda found: template.format(found[1]), n) for n in notices)


def polling_with(opening: str, notices: Iterable[str]) -> tuple[str, ...]:
    """`opening` is a call up to the value of its session argument."""
    return tuple(_POLL_CALL.sub(opening, notice) for notice in notices)
