"""Recoil's hooks in a client's settings, which may hold the user's own hooks too.

Setup treats its hooks in one file as one entry: the file's table of hooks without the others.
"""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from recoil.base.installation import program
from recoil.cli.setup.clients import HOOKS, Client, ConfigFile
from recoil.cli.setup.entries import Entry, EntryLocation, location_variables
from recoil.config.documents import Document
from recoil.errors import ErrorCode, RecoilError
from recoil.hooks.events import DEFAULT_CLIENT, DIALECTS, Moment

_RUNS_RECOIL = re.compile(r"""(^|[/\s'"])recoil['"]? hook(\s|$)""")
_SECONDS = 60
# The settings of `recoil serve` that the hooks must share, since both write to one history.
_SHARED_SETTINGS = ("file_history_mb", "history_days")


def location(client: Client, project: Path | None) -> EntryLocation:
    """Where the client's hooks are: the user's, or else those of `project`."""
    assert client.hook_files
    of_user, in_project = client.hook_files
    place = ConfigFile(project / in_project, (), project) if project else ConfigFile(of_user, ())
    return EntryLocation(client, place, HOOKS)


def wanted(client: Client, flags: Mapping[str, object]) -> Entry:
    """The hooks that run this installation. `flags` are those of the client's Recoil server."""
    variables = location_variables()
    variables |= {
        f"RECOIL_{key.upper()}": str(flags[key]) for key in _SHARED_SETTINGS if key in flags
    }
    words = [
        *program(),
        "hook",
        *([] if client.name == DEFAULT_CLIENT else ["--client", client.name]),
    ]
    if variables:
        words[:0] = ["env", *(f"{name}={value}" for name, value in variables.items())]
    hook = {
        "type": "command",
        # Not even an installation that has been removed may fail a call.
        "command": f"{shlex.join(words)} || true",
        "timeout": _SECONDS * 1000 if client.name == "gemini" else _SECONDS,
    }
    dialect, calls = DIALECTS[client.name], (Moment.BEFORE_CALL, Moment.AFTER_CALL)
    return {
        event: [{**({"matcher": dialect.matcher} if moment in calls else {}), "hooks": [hook]}]
        for event, moment in dialect.events.items()
    }


def read_entry(document: Document, slot: EntryLocation) -> Any:
    """What the file has at `slot`: a server's entry, or Recoil's hooks. None if it has nothing."""
    if not slot.is_hooks:
        return document.get(slot.keys)
    table = document.table(slot.keys)
    own = {event: _groups(groups, of_recoil=True) for event, groups in table.items()}
    return {event: groups for event, groups in own.items() if groups} or None


def with_entry(document: Document, slot: EntryLocation, entry: Entry | None) -> Document:
    """A copy of the file with `entry` at `slot`. The user's own hooks stay, and come first."""
    if not slot.is_hooks:
        return document.with_value(slot.keys, entry)
    present, entry = read_entry(document, slot) or {}, entry or {}
    for event in entry | present:
        groups = document.get((HOOKS, event))
        if not isinstance(groups, list | None):
            cause = f"In {document.path}, {HOOKS}.{event} is not a list."
            raise RecoilError(ErrorCode.FILE_ERROR, cause, "Correct it, then run setup again.")
        if present.get(event) != entry.get(event):
            groups = _groups(groups, of_recoil=False) + entry.get(event, [])
            document = document.with_value((HOOKS, event), groups or None)
    return document if document.table(slot.keys) else document.with_value(slot.keys, None)


def _groups(groups: object, *, of_recoil: bool) -> list[Any]:
    """An event's groups with only Recoil's hooks in them, or with only the others."""
    chosen = []
    for group in groups if isinstance(groups, list) else ():
        hooks = group.get("hooks") if isinstance(group, dict) else None
        if not (isinstance(hooks, list) and any(map(_is_recoils, hooks))):
            chosen += [] if of_recoil else [group]
        elif kept := [hook for hook in hooks if _is_recoils(hook) == of_recoil]:
            chosen.append(group | {"hooks": kept})
    return chosen


def _is_recoils(hook: object) -> bool:
    return isinstance(hook, dict) and bool(_RUNS_RECOIL.search(str(hook.get("command"))))
