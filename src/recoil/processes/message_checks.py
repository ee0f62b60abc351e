"""Checking a kernel's messages against their declared types, since a cell can forge any of them."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeGuard, TypeVar, Union, get_args, get_origin, is_typeddict

_Shape = TypeVar("_Shape")


def conforms(message: object, shape: type[_Shape]) -> TypeGuard[_Shape]:
    """Whether `message` has the fields of the TypedDict `shape`. Further fields are allowed."""
    kind: Any = shape  # mypy does not know that a class is hashable.
    return _checker(kind)(message)


@cache
def _checker(kind: Any) -> Callable[[Any], bool]:
    """A function that tests a JSON value for `kind`. pydantic takes no plain TypedDict on 3.11."""
    origin, parts = get_origin(kind), [_checker(part) for part in get_args(kind)]
    if is_typeddict(kind):
        fields = [(name, _checker(each)) for name, each in kind.__annotations__.items()]
        return lambda value: (
            isinstance(value, dict)
            and value.keys() >= kind.__required_keys__
            and all(check(value[name]) for name, check in fields if name in value)
        )
    if origin is Union:
        return lambda value: any(check(value) for check in parts)
    if origin is list:
        return lambda value: isinstance(value, list) and all(map(parts[0], value))
    if origin is dict:
        return lambda value: isinstance(value, dict) and all(map(parts[1], value.values()))
    return (lambda value: True) if kind is Any else (lambda value: isinstance(value, kind))
