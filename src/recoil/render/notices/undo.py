"""The words for undo, restore and named checkpoints."""

from recoil.base.text import counted
from recoil.model.notices import undo as kinds
from recoil.render.notices import Wording

NOT_ROLLED_BACK = "Files and the outside world are not rolled back."


def _unless(files: bool) -> str:
    return "" if files else NOT_ROLLED_BACK


WORDING: Wording = {
    kinds.undone: lambda steps, state, files: (
        f"Undid {counted(steps, 'cell')}: memory is as it was {state}. {_unless(files)}".rstrip()
    ),
    kinds.restored: lambda name, state, files: (
        f"Restored {name!r}: memory is as it was {state}. {_unless(files)}".rstrip()
    ),
    kinds.redone: "Redone: memory is as it was {state}. Another redo returns from here.",
    kinds.no_redo: "This cannot be redone. {cause}",
    kinds.jobs_stopped: lambda names: f"Stopped, since they began later: {', '.join(names)}.",
    kinds.lasting_calls: "These tool calls cannot be taken back: {tally}.",
    kinds.checkpoint_kept: "Checkpoint {name!r} holds the memory {state}. " + NOT_ROLLED_BACK,
    kinds.not_rolled_back: NOT_ROLLED_BACK,
}
