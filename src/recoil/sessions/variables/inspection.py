"""Looking at a session's variables from outside, whether or not a cell is running."""

from typing import Any

from recoil.masking import Masker
from recoil.model.commands import Inspect
from recoil.processes.channel import Message
from recoil.sessions.cells.runner import CellRunner
from recoil.sessions.memory.checkpoints import State

_SECONDS = 60


async def inspect(runner: CellRunner, masker: Masker, command: Inspect) -> dict[str, Any]:
    """Describe the variables, masked, with the number of the `cell` after which that is true.

    A copy of the last checkpoint answers, so that no cell waits. The kernel itself answers only
    if it is idle and no checkpoint has its state.
    """
    timeline = runner.timeline
    request = {"op": "variables", "name": command.name, "offset": command.offset}

    async def ask_kernel() -> tuple[Message, State]:
        return await (await runner.ready()).request_within(_SECONDS, request), timeline.state

    is_held = any(each.state is timeline.state for each in timeline.checkpoints.automatic)
    answer = None
    if is_held or runner.turn.locked():
        answer = await timeline.ask_checkpoint(request, _SECONDS)
    if answer is None and (runner.turn.locked() or timeline.kernel is None):
        return {"variables": [], "pending": runner.turn.locked()}
    reply, state = answer or await runner.in_turn(ask_kernel)
    return {**_masked(masker, reply), "cell": next(state.cells(), None)}


def _masked(masker: Masker, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _masked(masker, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(masker, item) for item in value]
    return masker.mask_preview(value) if isinstance(value, str) else value
