"""What the agent is told of the commands that the user sends."""

from typing import Any

from recoil.model import commands
from recoil.model.command_result import CommandResult
from recoil.model.notices import Notice
from recoil.model.notices import sessions as session_notices

_CODE_CHARS = 200


def describe_user_action(
    session: str, command: commands.Command[Any], answer: object
) -> Notice | None:
    """The notice that tells the agent of `command`, or None if the command changes nothing."""
    report = answer if isinstance(answer, CommandResult) else CommandResult()
    said: list[dict[str, Any]] = []
    match command:
        case commands.Replace(dry_run=True):
            return None
        case commands.Replace(code=code, cell=cell):
            action = f"replaced cell {cell} with {_shortened(code)!r} in"
            said = [vars(notice) for notice in report.notices]
        case commands.Run(code=code):
            shown = _shortened(code)
            return session_notices.user_ran(session=session, cell=report.cell, code=shown)
        case commands.Poll(stdin=str()):
            action = f"answered the prompt of cell {report.cell} in"
        case commands.Interrupt() if report.cell:
            action = f"interrupted cell {report.cell} in"
        case commands.Fork():
            action = f"made the fork {answer!r} of"
        case commands.Close():
            action = "closed"
        case commands.Poll() | commands.Interrupt() | commands.ReadOutput():
            return None
        case _ if report.notices:
            action, said = "acted on", [vars(notice) for notice in report.notices]
        case _:
            return None
    return session_notices.user_acted(session=session, action=action, said=said)


def _shortened(code: str) -> str:
    return code if len(code) <= _CODE_CHARS else code[:_CODE_CHARS] + "..."
