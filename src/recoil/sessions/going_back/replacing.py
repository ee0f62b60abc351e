"""Replacing a cell: where to go back to, and which cells to run from there."""

from dataclasses import dataclass, replace

from recoil.errors import ErrorCode, RecoilError
from recoil.model import commands
from recoil.model.results import Status
from recoil.sessions.context import SessionContext
from recoil.sessions.going_back import destinations
from recoil.sessions.going_back.destinations import Destination
from recoil.sessions.going_back.reruns import EnvUpdate, Rerun
from recoil.sessions.memory.checkpoints import State


@dataclass(frozen=True)
class Replacement:
    """The plan of a replace. Making the plan changes nothing."""

    # None if the replace goes on from where the last one has stopped.
    destination: Destination | None
    steps: list[Rerun | EnvUpdate]
    # The later cells that are not run again, since they had failed.
    failed: list[int]
    # Whether `steps` takes over what the last replace has left undone.
    goes_on: bool


def plan_replacement(session: SessionContext, command: commands.Replace) -> Replacement:
    waiting = _steps_left_undone(session, command.cell)
    for index, step in enumerate(waiting):
        if isinstance(step, Rerun) and step.cell == command.cell:
            updates = [each for each in waiting[:index] if isinstance(each, EnvUpdate)]
            rest = [*updates, _chosen(step, command), *waiting[index + 1 :]]
            return Replacement(None, rest, [], goes_on=True)

    command = replace(command, cell=destinations.present_number(session, command.cell))
    destination = destinations.nearest_before(session, command.cell)
    earlier: list[Rerun | EnvUpdate] = []
    later: list[Rerun | EnvUpdate] = []
    failed, steps = [], earlier
    target = Rerun(command.cell, session.queue.archive.command(command.cell))
    begins_at = destinations.state_before(session, command.cell)
    for state in _states_since(session, destination.checkpoint.state):
        if state.parent is begins_at:
            steps = later
        step = _step_to(session, state)
        if isinstance(step, Rerun) and step.cell == command.cell:
            target = step
        elif isinstance(step, Rerun) and steps is later and step.expected is not Status.OK:
            failed.append(step.cell)
        else:
            steps.append(step)
    _require_repeatable(earlier, command.cell)
    steps = [*earlier, _chosen(target, command), *later, *waiting]
    return Replacement(destination, steps, failed, goes_on=bool(waiting))


def _steps_left_undone(session: SessionContext, cell: int) -> list[Rerun | EnvUpdate]:
    """What a stopped replace has left, if replacing `cell` goes on from there."""
    stopped = session.stopped_replay
    if stopped and cell <= stopped.last_cell and stopped.state in session.timeline.state.lineage():
        return stopped.steps
    return []


def _states_since(session: SessionContext, start: State) -> list[State]:
    """The states that lead from `start` to the present, oldest first."""
    lineage = list(session.timeline.state.lineage())
    return lineage[: lineage.index(start)][::-1]


def _step_to(session: SessionContext, state: State) -> Rerun | EnvUpdate:
    assert state.parent
    if state.cell is None:
        before = state.parent.env
        return EnvUpdate({k: value for k, value in state.env.items() if before.get(k) != value})
    archive = session.queue.archive
    obstacle = sorted(state.outside)
    if any(call.sent for call in state.calls):
        obstacle.append("a tool")
    if state.is_action:
        obstacle.append("values from outside the session")
    command, status = archive.command(state.cell), archive.status(state.cell)
    return Rerun(state.cell, command, status, tuple(obstacle), has_code=not state.is_action)


def _chosen(step: Rerun, command: commands.Replace) -> Rerun:
    """`step` with the caller's code or, if the caller has sent none, with the code that it had."""
    if not (command.code or step.has_code):
        raise RecoilError(
            ErrorCode.INVALID_ARGUMENT,
            f"Cell {step.cell} stands for an action, and has no code to run again.",
            "Send `code` to run in its place.",
        )
    run = replace(
        step.command,
        code=command.code or step.command.code,
        timeout=command.timeout,
        stdin=command.stdin,
        wants_value=command.wants_value,
    )
    return Rerun(step.cell, run, is_chosen=True)


def _require_repeatable(earlier: list[Rerun | EnvUpdate], cell: int) -> None:
    """Refuse unless the cells between the nearest checkpoint and `cell` can all run again."""
    for step in earlier:
        if not isinstance(step, Rerun):
            continue
        if step.obstacle or step.expected not in (Status.OK, Status.ERROR):
            why = f"used {' and '.join(step.obstacle)}" if step.obstacle else "was cut short"
            raise RecoilError(
                ErrorCode.SESSION_ERROR,
                f"Cannot replace cell {cell}: the state before it is no longer kept, and getting "
                f"there takes cell {step.cell}, which {why}.",
                f"Pass replace={step.cell} without code to run that again; then replace this one.",
            )
