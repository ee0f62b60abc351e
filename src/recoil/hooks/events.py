"""The clients' hook events, read into one form."""

import hashlib
import json
import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any


class Moment(Enum):
    """What a hook marks."""

    SESSION_START = auto()
    PROMPT = auto()
    BEFORE_CALL = auto()
    AFTER_CALL = auto()
    # The model has finished its turn, so none of its calls is still running.
    TURN_END = auto()


@dataclass(frozen=True)
class Dialect:
    """One client's names for its events and tools."""

    events: dict[str, Moment]
    # The tools that can change any file, and those that change only the file which they name.
    shell_tools: tuple[str, ...]
    file_tools: tuple[str, ...] = ()
    # The variable that names the folder in which the client was started.
    project_variable: str = ""

    @property
    def matcher(self) -> str:
        """The regular expression for a hook that runs only for the recorded tools."""
        return f"^({'|'.join((*self.shell_tools, *self.file_tools))})$"


_COMMON_EVENTS = {
    "SessionStart": Moment.SESSION_START,
    "UserPromptSubmit": Moment.PROMPT,
    "PreToolUse": Moment.BEFORE_CALL,
    "PostToolUse": Moment.AFTER_CALL,
    "Stop": Moment.TURN_END,
}
DEFAULT_CLIENT = "claude-code"
DIALECTS = {
    "claude-code": Dialect(
        {**_COMMON_EVENTS, "PostToolUseFailure": Moment.AFTER_CALL},
        ("Bash", "PowerShell"),
        ("Edit", "MultiEdit", "Write", "NotebookEdit"),
        "CLAUDE_PROJECT_DIR",
    ),
    "codex": Dialect(_COMMON_EVENTS, ("Bash", "apply_patch")),
    "gemini": Dialect(
        {
            "SessionStart": Moment.SESSION_START,
            "BeforeAgent": Moment.PROMPT,
            "BeforeTool": Moment.BEFORE_CALL,
            "AfterTool": Moment.AFTER_CALL,
            "AfterAgent": Moment.TURN_END,
        },
        ("run_shell_command",),
        ("write_file", "replace"),
        "GEMINI_PROJECT_DIR",
    ),
}
# These change a part of a file that the model has read, and never write it whole.
_EDITING_TOOLS = ("Edit", "MultiEdit", "NotebookEdit", "apply_patch", "replace")
_PATCHED_FILE = re.compile(r"^\*\*\* (?:\w+ File|Move to): (.+)$", re.MULTILINE)


@dataclass(frozen=True)
class Event:
    """One hook event that Recoil has a use for."""

    client: str
    # The client's own name for the event.
    name: str
    moment: Moment
    # Stands for the client's session. It is safe as a file's name, and so is `call`.
    conversation: str
    folder: str
    prompt: str = ""
    # For a tool call: what pairs its two events, and the call in words.
    call: str = ""
    title: str = ""
    # The only file that the tool changes, if it names one.
    path: str = ""
    is_edit: bool = False
    is_subagents: bool = False


def read_event(client: str, data: bytes) -> Event | None:
    """None for an event or a tool that is not recorded, and for input that is no event."""
    try:
        fields = json.loads(data.decode("utf-8-sig", "surrogateescape"))
    except (ValueError, RecursionError):
        return None
    dialect, name = DIALECTS.get(client), _text(fields, "hook_event_name")
    if dialect is None or (moment := dialect.events.get(name)) is None:
        return None
    common = client, name, moment, _key(client, _text(fields, "session_id")), _text(fields, "cwd")
    if moment not in (Moment.BEFORE_CALL, Moment.AFTER_CALL):
        return Event(*common, prompt=_text(fields, "prompt"))
    tool, given = _text(fields, "tool_name"), fields.get("tool_input")
    if tool not in (*dialect.shell_tools, *dialect.file_tools):
        return None
    command = _text(given, "command")
    path = _text(given, "file_path") or _text(given, "notebook_path")
    if tool == "apply_patch":
        command = " ".join([tool, *_PATCHED_FILE.findall(command)])
    return Event(
        *common,
        call=_key(_text(fields, "tool_use_id") or f"{tool} {command or path}"),
        title=command or tool,
        path=path if tool in dialect.file_tools else "",
        is_edit=tool in _EDITING_TOOLS,
        is_subagents=bool(fields.get("agent_id")),
    )


def answer(event: Event, for_model: str = "", for_user: str = "") -> bytes:
    """What the hook prints. It only ever adds words, and never decides anything about the call."""
    fields: dict[str, object] = {"systemMessage": for_user} if for_user else {}
    if for_model:
        fields["hookSpecificOutput"] = {"hookEventName": event.name, "additionalContext": for_model}
    return json.dumps(fields).encode() if fields else b""


def _text(fields: Any, key: str) -> str:
    value = fields.get(key) if isinstance(fields, dict) else None
    return value if isinstance(value, str) else ""


def _key(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
