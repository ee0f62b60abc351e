"""The words for each kind of notice.

Each module of this package has a `WORDING` table for one area. An entry is a format string or a
function, and either takes the notice's fields.
"""

import json
import pkgutil
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from types import MappingProxyType
from typing import Any

from recoil.model.notices import Notice, is_kernel_kind

Wording = Mapping[str, str | Callable[..., str]]

# A name, a version or a short path, which cannot be read as a sentence.
_PLAIN_WORD = re.compile(r"[\w./+<>%-]{0,60}")
_EXCEPTION_NAME = re.compile(r"\w{1,40}Error: ")

_replacements: ContextVar[Wording] = ContextVar("wording", default=MappingProxyType({}))


@contextmanager
def worded_with(wording: Wording) -> Iterator[None]:
    """Use `wording` in place of the usual words, for a toolset that has other tools.

    An entry of "" leaves that kind of notice out.
    """
    token = _replacements.set(wording)
    try:
        yield
    finally:
        _replacements.reset(token)


def word(notice: Notice) -> str:
    """The text of a notice."""
    fields = notice.fields
    if is_kernel_kind(notice.kind):
        fields = {name: quote_free_text(value) for name, value in fields.items()}
    try:
        entry = _replacements.get().get(notice.kind, _wording()[notice.kind])
        return entry.format(**fields) if isinstance(entry, str) else entry(**fields)
    except (LookupError, TypeError, ValueError, AttributeError):
        # It comes from a later release's log, or code has forged it.
        return f"{notice.kind}: {json.dumps(dict(notice.fields), default=str)}"


def quote_free_text(value: Any) -> Any:
    """Put quotes around each string in `value` that could pass for Recoil's own words.

    Use it on text that a cell's code controls, such as an exception's message.
    """
    if isinstance(value, str) and not _PLAIN_WORD.fullmatch(value):
        name = found[0] if (found := _EXCEPTION_NAME.match(value)) else ""
        return name + json.dumps(value.removeprefix(name), ensure_ascii=not value.isprintable())
    if isinstance(value, list | tuple):
        return [quote_free_text(item) for item in value]
    if isinstance(value, dict):
        return {quote_free_text(key): quote_free_text(item) for key, item in value.items()}
    return value


def word_all(notices: Iterable[Notice]) -> tuple[str, ...]:
    return tuple(filter(None, map(word, notices)))


@cache
def _wording() -> Wording:
    table: dict[str, str | Callable[..., str]] = {}
    for module in pkgutil.iter_modules(__path__):
        table |= import_module(f"{__name__}.{module.name}").WORDING
    return table
