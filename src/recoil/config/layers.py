"""The values of one source, checked, with errors that name the source, the key and the fix."""

import json
import os
import reprlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from recoil.config.settings import Settings
from recoil.errors import ErrorCode, RecoilError

PATH_LISTS = ("allow_read", "allow_write", "allow_socket")
_NAME_LISTS = ("toolset", "pass_env", "allow_tool", "allow_host", "allow_origin")
_REFERENCE = "env:"
# No setting is nested more deeply, and a hostile file must not exhaust the stack.
_MAX_DEPTH = 16

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 80


@dataclass(frozen=True)
class Layer:
    """The validated settings of one source. `origin` tells where a key's value was written."""

    origin: Callable[[str], str]
    values: Mapping[str, Any] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.values)

    def only(self, keys: Iterable[str]) -> Self:
        return replace(self, values={key: self.values[key] for key in keys if key in self.values})

    def without(self, keys: Iterable[str]) -> Self:
        dropped = set(keys)
        return self.only(key for key in self.values if key not in dropped)

    def resolved(self) -> Self:
        """A copy with the symlinks in the allowed paths and in the project's path resolved."""
        values = dict(self.values)
        for key in values.keys() & PATH_LISTS:
            values[key] = tuple(Path(os.path.realpath(path)) for path in values[key])
        if "project" in values:
            values["project"] = Path(os.path.realpath(values["project"]))
        return replace(self, values=values)


def from_given(given: Mapping[str, object], folder: Path | None = None) -> Layer:
    used = {key: value for key, value in given.items() if value is not None}
    return checked(used, lambda key: "--" + key.replace("_", "-"), folder)


def from_variables(keys: Iterable[str] = tuple(Settings.model_fields)) -> Layer:
    found = {key: os.environ.get(_variable(key), "").strip() for key in keys}
    return checked({key: _split(key, text) for key, text in found.items() if text}, _variable)


def checked(
    table: Mapping[str, object], origin: Callable[[str], str], folder: Path | None = None
) -> Layer:
    """Validate `table`. Its relative paths start at `folder`, else at the current folder."""
    written = with_setting_names(table, origin)
    values = {key: expand_references(value, _place(key, origin)) for key, value in written.items()}
    try:
        settings = Settings.model_validate({"project": os.sep, **values}, context=folder)
    except ValidationError as error:
        key = str(error.errors()[0]["loc"][0])
        # What was written is shown, not what it expanded to, which may be a secret.
        shown = "that" if key == "env" else _brief.repr(written[key])
        raise RecoilError(
            ErrorCode.INVALID_ARGUMENT,
            f"{_place(key, origin)} cannot be {shown}.",
            f"Set it to {Settings.model_fields[key].description}.",
        ) from None
    return Layer(origin, {key: getattr(settings, key) for key in values})


def name_of(key: str) -> str:
    """The setting that `key` names. A key may be spelled with hyphens, like its flag."""
    return key.replace("-", "_")


def with_setting_names(
    table: Mapping[str, object], origin: Callable[[str], str]
) -> dict[str, object]:
    named: dict[str, object] = {}
    for spelling, value in table.items():
        key = name_of(spelling)
        if key not in Settings.model_fields:
            raise _unknown(key[:80], value, origin)
        if key in named:
            cause = f"{_place(key, origin)} is set twice, with - and with _."
            raise RecoilError(ErrorCode.INVALID_ARGUMENT, cause, "Remove one of them.")
        named[key] = value
    return named


def expand_references(value: Any, place: str = "A setting", depth: int = _MAX_DEPTH) -> Any:
    """`value` with each string `env:NAME` in it replaced by the server's variable NAME."""
    if isinstance(value, str) and value.startswith(_REFERENCE):
        name = value.removeprefix(_REFERENCE)
        if name not in os.environ:
            raise RecoilError(
                ErrorCode.INVALID_ARGUMENT,
                f"{place} refers to the variable {_brief.repr(name)}, which is not set.",
                "Set it where the server starts, or write the value itself.",
            )
        return os.environ[name]
    if depth and isinstance(value, list | tuple):
        return [expand_references(item, place, depth - 1) for item in value]
    if depth and isinstance(value, Mapping):
        return {key: expand_references(item, place, depth - 1) for key, item in value.items()}
    return value


def has_reference(value: object, depth: int = _MAX_DEPTH) -> bool:
    items = list(value.values()) if isinstance(value, Mapping) else value
    if depth and isinstance(items, list | tuple):
        return any(has_reference(item, depth - 1) for item in items)
    return isinstance(value, str) and value.startswith(_REFERENCE)


def _variable(key: str) -> str:
    return "RECOIL_" + key.upper()


def _split(key: str, text: str) -> object:
    """Parse a variable's text: a list as JSON or with separators, and a table as JSON."""
    if key not in (*PATH_LISTS, *_NAME_LISTS, "network", "env"):
        return text
    if text[0] in "[{":
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    items = text.split(os.pathsep if key in PATH_LISTS else ",")
    return [item.strip() for item in items if item.strip()]


def _place(key: str, origin: Callable[[str], str]) -> str:
    return f"{origin(key)}: {key}"


def _unknown(key: str, value: object, origin: Callable[[str], str]) -> RecoilError:
    import difflib

    if close := difflib.get_close_matches(key, Settings.model_fields, n=1):
        next_step = f"Did you mean {close[0]}?"
    elif isinstance(value, Mapping):
        next_step = "Remove this table's heading: settings stand at the top of the file."
    else:
        next_step = f"Remove it, or use one of: {', '.join(Settings.model_fields)}."
    cause = f"{origin(key)}: {key!r} is not a setting."
    return RecoilError(ErrorCode.INVALID_ARGUMENT, cause, next_step)
