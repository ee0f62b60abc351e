"""Finding the user's objects by their class, and the variables that hold them."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Iterable
from typing import Any

Instances = dict[str, list[Any]]

_SEARCH_DEPTH = 6
_SEARCH_OBJECTS = 300
# A container of more than this holds data, not connections.
_SEARCH_ITEMS = 10_000
_ATOMS = frozenset((str, bytes, int, float, bool, type(None)))


def by_class(classes: Iterable[str], *, untracked: bool = False) -> Instances:
    """The live instances of each class, given by its dotted name.

    With `untracked`, also those that the garbage collector does not list, such as NumPy's arrays.
    """
    objects = level = gc.get_objects()
    while untracked and level:
        held = gc.get_referents(*(each for each in level if not _exceeds(each, _SEARCH_ITEMS)))
        new = {id(e): e for e in held if type(e) not in _ATOMS and not gc.is_tracked(e)}
        level = list(new.values())
        objects += level
    kinds = set(map(type, objects))
    found = {}
    for dotted in classes:
        module, _, name = dotted.rpartition(".")
        wanted = getattr(sys.modules.get(module), name, None)
        if wanted is None and module in sys.modules:  # Some modules do not offer their classes.
            wanted = next((kind for kind in kinds if _name_of(kind) == dotted), None)
        matching = {kind for kind in kinds if wanted in kind.__mro__} if wanted else None
        found[dotted] = [each for each in objects if type(each) in matching] if matching else []
    objects.clear()  # It may hold itself, and would then keep everything alive.
    return found


def of_python_classes(classes: set[str]) -> Instances:
    """As `by_class`, for classes written in Python. It avoids copying the page of every object."""
    kinds = {}
    for dotted in classes:
        module, _, name = dotted.rpartition(".")
        family = [kind] if (kind := getattr(sys.modules.get(module), name, None)) else []
        for member in family:
            family += type.__subclasses__(member)
        kinds[dotted] = family
    found = gc.get_referrers(*(kind for family in kinds.values() for kind in family))
    return {name: [e for e in found if type(e) in family] for name, family in kinds.items()}


def holders(namespace: dict[Any, Any], loss_of: Callable[[Any], str | None]) -> dict[str, str]:
    """For each variable that holds something lost, the first thing that `loss_of` says of it."""
    found = {}
    for name, value in list(namespace.items()):
        near = () if str(name).startswith("__") else within(value)
        if losses := list(filter(None, map(loss_of, near))):
            found[str(name)] = losses[0]
    return found


def within(value: Any) -> list[Any]:
    """`value` and a bounded number of the objects near it."""
    shared = (type, type(sys), type(within))
    found: list[Any] = []
    level = [value]
    for _ in range(_SEARCH_DEPTH):
        level = [each for each in level[:_SEARCH_OBJECTS] if not issubclass(type(each), shared)]
        found += level
        level = gc.get_referents(*(each for each in level if not _exceeds(each, _SEARCH_OBJECTS)))
    return found


def descriptor_of(stream: Any) -> int:
    """The descriptor of a file object or a socket, or -1 if it has none."""
    try:
        return int(stream.fileno())
    except Exception:
        return -1


def _name_of(kind: type) -> str:
    return f"{getattr(kind, '__module__', '')}.{kind.__name__}"


def _exceeds(value: Any, items: int) -> bool:
    return type(value) in (list, tuple, dict, set) and len(value) > items
