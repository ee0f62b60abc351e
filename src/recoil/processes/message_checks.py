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
        return _fields_checker(kind)
    if origin is Union:
        return lambda value: any(check(value) for check in parts)
    if origin is list:
        return lambda value: isinstance(value, list) and all(map(parts[0], value))
    if origin is dict:
        return lambda value: isinstance(value, dict) and all(map(parts[1], value.values()))
    return (lambda value: True) if kind is Any else (lambda value: isinstance(value, kind))


def _fields_checker(shape: Any) -> Callable[[Any], bool]:
    required = shape.__required_keys__
    fields = [(name, kind, _checker(kind)) for name, kind in shape.__annotations__.items()]

    def has_fields(message: Any) -> bool:
        if not (isinstance(message, dict) and message.keys() >= required):
            return False
        for name, kind, check in fields:
            # Most fields have exactly their declared type, and need no call.
            if name in message and type(message[name]) is not kind and not check(message[name]):
                return False
        return True

    return has_fields
