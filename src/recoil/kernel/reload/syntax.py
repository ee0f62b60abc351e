"""Comparing two versions of a module's syntax tree."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from typing import Any

DEFS = (ast.FunctionDef, ast.AsyncFunctionDef)
FUNCTIONS = (*DEFS, ast.Lambda)
SCOPES = (*FUNCTIONS, ast.ClassDef)


def walk(nodes: list[Any], closed: tuple[type, ...] = SCOPES) -> Iterator[Any]:
    """`nodes` and all below them, but for the bodies of the `closed` kinds."""
    for node in nodes:
        yield node
        skipped = "target" if isinstance(node, ast.comprehension) else None
        for field, value in ast.iter_fields(node):
            if field != ("body" if isinstance(node, closed) else skipped):
                yield from walk([v for v in _listed(value) if isinstance(v, ast.AST)], closed)


def outline(node: Any) -> Any:
    """A value that is equal for statements that differ only in the bodies of their functions."""
    if isinstance(node, list):
        return tuple(map(outline, node))
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = dict(ast.iter_fields(node))
    if isinstance(node, DEFS):  # These names need a closure, which a live function cannot gain.
        fields["body"] = any(name_of(each) in ("super", "__class__") for each in ast.walk(node))
    return (type(node).__name__, *map(outline, fields.values()))


def differences(old: list[Any], new: list[Any]) -> tuple[list[Any], list[Any]]:
    """The statements that only `old` has, and those that only `new` has."""
    if old is new:
        return [], []
    unmatched, added = _grouped(old, outline), []
    for statement in new:
        if same := unmatched.get(outline(statement)):
            same.pop(0)
        else:
            added.append(statement)
    return [statement for group in unmatched.values() for statement in group], added


def paired_functions(old: Any, new: Any) -> Iterator[tuple[Any, Any]]:
    """Each function below `old` with its version below `new`, where that is beyond doubt."""
    olds, news = ([n for n in walk(_listed(s.body)) if isinstance(n, SCOPES)] for s in (old, new))
    for key in (ast.dump, _heading, name_of):
        old_groups, new_groups = _grouped(olds, key), _grouped(news, key)
        for value, group in list(old_groups.items()):
            # A lambda has no name to know it by, unless it is the only one in a function.
            is_known = key is ast.dump or name_of(group[0]) != "<lambda>"
            is_known |= len(group) == 1 and isinstance(old, FUNCTIONS)
            if is_known and len(group) == len(new_groups.get(value, ())):
                for pair in zip(old_groups.pop(value), new_groups.pop(value)):
                    if all(isinstance(node, FUNCTIONS) for node in pair):
                        yield pair
                    yield from paired_functions(*pair)
        olds, news = ([n for same in g.values() for n in same] for g in (old_groups, new_groups))


def place(function: Any) -> tuple[str, int]:
    """The name and first line that the code of `function` has."""
    return name_of(function), [*getattr(function, "decorator_list", ()), function][0].lineno


def name_of(node: Any) -> str:
    if isinstance(node, ast.Lambda):
        return "<lambda>"
    return str(getattr(node, "name", None) or getattr(node, "id", ""))


def bound_names(statements: list[Any]) -> set[str]:
    names = set()
    for node in walk(statements):
        if isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, SCOPES) or isinstance(getattr(node, "ctx", None), ast.Store):
            names.add(name_of(node))
    return names - {"", "*", "<lambda>"}


def updated_names(statement: Any) -> set[str]:
    """The names whose values it builds on, as in `a += 1`, `a[0] = 1` and `a.append(1)`."""
    targets: list[Any] = []
    for node in walk([statement]):
        if isinstance(node, ast.AugAssign):
            targets.append(node.target)
        elif isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
            targets.append(node.value)
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            targets.append(getattr(node.value.func, "value", None))
    return set(map(name_of, targets)) - {""}


def stored_attributes(function: Any) -> set[str]:
    attributes = (node for node in ast.walk(function) if isinstance(node, ast.Attribute))
    return {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}


def _heading(node: Any) -> Any:
    return name_of(node), outline(getattr(node, "decorator_list", None))


def _grouped(nodes: list[Any], key: Callable[[Any], Any]) -> dict[Any, list[Any]]:
    groups: dict[Any, list[Any]] = {}
    for node in nodes:
        groups.setdefault(key(node), []).append(node)
    return groups


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
