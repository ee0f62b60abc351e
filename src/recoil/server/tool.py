"""How a tool is declared."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from recoil.base.requesters import current_requester
from recoil.core import RuntimeCore
from recoil.errors import ErrorCode, RecoilError
from recoil.model.actions import missing_argument
from recoil.model.results import Progress, Result, Status

DEFAULT_WAIT_SECONDS = 30
_SCHEMA_KEYS = ("type", "enum", "items", "properties", "required", "description")

Seconds = Annotated[float, Field(ge=0, le=1e9)]

# Puts a question to the user, with titles by choice. Returns the choice, or None if the user
# dismissed the question. Raises TimeoutError if no answer came.
Ask = Callable[[str, Mapping[str, str]], Awaitable[str | None]]
# Set for the length of a call whose client can show a question.
current_ask: ContextVar[Ask | None] = ContextVar("current_ask", default=None)


class Arguments(BaseModel):
    """The base of a tool's arguments. Null counts as left out.

    Unknown arguments are ignored, since some clients add their own.
    """

    model_config = ConfigDict(extra="ignore", allow_inf_nan=False, defer_build=True)

    def given(self) -> dict[str, Any]:
        """The arguments that are neither empty nor the default. Some clients fill in every one."""
        fields = type(self).model_fields
        return {
            name: value
            for name in fields
            if (value := getattr(self, name)) not in ("", [], fields[name].default)
        }


@dataclass(frozen=True)
class ToolContext:
    """What a tool's handler is given besides its arguments."""

    runtime: RuntimeCore
    # None unless the client asked for progress notifications.
    progress: Progress | None = None
    ask: Ask | None = field(default_factory=current_ask.get)

    def wait(self, seconds: float = DEFAULT_WAIT_SECONDS) -> float:
        """How long to wait for a cell or job before replying `running`, if asked for `seconds`."""
        requester = current_requester.get()
        if requester and requester.waits_forever:
            return seconds
        return min(seconds, self.runtime.settings.max_wait_seconds)


@dataclass(frozen=True)
class Reply:
    """A reply in a tool's own format. `result` supplies the status, the images and `_meta`."""

    texts: Sequence[str]
    result: Result = field(default_factory=Result)
    structured: Mapping[str, Any] | None = None


def refusal(error: RecoilError, arguments: Mapping[str, Any]) -> Result | Reply:
    session = arguments.get("session")
    where = session[:80] if isinstance(session, str) else None
    return Result(Status.ERROR, notices=(str(error),), session=where, code=error.code)


_Arguments = TypeVar("_Arguments", bound=Arguments)
_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Tool(Generic[_Arguments]):
    """An MCP tool: its name, its description, the model of its arguments, and its handler."""

    name: str
    description: str | Callable[[], str]
    arguments: type[_Arguments]
    handle: Callable[[ToolContext, _Arguments], Awaitable[Result | Reply]]
    # Makes the reply for a RecoilError, given the unparsed arguments.
    refuse: Callable[[RecoilError, Mapping[str, Any]], Result | Reply] = refusal
    listed: bool = True
    annotations: Mapping[str, bool] | None = None
    # Whether a reply is cut down to what every client takes.
    fits_replies: bool = False

    @cached_property
    def schema(self) -> dict[str, Any]:
        """The input schema, flat and with one type per property, which every client accepts."""
        full = self.arguments.model_json_schema()
        return {**_portable({**full, "description": None}, full.get("$defs", {})), "type": "object"}

    def parse(self, given: Mapping[str, Any]) -> _Arguments:
        try:
            return self.arguments.model_validate({k: v for k, v in given.items() if v is not None})
        except ValidationError as error:
            problems = [
                f"{'.'.join(map(str, each['loc']))}: {each['msg'].removeprefix('Value error, ')}"
                for each in error.errors(include_input=False)[:5]
            ]
            raise RecoilError(
                ErrorCode.INVALID_ARGUMENT,
                f"Bad arguments for {self.name}: {'; '.join(problems)}.",
                "Correct them and call again.",
            ) from None


@dataclass(frozen=True)
class Prompt:
    """An MCP prompt, with the function that fills it in."""

    name: str
    description: str
    # By name: what the argument is, and whether it is required.
    arguments: Mapping[str, tuple[str, bool]]
    render: Callable[[Mapping[str, str]], str]


@dataclass(frozen=True)
class Toolset:
    """The tools, prompts and instructions that one `--toolset` adds to a server."""

    tools: Sequence[Tool[Any]]
    prompts: Sequence[Prompt] = ()
    instructions: str = ""


def required(value: _Value | None, name: str, action: str) -> _Value:
    if value is None:
        raise missing_argument(action, name)
    return value


def parse_variables(pairs: Sequence[str]) -> dict[str, str]:
    for position, pair in enumerate(pairs, 1):
        if "=" not in pair:
            raise RecoilError(
                ErrorCode.INVALID_ARGUMENT,
                f"Item {position} of env has no '='.",
                "Write each item as KEY=value.",
            )
    return dict(pair.split("=", 1) for pair in pairs)


def _portable(schema: Mapping[str, Any], definitions: Mapping[str, Any]) -> dict[str, Any]:
    first: Mapping[str, Any] = next(
        (each for each in schema.get("anyOf", ()) if each.get("type") != "null"), {}
    )
    reference = (first.get("$ref") or schema.get("$ref") or "").rpartition("/")[2]
    merged = {**definitions.get(reference, {}), **first, **schema}
    kept = {key: merged[key] for key in _SCHEMA_KEYS if merged.get(key) is not None}
    if "items" in kept:
        kept["items"] = _portable(kept["items"], definitions)
    if "properties" in kept:
        kept["properties"] = {k: _portable(v, definitions) for k, v in kept["properties"].items()}
    return kept
