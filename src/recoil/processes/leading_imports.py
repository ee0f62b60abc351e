"""The imports that a program makes before anything else. A template may run them ahead of time."""

import ast
import functools
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

_EXAMINED_CHARS = 8000
_LEADING_LINES = re.compile(
    r"""(?:
        [ \t]* (?: \#[^\n]* )? \r?\n
      | [rRuU]? (?P<quotes> \"\"\" | ''' ) .*? (?P=quotes) [ \t]* \r?\n
      | from [ \t] [^\n(\#]* \( [^)]* \) [^\n]* \n
      | (?: import | from ) [ \t] [^\n]* \n
    )*""",
    re.VERBOSE | re.DOTALL,
)


def leading_imports(source: str, project_folders: Sequence[Path]) -> tuple[str, ...]:
    """The statements that a template may run for `source`.

    They end with the last import of an installed package, and before any module of the project.
    """
    text = source[:_EXAMINED_CHARS].removeprefix("\ufeff")
    lines = _LEADING_LINES.match(text if len(source) > _EXAMINED_CHARS else text + "\n")
    statements: list[str] = []
    worthwhile = 0
    for package, statement in _parse(lines[0] if lines else ""):
        if package == "mcp_tools" or any(_offers(folder, package) for folder in project_folders):
            break
        statements.append(statement)
        if package not in sys.stdlib_module_names:
            worthwhile = len(statements)
    return tuple(statements[:worthwhile])


def _offers(folder: Path, name: str) -> bool:
    path = os.path.join(folder, name)
    return os.path.isdir(path) or os.path.exists(path + ".py")


@functools.lru_cache(maxsize=64)
def _parse(lines: str) -> tuple[tuple[str, str], ...]:
    """The top-level package and the plain form of each leading import."""
    try:
        nodes = ast.parse(lines).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ()
    found = []
    for node in nodes:
        match node:
            case ast.Import(names=names):
                found += [(each.name, f"import {each.name}") for each in names]
            case ast.ImportFrom(module="__future__") | ast.Expr(value=ast.Constant()):
                continue
            case ast.ImportFrom(module=str(module), names=names, level=0):
                found.append((module, f"from {module} import {', '.join(n.name for n in names)}"))
            case _:
                break
    return tuple((module.partition(".")[0], statement) for module, statement in found)
