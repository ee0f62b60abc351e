"""What Recoil has to say, as data. `recoil.render.notices` has the words."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from recoil.errors import RecoilError


@dataclass(frozen=True)
class Notice:
    """`fields` hold only what JSON can, since notices are stored."""

    kind: str
    fields: Mapping[str, Any]


def notice(kind: str, /, **fields: Any) -> Notice:
    return Notice(kind, fields)


def failure(error: RecoilError, kind: str = "error", **fields: Any) -> Notice:
    """A notice of an error that ends a cell, or that a request survives."""
    return notice(kind, cause=error.cause, next_step=error.next_step, **fields)
