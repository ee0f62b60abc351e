"""The words for changes to files."""

import shlex
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from recoil.base.text import counted
from recoil.model.notices import files as kinds
from recoil.model.notices.files import Paths
from recoil.model.results import call_text
from recoil.render.notices import Wording

REASONS = {
    "edited": "changed since",
    "partly": "put back only as far as someone else's edit",
    "shared": "someone else may have written it; revert with its path does it anyway",
    "busy": "still being written",
    "open": "a process has it open; close it first",
    "not_kept": "its old contents were not kept",
    "not_empty": "holds other files",
    "working_folder": "it is the working folder",
    "forbidden": "no longer writable",
    "tied": "a related file was left",
    "both_changed": "changed on both sides",
    "git_control": "Git's hooks and settings are never adopted",
    "environment": "an environment; install with `packages`",
    # Only in event logs of version 0.1.
    "no_room": "no room to keep its present contents",
}


def author(session: str | None, cell: int | None, is_revert: bool) -> str:
    if is_revert:
        return "a revert"
    return f"cell {cell} of session {session!r}" if cell else str(session)


def _names(paths: Paths) -> str:
    listed = ", ".join(paths["names"])
    return f"{listed} and {paths['more']:,} more" if paths["more"] else listed


def sentence(**lists: Paths) -> str:
    text = "; ".join(f"{verb} {_names(paths)}" for verb, paths in lists.items() if paths["names"])
    return text and f"{text[0].upper()}{text[1:]}."


def with_reasons(left: Sequence[Sequence[str]], all_left: int) -> str:
    """The first of `all_left` paths, each with the reason why it was left."""
    named = [f"{path} ({REASONS.get(why, why)})" for path, why, *_ in left]
    return _names(Paths(names=named, more=all_left - len(left)))


def left_alone(left: Sequence[Sequence[str]], all_left: int) -> str:
    return f"Left alone: {with_reasons(left, all_left)}." if left else ""


def _call(action: str, session: str | None, cell: int | None, **more: Any) -> str:
    where = {"session": None if session == "default" and cell else session, "cell": cell, **more}
    return call_text("session", action=action, **{k: v for k, v in where.items() if v})


def _changed(
    session: str,
    cell: int | None,
    paths: Mapping[str, Paths],
    not_kept: Paths,
    crashed: bool = False,
    **_: object,
) -> str:
    """New files alone need no line, unless a crash leaves the agent unsure of what was done."""
    shown = paths if crashed else {k: paths[k] for k in ("overwritten", "deleted") if k in paths}
    lists = {kind.replace("overwritten", "overwrote"): each for kind, each in shown.items()}
    if not (parts := [sentence(**lists)])[0] and not not_kept["names"]:
        return ""
    if not_kept["names"]:
        reason = "Too large for --file-history-mb or the disk, unreadable, or an environment"
        parts.append(f"{reason}, so not kept: {_names(not_kept)}.")
    parts.append(f"To take back: {_call('revert', session, cell)}.")
    return " ".join(filter(None, parts))


def _destroyed(step: str, deleted: Paths, overwritten: Paths, not_kept: Paths, command: str) -> str:
    parts = [sentence(deleted=deleted, overwrote=overwritten), "Git has no copy."]
    if not_kept["names"]:
        parts.append(f"Too large, unreadable or an environment, so not kept: {_names(not_kept)}.")
    call = _call("revert", step, None)
    return " ".join((*parts, f"If that was not meant, take it back with {call}, or run: {command}"))


def _listed(
    session: str | None,
    cell: int | None,
    is_revert: bool,
    time: float,
    path: str | None,
    offset: int,
    more: int,
    **_: object,
) -> str:
    moment = f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S} UTC"
    text = f"By {author(session, cell, is_revert)}, at {moment}."
    following = _call("changes", session, cell, path=path, offset=offset)
    return f"{text} {more:,} more lines: {following}." if more else text


