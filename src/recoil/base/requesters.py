"""Telling a call that was cancelled on purpose from one whose client only disconnected.

Both reach the call's task as a cancellation. The first interrupts the call's cell. After the
second, a kept runtime lets the cell go on for the next client.
"""

from contextvars import ContextVar


class Requester:
    """The client that a call is for. Set `has_left` before cancelling its calls."""

    has_left = False


# Set in the task of each call, and inherited by the tasks that it starts.
current_requester: ContextVar[Requester | None] = ContextVar("current_requester", default=None)


def requester_has_left() -> bool:
    requester = current_requester.get()
    return requester is not None and requester.has_left
