"""The inline metadata (PEP 723) of an exported script: its Python, and the packages it imports."""

import ast
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from recoil.environments.environment import Environment
from recoil.environments.installed.distributions import Distribution, distributions
from recoil.sessions.export.cells import parse

# Functions and methods that import a module for their caller, mostly those of pandas.
_IMPORTED_BY = {
    "matplotlib": {"plot", "hist", "boxplot"},
    "openpyxl": {"read_excel", "to_excel", "ExcelWriter", "ExcelFile"},
    "pyarrow": {"read_parquet", "to_parquet", "read_feather", "to_feather"},
    "tabulate": {"to_markdown"},
}
_MAGICS_WITH_CODE = ("capture", "prun", "time", "timeit")


@dataclass(frozen=True)
class ImportSources:
    """Where a session's imports came from: an environment, and the project's own `folders`."""

    environment: Environment
    folders: Sequence[Path]
    # The text of one of the project's files, or None if there is no such file.
    read: Callable[[Path], str | None]


def inline_metadata(codes: Iterable[str], sources: ImportSources) -> str:
    """The comment block that declares what `codes` need, in the versions that are installed."""
    needed = sorted({each.requirement for each in _needed_distributions(codes, sources)})
    items = "".join(f"\n    {json.dumps(each, ensure_ascii=False)}," for each in needed)
    lines = [
        "/// script",
        f'requires-python = "=={sources.environment.minor}.*"',
        *(f"dependencies = [{items}\n]" if needed else "dependencies = []").split("\n"),
        "[tool.recoil]",
        "prefer-project-environment = true",
        "///",
    ]
    return "\n".join(f"# {line}" for line in lines)


def _needed_distributions(codes: Iterable[str], sources: ImportSources) -> Iterator[Distribution]:
    """Those that the cells import, and those that the project's modules import for them."""
    installed, folders = [], list(sources.folders)
    for each in distributions(sources.environment).values():
        folder, is_editable = each.origin or (Path(), False)
        if is_editable and folder.is_relative_to(sources.folders[0]):
            folders += [folder, folder / "src"]
        else:
            installed.append(each)
    waiting = [name for code in codes for name in _imports(code, "")]
    seen: set[str] = set()
    followed: set[str] = set()
    while waiting:
        if (name := waiting.pop()) in seen or name.partition(".")[0] in sys.stdlib_module_names:
            continue
        seen.add(name)
        if own := list(_own_modules(name, folders, sources.read)):
            for module, package, code in own:
                if module not in followed:
                    followed.add(module)
                    waiting += _imports(code, package)
        else:
            yield from _providers(name, installed)


def _prefixes(name: str) -> list[str]:
    """`a`, `a.b` and `a.b.c`, for `a.b.c`."""
    parts = name.split(".")
    return [".".join(parts[:end]) for end in range(1, len(parts) + 1)]


def _own_modules(
    name: str, folders: Sequence[Path], read: Callable[[Path], str | None]
) -> Iterator[tuple[str, str, str]]:
    """The name, package and code of each of the project's modules that importing `name` runs."""
    for module in _prefixes(name):
        stem = module.replace(".", "/")
        files = {f"{stem}/__init__.py": module, f"{stem}.py": module.rpartition(".")[0]}
        for folder in folders:
            for file, package in files.items():
                if (code := read(folder / file)) is not None:
                    yield module, package, code


def _providers(name: str, installed: Sequence[Distribution]) -> list[Distribution]:
    """The longest match decides, since many distributions can share a package such as `google`."""
    for module in reversed(_prefixes(name)):
        if found := [each for each in installed if module in each.modules]:
            return found
    return []


def _imports(code: str, package: str) -> Iterator[str]:
    """The dotted names that `code` imports. Relative imports start from `package`."""
    tree = parse(code)
    # Code for a newer Python than the server's does not parse, but its import lines do.
    lines = () if tree.body else (line.strip() for line in code.splitlines() if "import " in line)
    for node in (node for part in (tree, *map(parse, lines)) for node in ast.walk(part)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            above = [package.rsplit(".", node.level - 1)[0]] if node.level else []
            for alias in node.names:
                yield ".".join(filter(None, [*above, node.module, alias.name]))
        elif isinstance(node, ast.Attribute):
            yield from (module for module, users in _IMPORTED_BY.items() if node.attr in users)
        elif isinstance(node, ast.Call) and node.args:
            yield from _imports_by_call(node)


def _imports_by_call(call: ast.Call) -> Iterator[str]:
    """What `import_module("name")` imports, or the code that a magic is given as text."""
    function = getattr(call.func, "attr", None) or getattr(call.func, "id", None)
    first, last = (getattr(call.args[index], "value", None) for index in (0, -1))
    if not (isinstance(first, str) and all(map(str.isidentifier, first.split(".")))):
        return
    if function in ("__import__", "import_module"):
        yield first
    elif function in ("run_cell_magic", "run_line_magic") and first in _MAGICS_WITH_CODE:
        yield from _imports(str(last), "")