def _reverted(
    restored: Paths, removed: Paths, left: Sequence[Sequence[str]], all_left: int, project: str
) -> str:
    partly = [path for path, reason, _ in left if reason == "partly"]
    untouched = [each for each in left if each[1] != "partly"]
    lines = [sentence(restored=restored, removed=removed)]
    if partly:
        lines.append(f"{REASONS['partly'].capitalize()}: {', '.join(partly)}.")
    lines = [*filter(None, lines)] or ["No file was changed."]
    if untouched:
        lines.append(left_alone(untouched, all_left - len(partly)))
    elif all_left > len(partly):
        lines.append(f"{all_left - len(partly):,} more did not go back in full.")
    for path, _, record in [each for each in left if each[1] in ("edited", "partly") and each[2]][
        :1
    ]:
        words = ("recoil", "changes", record, "--old", "--path", path, "--project", project)
        lines.append(f"The user can print its old copy with: {shlex.join(words)}")
    return "\n".join(lines)


def _range(since: int | None, name: str | None) -> str:
    if name is not None:
        return f"since checkpoint {name!r}"
    return f"since cell {since} began" if since else "since its start"


def _range_call(action: str, session: str, since: int | None, name: str | None, **more: Any) -> str:
    where = {"session": None if session == "default" else session, "since": since, "name": name}
    given = {key: value for key, value in {**where, **more}.items() if value is not None}
    return call_text("session", action=action, **given)


def _net_listed(
    session: str,
    since: int | None,
    name: str | None,
    steps: int,
    path: str | None,
    offset: int,
    more: int,
) -> str:
    text = (
        f"The net change by {counted(steps, 'step')} of session {session!r} {_range(since, name)}."
    )
    following = _range_call("changes", session, since, name, path=path, offset=offset)
    return f"{text} {more:,} more lines: {following}." if more else text


def _later_changes_stay(
    paths: Paths, session: str, since: int | None, name: str | None, only_cells: bool
) -> str:
    steps = "The undone cells" if only_cells else "The session's later steps"
    revert = _range_call("revert", session, since, name)
    return f"{steps} changed {_names(paths)}. To take back: {revert}."


def _none(session: str | None, cell: int | None) -> str:
    whose = f" by {author(session, cell, False)}" if session else ""
    return f"No change to a file is on record{whose}."


WORDING: Wording = {
    kinds.files_changed: _changed,
    kinds.call_destroyed: _destroyed,
    kinds.files_listed: _listed,
    kinds.net_change_listed: _net_listed,
    kinds.later_changes_stay: _later_changes_stay,
    kinds.files_evicted: lambda paths: (
        f"To stay within --file-history-mb, the only old copy of {_names(paths)} was dropped."
    ),
    kinds.no_net_change: lambda session, since, name: (
        f"No change to a file is on record for session {session!r} {_range(since, name)}."
    ),
    kinds.files_reverted: _reverted,
    kinds.files_stay: lambda paths, session, cell, **_: (
        f"The undone cells changed {_names(paths)}. "
        f"To take back those of cell {cell}: {_call('revert', session, cell)}."
    ),
    kinds.files_forgotten: "Some changes to files stay: their record has made way for newer ones.",
    kinds.files_unrecorded: lambda reason, paths: (
        f"Changes to {_names(paths)} could not be recorded ({reason}), and may not be revertible."
    ),
    kinds.files_left_out: lambda paths: (
        f"Too large to copy in advance, so a change to these may not come back: {_names(paths)}."
    ),
    kinds.files_partial: "File undo was partial ({reason}).",
    kinds.files_missed: "A process refused inspection, so its changes to files were not recorded.",
    kinds.files_maybe_missed: "Some changes to files may not have been recorded ({reason}).",
    kinds.files_unclosed: lambda seconds: (
        "The interpreter ended before it had closed its open files"
        + (f" (it gets {seconds:g} s for that)" if seconds else "")
        + ", so they may be incomplete. Check them; next time, close them in a cell first."
    ),
    kinds.no_file_changes: _none,
}
# For the toolsets that stand in for other servers, whose replies have no such lines.
UNSAID: dict[str, Any] = dict.fromkeys(
    (
        kinds.files_changed,
        kinds.files_missed,
        kinds.files_maybe_missed,
        kinds.files_unrecorded,
        kinds.files_stay,
        kinds.later_changes_stay,
        kinds.files_evicted,
        kinds.files_left_out,
    ),
    "",
)
