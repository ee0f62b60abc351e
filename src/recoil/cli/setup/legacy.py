"""Recognising the servers that Recoil's compatibility toolsets replace."""

import re
from collections.abc import Iterator

from recoil.cli.setup.entries import Entry, starts_recoil, variables_of, words_of

_TOOLSET_OF_NAME = {
    "mcp-code-executor": "mcp-code-executor",
    "mcp-python-executor": "python-executor",
    "python-executor": "python-executor",
    "mcp-py3repl": "py3repl",
    "py3repl": "py3repl",
    "code-executor-mcp": "code-executor-mcp",
}
# Only the variables that no other server is likely to have.
_TOOLSET_OF_VARIABLE = {
    "CODE_STORAGE_DIR": "mcp-code-executor",
    "VENVS_BASE_PATH": "python-executor",
    "DEFAULT_VENV_NAME": "python-executor",
    "CODE_EXECUTOR_CONFIG_PATH": "code-executor-mcp",
}
_SCRIPT = re.compile(r"\.([cm]?js|ts|py|sh)$")
_FOLDER = re.compile(r"[/\\~.$%]|[A-Za-z]:")
_NAMES_THE_PROGRAM = ("--directory", "--project", "--from", "--prefix", "node")
# A version, a tag, an extension, or the branch in the name of a downloaded archive.
_SUFFIX = re.compile(r"(-main|-master|-server)?([@:=.].*)?$")
# In `SERVER/.venv/bin/python`, the name is this far from the end.
_DEEPEST_NAME = 4
_ASSIGNMENT = re.compile(r"(?:--env=)?([A-Z_][A-Z0-9_]*)=(.*)", re.DOTALL)


def toolset_replacing(name: str, entry: Entry) -> str | None:
    """The toolset for the server that `entry` starts, if it is one of the four."""
    if starts_recoil(entry) or not words_of(entry):
        return None
    toolsets = [
        *map(_TOOLSET_OF_NAME.get, _program_names(words_of(entry))),
        *map(_TOOLSET_OF_VARIABLE.get, variables_of(entry)),
    ]
    # Anybody might call a server python-executor.
    if _plain(name) != "python-executor" or "EXECUTION_TIMEOUT_MS" in variables_of(entry):
        toolsets.append(_TOOLSET_OF_NAME.get(_plain(name)))
    return next(filter(None, toolsets), None)


def variables_in_arguments(entry: Entry) -> dict[str, str]:
    """Those given as in `docker run -e NAME=value` or `env NAME=value`."""
    matches = map(_ASSIGNMENT.fullmatch, words_of(entry))
    return {match[1]: match[2] for match in matches if match}


def _program_names(words: list[str]) -> Iterator[str]:
    """Names of packages, images and scripts. A folder that another server works on is not one."""
    for previous, word in zip([None, *words], words, strict=False):
        is_program = previous is None or previous in _NAMES_THE_PROGRAM or _SCRIPT.search(word)
        if is_program or not (_FOLDER.match(word) or _ASSIGNMENT.match(word)):
            parts = re.split(r"[/\\\s]+", word)[-_DEEPEST_NAME:]
            yield from map(_plain, reversed(parts))


def _plain(name: str) -> str:
    return _SUFFIX.sub("", name.lower().replace("_", "-"), count=1)
