"""What the old code has left behind after a reload: caches to empty, and objects to name."""

from __future__ import annotations

import gc
import sys
from types import FunctionType
from typing import Any

from ..display.variables import users_names
from .effects import CONSTRUCTORS, CONTAINERS, Effects, is_stateful
from .live_objects import LiveObjects
from .names import IMMUTABLE, contents
from .statements import Update


def clear_caches(live: LiveObjects, update: Update) -> None:
    """Empty each `lru_cache` and `cached_property` whose function may now give other results."""
    for cache in live.caches:
        function = getattr(cache, "__wrapped__", None)
        module = getattr(function, "__module__", None)
        if module in (*update.program.modules, "__main__") and update.is_outdated(function):
            cache.cache_clear()
    stale = {
        cls: names
        for cls in live.instances
        if (names := [name for name, f in _cached_properties(cls) if update.is_outdated(f)])
    }
    for instance in gc.get_objects() if stale else ():
        for name in stale.get(type(instance), ()):
            vars(instance).pop(name, None)


def _cached_properties(cls: type) -> list[tuple[str, Any]]:
    members = (member for base in cls.__mro__ for member in vars(base).items())
    return [(name, m.func) for name, m in members if type(m).__name__ == "cached_property"]


def filled_by_old_code(live: LiveObjects, update: Update) -> list[str]:
    """The modules' variables in which a function, now outdated, may have stored its results."""
    found = {}
    for function in live.functions():
        usages = update.program.usages(function)
        if not any(usage.binds or usage.uses for usage in usages):
            continue
        for place in Effects(update.program).written_by(function) & update.program.labels.keys():
            value = live.value_at(place)
            is_empty = value is None or (issubclass(type(value), CONTAINERS) and not value)
            is_settled = is_stateful(value) or update.is_set_anew(place) or place in found
            if not (is_empty or is_settled) and update.is_outdated(function):
                label = update.program.labels[place]
                found[place] = f"what the old {function.__qualname__} stored in {label}"
    return list(found.values())


def variables_with_old_values(update: Update) -> list[str]:
    """The cells' variables that hold an object whose module has since made a new one."""
    old = {
        id(value): label
        for label, value in update.replaced.items()
        if not issubclass(type(value), (*IMMUTABLE, tuple))
    }
    namespace, found = vars(sys.modules["__main__"]), []
    for name in users_names(namespace) if old else ():
        labels = [old[id(each)] for each in contents([namespace[name]], 3) if id(each) in old]
        found += [f"`{name}`, which holds the old {label}" for label in labels[:1]]
    for label, value in update.replaced.items():
        held = contents([value], 3) if id(value) in old else ()
        definitions = (each for each in held if issubclass(type(each), (FunctionType, type)))
        if any(each.__module__ == "__main__" for each in definitions):
            found.append(f"what cells had added to {label}")
    return found


def outdated_instances(live: LiveObjects, update: Update) -> dict[int, tuple[set[int], str]]:
    """By a class's id, the ids of the objects that its old constructor made, and words for them."""
    found = {}
    for cls, ids in live.instances.items():
        members = [vars(base).get(name) for base in cls.__mro__ for name in CONSTRUCTORS]
        lacking = sorted(
            {name for each in members for name in live.new_attributes.get(id(each), ())}
        )
        if lacking:
            found[id(cls)] = (
                ids,
                f"existing {cls.__name__} objects, which lack {', '.join(lacking)}",
            )
        elif update.is_outdated(cls):
            found[id(cls)] = ids, f"the attributes of existing {cls.__name__} objects"
    return found


def still_held(instances: dict[int, tuple[set[int], str]], references: list[Any]) -> list[str]:
    """Of `outdated_instances` and of weak references to old definitions, those that are in use."""
    gc.collect()
    objects = gc.get_objects() if instances else ()
    kinds = ((id(type(each)), id(each)) for each in objects)
    alive = {kind for kind, key in kinds if kind in instances and key in instances[kind][0]}
    del objects
    held = filter(None, (reference() for reference in references))
    return [
        *(words for cls, (_, words) in instances.items() if cls in alive),
        *(f"holders of the old {each.__qualname__}" for each in held),
    ]
