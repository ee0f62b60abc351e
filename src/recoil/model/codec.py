"""Commands, their answers and stored events as JSON. None of it is ever a pickle."""

import json
from collections.abc import Mapping
from functools import cache
from typing import Any, get_args

from pydantic import TypeAdapter

from recoil.model.commands import Answer, Command
from recoil.model.events import Actor, Event, Record

_EVENTS = {kind.__name__: kind for kind in get_args(Event)}
_encode = json.JSONEncoder(separators=(",", ":"), default=vars).encode


def dump_record(sequence: int, time: float, actor: Actor, event: Event) -> bytes:
    envelope = {"n": sequence, "time": round(time, 3), "by": actor, "event": type(event).__name__}
    return _encode(envelope | vars(event)).encode() + b"\n"


def load_record(line: bytes) -> Record | None:
    """Parse a line of an event log. Returns None for a torn line, or a later release's event."""
    try:
        data = json.loads(line)
        event = _adapter(_EVENTS[data["event"]]).validate_python(data)
        return Record(data["n"], data["time"], data["by"], event)
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


def dump_command(command: Command[Any]) -> dict[str, Any]:
    return {"command": type(command).__name__, **vars(command)}


def load_command(data: Mapping[str, Any]) -> Command[Any]:
    """Rebuild a command from `dump_command`'s data. Raises LookupError or ValueError."""
    kinds: dict[str, Any] = {kind.__name__: kind for kind in _subclasses(Command)}
    command: Command[Any] = _adapter(kinds[data["command"]]).validate_python(data)
    return command


def _subclasses(base: type[Any]) -> list[type[Any]]:
    return [each for kind in base.__subclasses__() for each in (kind, *_subclasses(kind))]


def dump_answer(command: Command[Answer], answer: Answer) -> Any:
    return _answers(command).dump_python(answer, mode="json")


def load_answer(command: Command[Answer], data: Any) -> Answer:
    return _answers(command).validate_python(data)


def _answers(command: Command[Answer]) -> TypeAdapter[Answer]:
    kind: Any = type(command)
    return _adapter(get_args(kind.__orig_bases__[0])[0])


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
