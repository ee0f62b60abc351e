"""The words for what the sandbox blocked, and what to do about it."""

from collections.abc import Callable

from recoil.model.notices import sandbox as kinds
from recoil.render.notices import Wording

_WHAT = {
    "reading": "reading {}",
    "writing": "writing to {}",
    "writing_outside": "writing to {} (the project and $TMPDIR are writable)",
    "removing": "removing or renaming {}",
    "program": "running {}",
    "repository": "the Git repository at {} (to commit, allow write in place of read)",
    "git_filter": "a Git filter that {} defines, so Git refused the files that need it",
    "history": "the Git repository at {} (its files outside the project will look deleted)",
    "socket": "the socket {}",
    "variable": "the server's variable {}",
    "network": "the network",
    "udp": "UDP",
    "connection": "the connection to {}",
    "bypassing_proxy": "a connection to {} that did not use its proxy",
    "hugging_face": "{}, and the models that the user has in their Hugging Face cache",
    "torch": "{}, and the models that the user has in their torch cache",
}


def _blocked(remedy: str) -> Callable[..., str]:
    def words(what: str, target: str = "", **fields: object) -> str:
        attempt = _WHAT[what].format(repr(target) if " " in target else target)  # Code chose it.
        return f"The sandbox blocked {attempt}. {remedy.format(**fields)}"

    return words


WORDING: Wording = {
    kinds.blocked: _blocked("To allow it, ask the user to run: {command}"),
    kinds.blocked_temporary: _blocked("Use $TMPDIR (tempfile.gettempdir()) or the project."),
    kinds.blocked_for_good: _blocked("Ask the user to do it."),
    kinds.blocked_new: _blocked(
        "Use $TMPDIR, $XDG_CACHE_HOME or the project, or ask the user to create {value} and run:"
        " {command}"
    ),
    kinds.hidden_folder: "The sandbox hides {path}. The user can allow a file or folder in it.",
    kinds.allowed_but_missing: (
        "{path} is allowed but does not exist. Ask the user to create it, then restart."
    ),
    kinds.git_controls_closed: (
        "The sandbox keeps .git/hooks and .git/config read-only, so that change was not stored. "
        "Ask the user to make it."
    ),
    kinds.foreign_program: (
        "The sandbox ends 32-bit programs, whose system calls it cannot check. Use a 64-bit build."
    ),
    kinds.no_new_files: (
        "Landlock allows no new files directly in {folder}, which holds Recoil's own files. Use a "
        "folder below it, or ask the user to set RECOIL_HOME elsewhere."
    ),
    kinds.user_allowed: "The user has let code {action}. Variables are kept; run it again.",
    kinds.user_refused: "The sandbox blocked it, and the user refused to let code {action}.",
    kinds.private_file: (
        "{path} is in a private folder of the sandbox; for the user it is {real}. Save results in "
        "the project."
    ),
    kinds.private_port: (
        "Port {port} is on the sandbox's private network: sessions and scripts reach it, and the "
        "user's browser cannot. For that, the user can start the server in a terminal, or run this "
        "before you start it again: {command}"
    ),
}
