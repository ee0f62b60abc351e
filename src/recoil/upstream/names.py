"""The spellings of a tool's name, and the patterns that allow it."""

import difflib
import keyword
import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

from recoil.base.tool_calls import LONG_NAME_PREFIX

_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_]")
_NOT_IN_PATTERNS = re.compile(r"[^A-Za-z0-9_*?]")
_REMEMBERED = 1024


def python_name(name: str) -> str:
    """Make an identifier: `get-sum` becomes `get_sum`, `from` `from_`, and `3d` `n3d`."""
    spelled = _NOT_IN_NAMES.sub("_", name)
    if keyword.iskeyword(spelled):
        return spelled + "_"
    return spelled if spelled.isidentifier() else "n" + spelled


def find(name: str, names: Collection[str]) -> str | None:
    """`name` if it is in `names`, or else the only one of them whose Python spelling is `name`."""
    if name in names:
        return name
    alike = [each for each in names if python_name(each) == name]
    return alike[0] if len(alike) == 1 else None


def attributes(names: Collection[str]) -> dict[str, str]:
    """Map each name to its Python spelling. Names whose spellings collide stay as they are."""
    spelled: dict[str, list[str]] = {}
    for name in names:
        spelled.setdefault(python_name(name), []).append(name)
    return {
        name: spelling if len(alike) == 1 else name
        for spelling, alike in spelled.items()
        for name in alike
    }


def suggestion(name: str, names: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, list(names), n=3)
    return f" Did you mean {' or '.join(close)}?" if close else ""


def split(name: str, servers: Collection[str]) -> tuple[str, str]:
    """The server and the tool in `git.git_log` or `mcp__git__git_log`."""
    ways = _splits(name)
    known = [way for way in ways if way[0] in servers]
    return known[-1] if known else ways[0] if ways else (name, "")


def allows(patterns: Iterable[str], server: str, tool: str) -> bool:
    return any(fnmatchcase(tool, part) for part in _tool_patterns(tuple(patterns), server))


@lru_cache(_REMEMBERED)
def may_allow(patterns: tuple[str, ...], server: str, attribute: str) -> bool:
    """Whether `attribute` could be the Python spelling of an allowed tool.

    Needs no list of tools.
    """
    spellings = (attribute, attribute.removesuffix("_"), attribute.removeprefix("n"))
    return any(
        fnmatchcase(spelling, pattern)
        for part in _tool_patterns(patterns, server)
        for pattern in (part, _NOT_IN_PATTERNS.sub("_", part))
        for spelling in spellings
    )


@lru_cache(_REMEMBERED)
def _tool_patterns(patterns: tuple[str, ...], server: str) -> list[str]:
    """The tool halves of the patterns whose server half matches.

    The halves are matched separately, so that `git.*` does not cover a server called `git.hub`.
    """
    found: list[str] = []
    for pattern in patterns:
        ways = _splits(pattern)
        if not ways and pattern.endswith("*"):
            ways = [(pattern.removeprefix(LONG_NAME_PREFIX), "*")]
        found += [tool for servers, tool in ways if fnmatchcase(server, servers)]
    return found


def _splits(name: str) -> list[tuple[str, str]]:
    separator = "__" if name.startswith(LONG_NAME_PREFIX) else "."
    parts = name.removeprefix(LONG_NAME_PREFIX).split(separator)
    return [(separator.join(parts[:i]), separator.join(parts[i:])) for i in range(1, len(parts))]
