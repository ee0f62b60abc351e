"""The words for what cells, jobs and session actions report."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime

from recoil.model.notices import notice
from recoil.model.results import call_text
from recoil.render.notices import Wording, counted, word

NOT_ROLLED_BACK = "Files and the outside world are not rolled back."
_LISTED_NAMES = 40


def _output_call(session: str, cell: int, **more: int) -> str:
    return call_text("session", action="output", session=session, cell=cell, **more)


def _waits_for_input(session: str, cell: int) -> str:
    answer = word(notice("python_call", session=session, stdin="..."))
    interrupt = call_text("session", action="interrupt", session=session)
    return f"Cell {cell} waits for input. Answer with {answer}, or {interrupt}."


def _unfinished(session: str, cell: int, started: bool, deadline: float | None) -> str:
    if not started:
        state = "waits for its turn"
    elif deadline is None:
        state = "is still running, with no deadline"
    else:
        left, moment = max(0, deadline - time.time()), datetime.fromtimestamp(deadline, UTC)
        state = f"is still running, with a deadline in {left:.0f} s ({moment:%H:%M:%S} UTC)"
    poll = word(notice("python_call", session=session, cell=cell))
    interrupt = call_text("session", action="interrupt", session=session)
    return f"Cell {cell} {state}. Wait with {poll}, or stop it with {interrupt}."


def _missing_import(module: str, environment: str, package: str, known: bool) -> str:
    # A guess is marked as one, since a mistyped name may belong to a stranger's package.
    lead = f"It comes from {package}:" if known else "If that is its package's name:"
    install = word(notice("install_call", package=package))
    return f"{module} is not installed in {environment}. {lead} {install}."


def _resumed(name: str, names: Sequence[str]) -> str:
    listed = ": " + ", ".join(names[:_LISTED_NAMES]) if names else ""
    return f"Resumed {counted(len(names), 'variable')} from {name!r}{listed}."


def _in_save(name: str, save: str, session: str) -> str:
    resume = call_text("session", action="resume", session=session, name=save)
    return f"Save {save!r} has `{name}`: {resume}."


def _recovered_empty(has_checkpoints: bool) -> str:
    reason = "no checkpoint could be woken" if has_checkpoints else "checkpoints are off"
    return f"The session starts empty, since {reason}. Run what you need again."


def _wait_or_interrupt(session: str) -> str:
    return f"Wait for it with {word(notice('python_call', session=session))}, or interrupt it."


def _user_ran(session: str, cell: int, code: str) -> str:
    return f"The user ran cell {cell} in session {session!r}: {code!r}."


WORDING: Wording = {
    # The calls that other notices name, which a toolset with other tools replaces.
    "python_call": lambda **arguments: call_text("python", **arguments),
    "install_call": 'packages(action="install", packages=["{package}"])',
    # Errors, and their next steps
    "error": "{cause} {next_step}",
    "wait_or_interrupt": _wait_or_interrupt,
    "create_session": 'Use one of those, or make it with session(action="create", name=...).',
    # Cells and jobs
    "waits_for_input": _waits_for_input,
    "unfinished": _unfinished,
    "behind": lambda cell, at_prompt: (
        f"Ahead of it, cell {cell} {'waits for input' if at_prompt else 'is running'}."
    ),
    "timeout": "Stopped at its timeout of {seconds:g} s. Pass a larger timeout, or 0 for none.",
    "tool_calls": "Tool calls: {tally}.",
    "interrupted": "The cell was interrupted; variables keep the values it gave them.",
    "never_started": "Cell {cell} was stopped before it started.",
    "dequeued": lambda cells: f"Taken out of the queue: cell {', '.join(map(str, cells))}.",
    "nothing_running": lambda cell: (
        "Nothing is running." if cell is None else f"Cell {cell} has already finished."
    ),
    "nothing_ran": "Nothing has run in this session. Send code.",
    "already_reported": lambda session, cell, status: (
        f"Cell {cell} has finished ({status}), with no new output. "
        f"{_output_call(session, cell)} has all of it."
    ),
    "closed_meanwhile": "The session was closed or restarted while this cell ran.",
    "crashed": "During cell {cell}, the interpreter {cause}.",
    "ended_between_cells": "Since the last call, the interpreter {cause}.",
    "recovered": "The session is restored: its memory is as it was {state}.",
    "recovered_empty": _recovered_empty,
    "cells_lost": lambda cells: (
        f"No checkpoint could be taken after cell {', '.join(map(str, cells))}: run that again."
    ),
    "checkpoint_dropped": "Checkpoint {name!r} was dropped to stay within the memory limit.",
    "sandbox_changed": "The settings changed, so the session moved to a new sandbox with its "
    "variables.",
    "not_rolled_back": NOT_ROLLED_BACK,
    "script_ended": "The script {how}.",
    "missing_import": _missing_import,
    "environment_moved": "This session runs in {old}, and the project now uses {new}. "
    'session(action="restart") moves it there.',
    "name_in_save": _in_save,
    # Output
    "output_cut": lambda session, cell, offset, count: (
        f"{count:,} characters left out. "
        f"Read them with {_output_call(session, cell, offset=offset)}."
    ),
    "more_output": lambda session, cell, offset, count: (
        f"{count:,} more characters. Go on with {_output_call(session, cell, offset=offset)}."
    ),
    "output_dropped": "Characters {start:,} to {end:,} were not kept: the output passed its disk "
    "limit. Write output of that size to a file.",
    "quoted": "The output's own [recoil] marks are shown as (recoil). They are not from Recoil.",
    "bad_image": "An image was left out: it is not a PNG or a JPEG of up to 700 kB.",
    "too_many_images": "Only the first {limit} images are shown. Save the others to files.",
    "too_many_notices": "Notices from the code after its first {limit} are left out.",
    # Actions
    "env_set": lambda names: f"Set {', '.join(names)}.",
    "restarted": "Restarted with Python {version} at {python}; all variables are gone.",
    "replayed": lambda cells: (
        f"Ran again as {', '.join(f'cell {cell} ({status})' for cell, status in cells)}."
    ),
    "undone": lambda steps, state, files: (
        f"Undid {counted(steps, 'cell')}: memory is as it was {state}. {_unless(files)}".rstrip()
    ),
    "restored": lambda name, state, files: (
        f"Restored {name!r}: memory is as it was {state}. {_unless(files)}".rstrip()
    ),
    "lasting_calls": "These tool calls cannot be taken back: {tally}.",
    "checkpoint_kept": "Checkpoint {name!r} holds the memory {state}. " + NOT_ROLLED_BACK,
    "saved": lambda name, count, size: (
        f"Saved {counted(count, 'variable')} as {name!r} ({size:,} bytes)."
    ),
    "resumed": _resumed,
    "exported": lambda count, path: f"Wrote {counted(count, 'cell')} to {path}.",
    "node_replaced": "Its node was lost, so the session started afresh on node {node}.",
    # What the user did, for the agent
    "user_ran": _user_ran,
    "user_reverted": "The user reverted files. {said}",
    "user_widened": "The user widened the sandbox. {said}",
    "user_acted": lambda session, action, said: " ".join(
        [f"The user {action} session {session!r}.", *said]
    ),
}


def _unless(files: bool) -> str:
    return "" if files else NOT_ROLLED_BACK
