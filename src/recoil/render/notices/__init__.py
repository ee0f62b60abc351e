"""The words for each kind of notice.

Each module of this package has a `WORDING` table for one area. An entry is a format string or a
function, and either takes the notice's fields.
"""

import pkgutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from types import MappingProxyType

from recoil.model.notices import Notice

Wording = Mapping[str, str | Callable[..., str]]

_replacements: ContextVar[Wording] = ContextVar("wording", default=MappingProxyType({}))


@contextmanager
def worded_with(wording: Wording) -> Iterator[None]:
    """For a toolset that has other tools, and so other words. "" leaves a notice out."""
    token = _replacements.set(wording)
    try:
        yield
    finally:
        _replacements.reset(token)


def word(notice: Notice) -> str:
    try:
        entry = _replacements.get().get(notice.kind, _wording()[notice.kind])
        return entry.format(**notice.fields) if isinstance(entry, str) else entry(**notice.fields)
    except (LookupError, TypeError, ValueError):  # From a later release's log, or forged by code.
        return f"{notice.kind}: {dict(notice.fields)}"


def word_all(notices: Iterable[Notice]) -> tuple[str, ...]:
    return tuple(filter(None, map(word, notices)))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


@cache
def _wording() -> Wording:
    # Older logs have sentences.
    table: dict[str, str | Callable[..., str]] = {"text": "{text}"}
    for module in pkgutil.iter_modules(__path__):
        table |= import_module(f"{__name__}.{module.name}").WORDING
    return table
