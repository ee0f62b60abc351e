"""The words for the loss of a cluster's node."""

from recoil.model.notices import cluster as kinds
from recoil.model.results import call_text
from recoil.render.notices import Wording

_LOST = (
    "Node {node} was lost: it died, or Recoil's process on it did. "
    "The memory, checkpoints and history of session {session!r} are gone."
)
_MAY_HAVE_RUN = "A cell that was sent may have run, in part or whole, and is not run again."


WORDING: Wording = {
    kinds.node_lost: _LOST,
    kinds.node_lost_cell: lambda may_have_run, **loss: (
        f"{_LOST.format(**loss)} {_MAY_HAVE_RUN if may_have_run else 'The cell did not run.'}"
    ),
    kinds.resume_elsewhere: lambda session: (
        "Bring a save back on another node with "
        f"{call_text('session', action='resume', session=session, name='...')}, "
        "or send code to start empty."
    ),
    kinds.node_replaced: "Its node was lost, so the session started afresh on node {node}.",
}
