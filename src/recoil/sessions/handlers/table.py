"""The table from a command to its handler."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from recoil.model.commands import Command
from recoil.model.results import Progress
from recoil.sessions.context import SessionContext

Handler = Callable[[SessionContext, Any], Awaitable[Any]]
_Handler = TypeVar("_Handler", bound=Handler)

HANDLERS: dict[type[Command[Any]], Handler] = {}

# Where a handler that waits for a cell reports the cell's progress, if the caller asked for that.
current_progress: ContextVar[Progress | None] = ContextVar("progress", default=None)


def handles(
    kind: type[Command[Any]], *, between_cells: bool = False
) -> Callable[[_Handler], _Handler]:
    """Make a function the handler of a command. With `between_cells`, it waits for its turn."""

    def register(handler: _Handler) -> _Handler:
        def in_turn(session: SessionContext, command: Any) -> Awaitable[Any]:
            return session.between_cells(lambda: handler(session, command))

        HANDLERS[kind] = in_turn if between_cells else handler
        return handler

    return register
