"""A user's file of settings, in JSON or TOML, and edits that touch nothing else in it."""

import codecs
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, Self

from tomlkit.exceptions import TOMLKitError

from recoil.config.documents import jsonc, toml
from recoil.config.files import read_file
from recoil.errors import ErrorCode, RecoilError

# Claude Code keeps each project's history in the same file as its servers.
MAX_FILE_BYTES = 128 * 1024 * 1024


class Syntax(Protocol):
    """The functions that read and edit one file format."""

    def load(self, text: str) -> dict[str, Any]: ...
    def render(self, keys: Sequence[str], value: object) -> str: ...
    def put(self, text: str, keys: Sequence[str], value: object) -> str: ...
    def delete(self, text: str, keys: Sequence[str]) -> str: ...


def syntax_of(path: Path) -> Syntax:
    if path.suffix == ".toml":
        return toml
    return jsonc


class Document:
    """An immutable settings file: an edit returns a new one.

    `content` is None if there is no file.
    """

    def __init__(self, path: Path, content: bytes | None) -> None:
        self.path = path
        self.content = content
        self._syntax = syntax_of(path)

    @classmethod
    def read(cls, path: Path, inside: Path | None = None) -> Self:
        return cls(path, read_file(path, inside=inside, limit=MAX_FILE_BYTES))

    def table(self, keys: Sequence[str]) -> dict[str, Any]:
        """The table at `keys`, empty if there is none."""
        table = self._data
        for key in keys:
            table = {} if table.get(key) is None else table[key]
            if not isinstance(table, dict):
                raise self._unfit(f"its {key!r} is not a table of names and values")
        return table

    def get(self, keys: Sequence[str]) -> Any:
        return self.table(keys[:-1]).get(keys[-1])

    def with_value(self, keys: Sequence[str], value: object) -> Self:
        """A copy with `value` at `keys`, or with that key deleted for None.

        Other text is untouched.
        """
        present = self.get(keys)
        if present == value:
            return self
        if not (isinstance(present, dict) and isinstance(value, dict)):
            return self._edited(keys, value)
        document = self
        for key in value | present:
            document = document.with_value((*keys, key), value.get(key))
        return document

    def _edited(self, keys: Sequence[str], value: object) -> Self:
        newline = "\r\n" if 0 < self._text.count("\n") == self._text.count("\r\n") else "\n"
        text = self._text.replace(newline, "\n")
        mark = codecs.BOM_UTF8 if (self.content or b"").startswith(codecs.BOM_UTF8) else b""
        syntax = self._syntax
        try:
            text = syntax.delete(text, keys) if value is None else syntax.put(text, keys, value)
            edited = type(self)(self.path, mark + text.replace("\n", newline).encode())
            same_otherwise = _without(edited._data, keys) == _without(self._data, keys)
            if not same_otherwise or edited.get(keys) != value:
                raise ValueError("the result would not read back as intended")
        except (ValueError, TOMLKitError, RecoilError) as error:
            reason = "the result would not be valid" if isinstance(error, RecoilError) else error
            raise RecoilError(
                ErrorCode.FILE_ERROR,
                f"Cannot change {'.'.join(keys)} in {self.path}: {reason}.",
                "Make the change by hand.",
            ) from error
        return edited

    @cached_property
    def _text(self) -> str:
        try:
            return (self.content or b"").decode("utf-8-sig")
        except UnicodeDecodeError:
            raise self._unfit("it is not UTF-8 text") from None

    @cached_property
    def _data(self) -> dict[str, Any]:
        try:
            return self._syntax.load(self._text)
        except ValueError as error:
            raise self._unfit(str(error)) from None

    def _unfit(self, reason: str) -> RecoilError:
        return RecoilError(
            ErrorCode.FILE_ERROR,
            f"Cannot parse {self.path}: {reason}.",
            "Correct it, then run the command again.",
        )


def _without(table: dict[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    """A copy of `table` without the value at `keys`, and without the tables that this empties."""
    rest = dict(table)
    inner = rest.pop(keys[0], None)
    if keys[1:] and inner and (remainder := _without(inner, keys[1:])):
        rest[keys[0]] = remainder
    return rest
