"""Checking a call's arguments against its tool's schema.

This runs on the event loop, with a schema and values that others wrote. So it fetches nothing, and
whatever it cannot judge quickly it leaves to the tool's own server.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, lru_cache
from itertools import islice
from typing import Any

import pydantic_core
from jsonschema import Draft202012Validator, ValidationError, validators
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.exceptions import Unresolvable

from recoil.upstream import names
from recoil.upstream.failures import CallError, Reason
from recoil.upstream.tools import Json, UpstreamTool

_CHECK_SECONDS = 0.1
_MAX_PROBLEMS = 5
_PROBLEM_CHARS = 300
# Telling whether objects are unique takes time that grows with the square of their number.
_MAX_UNIQUE_ITEMS = 200

_REMARKS = {"$schema", "title", "description", "default", "examples"}
_PLAIN_TYPES = {"string": (str,), "integer": (int,), "number": (int, float), "boolean": (bool,)}

_deadline: ContextVar[float] = ContextVar("deadline")


def checked(tool: UpstreamTool, positional: list[Any], named: Json) -> Json:
    """Validate the arguments, and key them by the schema's names.

    Raises CallError, with the tool's signature, if they are invalid.
    """
    known = [parameter.name for parameter in tool.parameters]
    problems = []
    if len(positional) > len(known):
        problems.append(f"it takes {len(known)}, but {len(positional)} were given")
    arguments = dict(zip(known, positional, strict=False))
    for spelling, value in named.items():
        name = names.find(spelling, known) or spelling
        if name in arguments:
            problems.append(f"{name!r} is given twice")
        arguments[name] = value
    if problems := problems or _unfit_for_json(arguments) or _problems(tool, arguments):
        cause = f"Bad arguments for {tool.server}.{tool.name}: {'; '.join(problems)}."
        raise CallError(Reason.ARGUMENTS, cause, f"Nothing was sent. Expected: {tool.signature}")
    return arguments


def _unfit_for_json(arguments: Json) -> list[str]:
    """Describe the arguments that JSON cannot hold.

    A server drops a message that it cannot parse, and the call would wait for its timeout.
    """
    try:
        pydantic_core.from_json(pydantic_core.to_json(arguments), allow_inf_nan=False)
    except ValueError:
        return ["they are nested too deeply, or hold a value that JSON cannot"]
    return []


def _problems(tool: UpstreamTool, arguments: Json) -> list[str]:
    if _plainly_fit(tool, arguments):
        return []
    _deadline.set(time.thread_time() + _CHECK_SECONDS)
    problems = []
    # A broken schema can make the library raise nearly anything.
    with suppress(Exception):
        for found in islice(_validator(tool).iter_errors(arguments), _MAX_PROBLEMS):
            error = best_match([found])
            message = error.message
            if len(message) > _PROBLEM_CHARS:
                message = f"{message[: _PROBLEM_CHARS // 2]}...{message[-_PROBLEM_CHARS // 2 :]}"
            place = ".".join(map(str, error.absolute_path))[:_PROBLEM_CHARS]
            problems.append(f"{place}: {message}" if place else message)
    return problems


def _plainly_fit(tool: UpstreamTool, arguments: Json) -> bool:
    """A fast check for calls with only text and numbers.

    It takes a tenth of full validation's time.
    """
    plain = _plain_parameters(tool)
    return (
        plain is not None
        and all(type(value) in plain.get(name, ()) for name, value in arguments.items())
        and all(str(name) in arguments for name in tool.input_schema.get("required", ()))
    )


@lru_cache(1024)
def _plain_parameters(tool: UpstreamTool) -> dict[str, tuple[type, ...]] | None:
    """The types of the parameters that have no rule but a type. None if rules link parameters."""
    rules = {key: rule for key, rule in tool.input_schema.items() if key not in _REMARKS}
    match rules | {"required": rules.get("required", [])}:
        case {"type": "object", "properties": dict(properties), "required": list(), **others}:
            if others.keys() <= {"additionalProperties", "$defs"}:
                return {
                    name: _PLAIN_TYPES.get(str(own.get("type")), ())
                    for name, own in properties.items()
                    if isinstance(own, dict) and own.keys() - _REMARKS == {"type"}
                }
    return None


@lru_cache(1024)
def _validator(tool: UpstreamTool) -> Any:
    draft = validators.validator_for(tool.input_schema, default=Draft202012Validator)
    schema = {key: value for key, value in tool.input_schema.items() if key != "$schema"}
    return _bounded(draft)(schema, registry=Registry())


@cache
def _bounded(draft: Any) -> Any:
    keywords = {**draft.VALIDATORS, "pattern": _match_pattern}
    timed = {key: _timed(key, check) for key, check in keywords.items()}
    return validators.extend(draft, timed)  # type: ignore[no-untyped-call]


def _timed(keyword: str, check: Callable[..., Any]) -> Callable[..., Iterator[ValidationError]]:
    def timed(validator: Any, rule: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
        if time.thread_time() > _deadline.get():
            raise TimeoutError
        if keyword == "uniqueItems" and isinstance(value, list) and len(value) > _MAX_UNIQUE_ITEMS:
            return
        with suppress(Unresolvable):
            yield from check(validator, rule, value, schema) or ()

    return timed


def _match_pattern(_: Any, pattern: str, value: Any, __: Any) -> Iterator[ValidationError]:
    if isinstance(value, str) and (matcher := _matcher(pattern)):
        try:
            matcher.validate_python(value)
        except pydantic_core.ValidationError:
            yield ValidationError(f"{value!r} does not match {pattern!r}")


@lru_cache(256)
def _matcher(pattern: str) -> pydantic_core.SchemaValidator | None:
    """Compile a pattern for pydantic's linear-time engine.

    None if the engine does not support it.
    """
    try:
        return pydantic_core.SchemaValidator(pydantic_core.core_schema.str_schema(pattern=pattern))
    except pydantic_core.SchemaError:
        return None
