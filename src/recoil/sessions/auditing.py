"""Writing the audit line of a command."""

from collections.abc import Awaitable, Callable

from recoil.audit.calls import AuditedCall, current_correlation_id
from recoil.model import commands
from recoil.model.command_result import CommandResult
from recoil.model.commands import Answer, Command
from recoil.sessions.services import Services


async def audited(
    services: Services,
    session: str | None,
    command: Command[Answer],
    carry_out: Callable[[], Awaitable[Answer]],
) -> Answer:
    """Carry out `command`, with the line that the same request would get as a tool call.

    A command that is part of a tool call is covered by the line of that call.
    """
    if command.action is None or current_correlation_id.get():
        return await carry_out()
    is_cell = isinstance(command, commands.Run | commands.Poll)
    with AuditedCall(
        services.audit,
        "python" if is_cell else "session",
        session=session,
        code=command.code if isinstance(command, commands.Run) else None,
        owner=services.configuration.owner,
        action=None if is_cell else command.action,
        via="page" if command.actor == "user" else "library",
    ) as call:
        answer = await carry_out()
        if isinstance(answer, CommandResult):
            call.answered(answer)
        return answer
