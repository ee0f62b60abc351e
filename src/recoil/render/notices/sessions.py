"""The words for actions on a session, by the agent or by the user."""

from recoil.base.text import counted
from recoil.model.notices import Notice
from recoil.model.notices import calls as call_notices
from recoil.model.notices import sessions as kinds
from recoil.model.results import call_text
from recoil.render.notices import Wording, word, word_all


def _user_ran(session: str, cell: int, code: str) -> str:
    return f"The user ran cell {cell} in session {session!r}: {code!r}."


def _usage(session: str) -> str:
    return f"Use it with {word(call_notices.python_call(session=session, code='...'))}."


def _more_items(action: str, session: str | None, offset: int, count: int) -> str:
    where = {"session": session} if session else {}
    more = call_text("session", action=action, **where, offset=offset)
    return f"{count:,} more. Go on with {more}."


def _forked(session: str, parent: str, own_files: bool = False) -> str:
    files = "They share files."
    if own_files:
        files = "It has its own files, at the same paths; adopt keeps it. The network is shared."
    return f"Session {session!r} has a copy of the memory of {parent!r}. {files} {_usage(session)}"


WORDING: Wording = {
    kinds.create_session: 'Use one of those, or make it with session(action="create", name=...).',
    kinds.env_set: lambda names: f"Set {', '.join(names)}.",
    kinds.restarted: "Restarted with Python {version} at {python}; all variables are gone.",
    kinds.exported: lambda count, path: f"Wrote {counted(count, 'cell')} to {path}.",
    kinds.user_ran: _user_ran,
    kinds.user_reverted: "The user reverted files. {said}",
    kinds.user_widened: "The user widened the sandbox. {said}",
    kinds.user_acted: lambda session, action, said: " ".join(
        [f"The user {action} session {session!r}.", *word_all(Notice(**each) for each in said)]
    ),
    kinds.user_did_more: lambda count: (
        f"The user took {counted(count, 'more action')} after those."
    ),
    kinds.session_created: lambda session, version, python: (
        f"Created session {session!r}, with Python {version} at {python}. {_usage(session)}"
    ),
    kinds.session_forked: _forked,
    kinds.session_closed: "Closed session {session!r}.",
    kinds.no_sessions: "There are no sessions yet.",
    kinds.no_variables: "There are no variables yet.",
    kinds.no_history: "No cell has run yet.",
    kinds.more_items: _more_items,
}
