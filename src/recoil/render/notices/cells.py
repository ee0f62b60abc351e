"""The words for running cells and jobs."""

import time
from datetime import UTC, datetime

from recoil.model.notices import calls as call_notices
from recoil.model.notices import cells as kinds
from recoil.model.results import call_text
from recoil.render.notices import Wording, word


def _waits_for_input(session: str, cell: int) -> str:
    answer = word(call_notices.python_call(session=session, stdin="..."))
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
    poll = word(call_notices.python_call(session=session, cell=cell))
    interrupt = call_text("session", action="interrupt", session=session)
    return f"Cell {cell} {state}. Wait with {poll}, or stop it with {interrupt}."


def _wait_or_interrupt(session: str) -> str:
    return f"Wait for it with {word(call_notices.python_call(session=session))}, or interrupt it."


WORDING: Wording = {
    kinds.error: lambda cause, next_step: f"{cause} {next_step}".rstrip(),
    kinds.wait_or_interrupt: _wait_or_interrupt,
    kinds.waits_for_input: _waits_for_input,
    kinds.unfinished: _unfinished,
    kinds.behind: lambda cell, at_prompt: (
        f"Ahead of it, cell {cell} {'waits for input' if at_prompt else 'is running'}."
    ),
    kinds.timeout: "Stopped at its timeout of {seconds:g} s. Pass a larger timeout, or 0 for none.",
    kinds.tool_calls: "Tool calls: {tally}.",
    kinds.interrupted: "The cell was interrupted; variables keep the values it gave them.",
    kinds.never_started: "Cell {cell} was stopped before it started.",
    kinds.dequeued: lambda cells: f"Taken out of the queue: cell {', '.join(map(str, cells))}.",
    kinds.nothing_running: lambda cell: (
        "Nothing is running." if cell is None else f"Cell {cell} has already finished."
    ),
    kinds.nothing_ran: "Nothing has run in this session. Send code.",
    kinds.closed_meanwhile: "The session was closed or restarted while this cell ran.",
    kinds.script_ended: "The script {how}.",
    kinds.no_file_variable: (
        "A cell has no __file__. Use pathlib.Path.cwd(), or run the code from a file with %run."
    ),
    kinds.flush_failed: "What was written to {name} is not all on disk: {reason}.",
    kinds.call_cancelled: (
        "Your client cancelled the call that ran cell {cell}, so the cell was interrupted. "
        "If the client timed out, pass a shorter wait."
    ),
    kinds.job_cancelled: (
        "Your client cancelled the call that ran {job}, so it was stopped. "
        "If the client timed out, pass a shorter wait."
    ),
}
