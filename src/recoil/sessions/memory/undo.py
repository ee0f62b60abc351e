"""How far back a session can go, and what going there cannot take back."""

import math

from recoil.base.tool_calls import tally
from recoil.errors import ErrorCode, RecoilError
from recoil.model.notices import Notice
from recoil.model.notices import undo as undo_notices
from recoil.sessions.memory.checkpoints import Checkpoint, State
from recoil.sessions.memory.timeline import Timeline

_NAMED_TOOLS = 30


def checkpoint_before(timeline: Timeline, steps: int, steps_kept: int | None) -> Checkpoint:
    """The checkpoint from before the last `steps` cells."""
    timeline.require_fork()
    named = timeline.checkpoints.named.values()
    by_state = {each.state: each for each in timeline.checkpoints.along(timeline.state)}
    before_cells = (state.parent for state in timeline.state.lineage() if state.cell)
    most_steps = math.inf if steps_kept is None else steps_kept
    reachable = {
        count: by_state[state]
        for count, state in enumerate(before_cells, 1)
        # The oldest copy lingers until the newest has arrived, but that must not show.
        if state and state in by_state and (count <= most_steps or by_state[state] in named)
    }
    if steps in reachable:
        return reachable[steps]
    if not reachable:
        reason = "no earlier state is kept" if timeline.automatic else "checkpoints are off"
        next_step = "It can go back 0 steps; use restore or restart instead."
    else:
        reason, furthest = "that state is not kept", max(reachable)
        most = (
            ", ".join(map(str, reachable)) if furthest > len(reachable) else f"at most {furthest}"
        )
        next_step = f"It can go back {most} {'steps' if furthest > 1 else 'step'}."
    raise RecoilError(ErrorCode.SESSION_ERROR, f"Cannot undo {steps}: {reason}.", next_step)


def named_checkpoint(timeline: Timeline, session: str, name: str) -> Checkpoint:
    timeline.require_fork()
    named = timeline.checkpoints.named
    if name not in named:
        raise RecoilError(
            ErrorCode.SESSION_ERROR,
            f"Session {session!r} has no checkpoint {name[:80]!r}.",
            f"It has: {', '.join(named)}." if named else "Make one with checkpoint.",
        )
    return named[name]


def name_lasting_calls(present: State, target: State) -> list[Notice]:
    """A notice of the tool calls made since `target`, if there were any."""
    kept = set(target.lineage())
    left = [state for state in present.lineage() if state not in kept]
    calls = [call for state in reversed(left) for call in state.calls if call.sent]
    return [undo_notices.lasting_calls(tally=tally(calls, _NAMED_TOOLS))] if calls else []
