"""What the sandbox blocked, and what to do about it."""

from recoil.render.notices import Wording


def _blocked(what: str, command: str, **_: object) -> str:
    return f"The sandbox blocked {what}. To allow it, ask the user to run: {command}"


WORDING: Wording = {
    "blocked": _blocked,
    "blocked_temporary": "The sandbox blocked {what}. Use $TMPDIR (tempfile.gettempdir()) or the"
    " project.",
    "blocked_new": "The sandbox blocked {what}. Use $TMPDIR, $XDG_CACHE_HOME or the project, or ask"
    " the user to create {value} and run: {command}",
    "user_allowed": "The user has let code {action}. Variables are kept; run it again.",
    "user_refused": "The sandbox blocked it, and the user refused to let code {action}.",
    "private_file": "{path} is in a private folder of the sandbox; for the user it is {real}."
    " Save results in the project.",
    "private_port": "Port {port} is on the sandbox's private network: sessions and scripts reach"
    " it, and the user's browser cannot. For that, the user can start the server in a terminal, or"
    " run this before you start it again: {command}",
}
