"""The `session` tool: each action is a command of the table in `model/commands.py`."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field

from recoil.model.actions import command_for
from recoil.model.commands import ACTIONS, DEFAULT_SESSION
from recoil.model.results import Result
from recoil.server.tool import Arguments, Tool, ToolContext, parse_variables
from recoil.server.tools.session_replies import Replies

# The `python` tool runs and polls cells, and only the library can pass values.
_ACTIONS = [each for each in ACTIONS if each not in ("run", "replace", "poll", "set", "get")]
# These have no other use for `name`, so it may name their session.
_TAKE_SESSION_AS_NAME = ("close", "restart", "interrupt")


def _known(action: str) -> str:
    if action not in _ACTIONS:
        raise ValueError(f"Input should be one of {', '.join(map(repr, _ACTIONS))}")
    return action


class SessionArguments(Arguments):
    """The arguments of all the `session` tool's actions together."""

    action: Annotated[str, AfterValidator(_known)] = Field(json_schema_extra={"enum": [*_ACTIONS]})
    session: str | None = Field(None, description="The session to act on; default: 'default'")
    name: str | None = Field(
        None, description="Of the new session, fork, checkpoint, save or variable"
    )
    project: str | None = Field(None, description="create: working folder")
    environment: str | None = Field(None, description="create: name or path")
    env: list[str] | None = Field(None, description="create, set_env: KEY=value")
    replay: list[int] = Field([], max_length=1000, description="restart: cells to run again")
    cell: int | None = Field(
        None, description="undo: go to before it; interrupt, output, changes, revert"
    )
    since: int | None = Field(
        None, ge=0, description="changes, revert: all from this cell on; 0: ever"
    )
    offset: int = Field(0, ge=0, description="output, history, variables, list")
    steps: int = Field(1, ge=1, description="undo")
    path: str | None = Field(
        None, description="export (.ipynb, .py, .html), changes, revert, adopt"
    )
    files: bool | None = Field(
        None, description="undo, restore: files too. fork: false shares them"
    )


async def _handle(call: ToolContext, arguments: SessionArguments) -> Result:
    given = arguments.given()
    action = given.pop("action")
    session = _take_session(action, given)
    if not given.get("cell"):  # Some clients fill in 0 for none.
        given.pop("cell", None)
    if given.get("since") == 0 and (
        action not in ("changes", "revert") or {"cell", "name"} & {*given}
    ):
        del given["since"]
    if given.get("files") is False and action != "fork":
        del given["files"]
    if "env" in given:
        given["env"] = parse_variables(given["env"])
    if "replay" in given:
        given["replay"] = tuple(given["replay"])
    command = command_for(action, given, wait=call.wait())
    answer = await call.runtime.send(session, command, call.progress)
    replies = Replies(call.runtime, session or DEFAULT_SESSION, arguments.offset)
    return await replies.reply(command, answer)


def _take_session(action: str, given: dict[str, Any]) -> str | None:
    """Remove from `given` the argument that names the session to act on, and return its value."""
    session: str | None = given.pop("session", None)
    if action == "create" and session:
        given.setdefault("name", session)
    elif action in _TAKE_SESSION_AS_NAME and session in (None, given.get("name")):
        session = given.pop("name", None)
    return session


TOOL = Tool(
    "session",
    "Manage sessions. undo: back to before the last cells, or any cell. redo: forward again. "
    "checkpoint, restore: keep memory under a name, return to it. fork: a copy with its own "
    "files, to try something. adopt: take a fork's (name) memory and files. "
    "These restore all of memory. changes, revert: list, diff (path) or take back what the latest "
    "step, or all since a cell or checkpoint (name), did to files. "
    "save, resume: variables on disk, across restarts. variables: what is defined. output: page "
    "through a cell's long output. history, export: the cells that led to the present state. "
    "reload: bring edited project modules up to date, keeping all state.",
    SessionArguments,
    _handle,
)
