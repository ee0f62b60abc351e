"""What Recoil has to say, as data. `recoil.render.notices` has the words."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Notice:
    """`fields` hold only what JSON can, since notices are stored."""

    kind: str
    fields: Mapping[str, Any]


def notice(kind: str, /, **fields: Any) -> Notice:
    return Notice(kind, fields)


def as_notice(said: Notice | str) -> Notice:
    """A sentence that names no tool, and that no reader tells apart, needs no kind of its own."""
    return notice("text", text=said) if isinstance(said, str) else said
