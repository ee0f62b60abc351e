"""The client that the current task works for.

A call that was cancelled on purpose and one whose client disconnected both reach the call's task
as a cancellation. The first interrupts the call's cell. After the second, a kept runtime lets the
cell go on for the next client.
"""

from contextvars import ContextVar


class Requester:
    """An MCP client, a `recoil run`, or on a cluster's node the server."""

    def __init__(self, *, waits_forever: bool = False) -> None:
        # MCP clients do not: they cancel a call that takes about a minute.
        self.waits_forever = waits_forever
        # Set before its calls are cancelled, if their cells are to go on.
        self.has_left = False


# Set in the task of each call, and inherited by the tasks that it starts.
current_requester: ContextVar[Requester | None] = ContextVar("current_requester", default=None)


def requester_has_left() -> bool:
    requester = current_requester.get()
    return requester is not None and requester.has_left
