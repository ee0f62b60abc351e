"""Reading syntax trees, and comparing two versions of a module's tree."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from typing import Any

DEFS = (ast.FunctionDef, ast.AsyncFunctionDef)
FUNCTIONS = (*DEFS, ast.Lambda)
SCOPES = (*FUNCTIONS, ast.ClassDef)
_FALSE_ON_IMPORT = ("__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING")
_OPERATORS = {
    "Mult": "mul",
    "MatMult": "matmul",
    "Div": "truediv",
    "BitOr": "or",
    "BitAnd": "and",
    "BitXor": "xor",
}
_ITERATION, _ORDER, _TRUTH = "iter next", "lt le gt ge", "bool len"
_NODE_METHODS = {
    **dict.fromkeys(("For", "comprehension", "Starred", "YieldFrom"), _ITERATION),
    **dict.fromkeys(("Lt", "LtE", "Gt", "GtE"), _ORDER),
    **dict.fromkeys(("If", "IfExp", "While", "BoolOp", "Not", "Assert"), _TRUTH),
    **dict.fromkeys(("Eq", "NotEq"), "eq ne"),
    **dict.fromkeys(("In", "NotIn"), "contains eq hash"),
    **dict.fromkeys(("Set", "SetComp", "Dict", "DictComp"), "hash"),
    "USub": "neg",
    "UAdd": "pos",
    "Invert": "invert",
    "With": "enter exit",
    "FormattedValue": "format str repr",
}
_BUILTIN_METHODS = {
    **{name: name for name in ("abs", "float", "hash", "int", "len", "next", "repr", "round")},
    **dict.fromkeys(("list", "tuple", "dict", "enumerate", "zip", "iter", "map"), _ITERATION),
    **dict.fromkeys(("sorted", "min", "max"), f"{_ITERATION} {_ORDER}"),
    **dict.fromkeys(("set", "frozenset"), f"{_ITERATION} hash eq"),
    **dict.fromkeys(("str", "format", "print"), "format str repr"),
    "bool": _TRUTH,
    "sum": f"{_ITERATION} add radd",
}


def walk(nodes: list[Any], closed: tuple[type, ...] = SCOPES) -> Iterator[Any]:
    """Yield `nodes` and their descendants, without entering the bodies of the `closed` kinds."""
    for node in nodes:
        yield node
        skipped = "target" if isinstance(node, ast.comprehension) else None
        for field, value in ast.iter_fields(node):
            if field != ("body" if isinstance(node, closed) else skipped):
                yield from walk([v for v in listed(value) if isinstance(v, ast.AST)], closed)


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
    """The statements that only `old` has, and those that only `new` has. A moved one is in both."""
    gone: list[Any] = []
    added: list[Any] = []
    if old is not new:
        matcher = SequenceMatcher(None, outline(old), outline(new), autojunk=False)
        for kind, old_start, old_end, new_start, new_end in matcher.get_opcodes():
            if kind != "equal":
                gone += old[old_start:old_end]
                added += new[new_start:new_end]
    return gone, added


def paired_functions(old: Any, new: Any) -> Iterator[tuple[Any, Any]]:
    """Each function below `old` with its version below `new`, where that is beyond doubt."""
    olds, news = ([n for n in walk(listed(s.body)) if isinstance(n, SCOPES)] for s in (old, new))
    for key in (ast.dump, _heading, name_of):
        old_groups, new_groups = grouped(olds, key), grouped(news, key)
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


def mangled(name: str, cls: str) -> str:
    """`name` as Python stores it in the body of the class named `cls`."""
    is_private = cls and name.startswith("__") and not name.endswith("__")
    return f"_{cls.lstrip('_')}{name}" if is_private else name


def last_name(node: Any) -> str:
    """`b`, for both `b` and `a.b`."""
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def dotted(node: Any) -> tuple[str, ...]:
    """The parts of a dotted name, with any subscript left out. () for other expressions."""
    if isinstance(node, ast.Attribute):
        return (*owner, node.attr) if (owner := dotted(node.value)) else ()
    if isinstance(node, ast.Subscript):
        return dotted(node.value)
    return (node.id,) if isinstance(node, ast.Name) else ()


def is_text(statement: Any) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def is_main_guard(node: Any) -> bool:
    """Is it an `if` whose body never runs on import?"""
    if not isinstance(node, ast.If):
        return False
    is_and = isinstance(node.test, ast.BoolOp) and isinstance(node.test.op, ast.And)
    tests = map(ast.unparse, getattr(node.test, "values", ()) if is_and else [node.test])
    return any(test in _FALSE_ON_IMPORT for test in tests)


def special_methods(node: Any) -> tuple[str, ...]:
    """The special methods that this one node may call, such as `__add__` for `+`."""
    kind = type(node).__name__
    if kind == "Call":
        names = _BUILTIN_METHODS.get(name_of(node.func), "")
    elif kind == "Subscript":
        names = {ast.Load: "getitem missing", ast.Store: "setitem"}.get(type(node.ctx), "delitem")
    elif isinstance(node, ast.operator):
        name = _OPERATORS.get(kind, kind.lower())
        names = f"{name} r{name} i{name}"
    else:
        names = _NODE_METHODS.get(kind, "")
    return tuple(f"__{name}__" for name in names.split())


def modules_imported(statement: Any, importer: Any, resolve: Any) -> list[Any]:
    """The loaded modules that a statement imports, each package before its modules."""
    names = []
    for node in [] if is_main_guard(statement) else walk([statement]):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (source := resolve(node, importer)):
            names += [f"{source.__name__}.{alias.name}" for alias in node.names]
    parts = [name.split(".") for name in names]
    found = (sys.modules.get(".".join(p[: end + 1])) for p in parts for end in range(len(p)))
    return [module for module in found if module is not None]


def replaced(node: Any, **fields: Any) -> Any:
    """A shallow copy of `node` with other values for some fields."""
    return ast.copy_location(type(node)(**{**dict(ast.iter_fields(node)), **fields}), node)


def summary(statement: Any) -> str:
    """The start of a statement, to name it in a reply."""
    if isinstance(statement, SCOPES):
        return name_of(statement)
    line = ast.unparse(statement).partition("\n")[0]
    return line if len(line) <= 60 else f"{line[:57]}..."


def stored_attributes(function: Any) -> set[str]:
    attributes = (node for node in ast.walk(function) if isinstance(node, ast.Attribute))
    return {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}


def _heading(node: Any) -> Any:
    return name_of(node), outline(getattr(node, "decorator_list", None))


def grouped(nodes: list[Any], key: Callable[[Any], Any]) -> dict[Any, list[Any]]:
    groups: dict[Any, list[Any]] = {}
    for node in nodes:
        groups.setdefault(key(node), []).append(node)
    return groups


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
