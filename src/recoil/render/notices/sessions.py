"""The words for actions on a session, by the agent or by the user."""

from recoil.model.notices import sessions as kinds
from recoil.render.notices import Wording, counted


def _user_ran(session: str, cell: int, code: str) -> str:
    return f"The user ran cell {cell} in session {session!r}: {code!r}."


WORDING: Wording = {
    kinds.create_session: 'Use one of those, or make it with session(action="create", name=...).',
    kinds.env_set: lambda names: f"Set {', '.join(names)}.",
    kinds.restarted: "Restarted with Python {version} at {python}; all variables are gone.",
    kinds.replayed: lambda cells: (
        f"Ran again as {', '.join(f'cell {cell} ({status})' for cell, status in cells)}."
    ),
    kinds.exported: lambda count, path: f"Wrote {counted(count, 'cell')} to {path}.",
    kinds.user_ran: _user_ran,
    kinds.user_reverted: "The user reverted files. {said}",
    kinds.user_widened: "The user widened the sandbox. {said}",
    kinds.user_acted: lambda session, action, said: " ".join(
        [f"The user {action} session {session!r}.", *said]
    ),
}
