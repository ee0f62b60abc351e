"""Notices: what Recoil has to say to an agent, as data.

Each module of this package declares the kinds of notice of one area. A declaration is a function
with no body, whose name is the kind's name and whose keyword-only parameters are its fields:

    @notice_kind
    def timeout(*, seconds: float) -> None: ...

    notice = timeout(seconds=30)
    notice.is_a(timeout)

The module of the same name in `recoil.render.notices` has the words for each kind. Event logs store
the names of kinds and fields, so keep those that a release has written. A field whose default is
`...` may be left out.
"""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any, Generic, ParamSpec, Self

from recoil.errors import RecoilError

P = ParamSpec("P")


@dataclass(frozen=True)
class Notice:
    """One thing to tell an agent. `fields` hold only JSON values, since notices are stored."""

    kind: str
    fields: Mapping[str, Any]

    def is_a(self, *kinds: "Kind[...]") -> bool:
        return self.kind in kinds


class Kind(str, Generic[P]):
    """The stored name of a kind of notice. Calling it with the kind's fields makes a notice."""

    declaration: Callable[P, None]
    from_kernel: bool

    def __new__(cls, declaration: Callable[P, None], from_kernel: bool) -> Self:
        kind = super().__new__(cls, declaration.__name__)
        kind.declaration, kind.from_kernel = declaration, from_kernel
        return kind

    def __call__(self, /, *_: P.args, **fields: P.kwargs) -> Notice:
        return Notice(str(self), fields)


def notice_kind(declaration: Callable[P, None]) -> Kind[P]:
    """Declare a kind of notice that the server makes."""
    return Kind(declaration, from_kernel=False)


def kernel_kind(declaration: Callable[P, None]) -> Kind[P]:
    """Declare a kind of notice that a kernel sends. Kernels may send no other kinds.

    A cell's code can forge these, so their free text is shown in quotes.
    """
    return Kind(declaration, from_kernel=True)


@cache
def declared_kinds() -> Mapping[str, Kind[...]]:
    """Every kind that the modules of this package declare, by name."""
    modules = (import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__))
    return {str(k): k for module in modules for k in vars(module).values() if isinstance(k, Kind)}


def is_kernel_kind(name: str) -> bool:
    return name in declared_kinds() and declared_kinds()[name].from_kernel


def failure(error: RecoilError) -> Notice:
    """A notice of an error that ends a cell, or that a request survives."""
    return Notice("error", {"cause": error.cause, "next_step": error.next_step})
