"""The source of cells, for tracebacks, debuggers and `inspect`."""

from __future__ import annotations

import _ast
import _io
from typing import Any

from ..hooks import imports

by_filename: dict[str, str] = {}


def filename_of(cell: int) -> str:
    return f"<cell {cell}>"


def lines_of(filename: str) -> list[str]:
    source = by_filename[filename]
    return _io.StringIO(source if source.endswith("\n") else source + "\n", None).readlines()


def publish() -> None:
    imports.when_imported("linecache", _adapt_linecache)
    imports.when_imported("inspect", _adapt_inspect)


def _adapt_linecache(linecache: Any) -> None:
    original = linecache.updatecache

    def updatecache(filename: str, module_globals: Any = None) -> Any:
        if filename not in by_filename:
            return original(filename, module_globals)
        lines = lines_of(filename)
        linecache.cache[filename] = (len(by_filename[filename]), None, lines, filename)
        return lines

    linecache.updatecache = updatecache


def _adapt_inspect(inspect: Any) -> None:
    """Let `inspect` find a cell's classes. It looks in their module's file, and there is none."""
    original = inspect.getfile

    def getfile(object: Any) -> Any:
        if isinstance(object, type) and object.__module__ == "__main__":
            filename = _cell_defining(object)
            if filename:
                inspect.linecache.getlines(filename)
                return filename
        return original(object)

    inspect.getfile = getfile


def _cell_defining(cls: type) -> str | None:
    """The cell that holds one of the class's methods, else the newest that defines its name."""
    codes = [getattr(member, "__code__", None) for member in vars(cls).values()]
    likely = [code.co_filename for code in codes if code and code.co_filename in by_filename]
    for filename in (*likely, *reversed(by_filename)):
        source = by_filename[filename]
        if cls.__name__ in source and _defines_class(source, cls.__name__):
            return filename
    return None


def _defines_class(source: str, name: str) -> bool:
    import ast

    try:
        nodes = ast.walk(ast.parse(source))
    except SyntaxError:
        return False
    return any(isinstance(node, _ast.ClassDef) and node.name == name for node in nodes)
