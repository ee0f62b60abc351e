"""Reloading the project's modules: every edited one is updated, or none is."""

from __future__ import annotations

import ast
import gc
import importlib
import re
import sys
import weakref
from typing import Any

from ..reload import syntax
from ..reload.live_objects import MISSING, LiveObjects
from ..reload.statements import Changes, ReloadScope, imported_module
from . import sources, tracebacks
from .stale_modules import project

# A cell with magics does not parse as a whole.
_FROM_IMPORT = re.compile(r"\bfrom +[\w.]+ +import\b *(?:\([^)]*\)|(?:\\\n|[\w *,])+)")


def reload() -> None:
    """Raises what the edited code raises, once everything is as it was."""
    edits = project.edits()
    usable = _with_source(edits)
    limits = [f"{name}, which has no Python source" for name in edits if name not in usable]
    recomputed: list[str] = []
    if usable:
        recomputed, remarks, outdated = _Reload(usable).run()
        gc.collect()  # What is old matters only if something still holds it.
        held = filter(None, (reference() for reference in outdated))
        limits += [*remarks, *(f"holders of the old {each.__qualname__}" for each in held)]
        project.accept(usable)
    notice = {"modules": list(usable), "recomputed": recomputed, "limits": limits}
    project.pending.append(
        {"kind": "reloaded", **{k: [*dict.fromkeys(v)] for k, v in notice.items()}}
    )


def reload_before_cell() -> None:
    if _with_source(project.edits()):
        try:
            reload()
        except (Exception, SystemExit) as error:
            project.pending.append({"kind": "reload_failed", "error": tracebacks.summarize(error)})


def _with_source(edits: dict[str, Any]) -> dict[str, bytes]:
    return {name: now for name, now in edits.items() if isinstance(now, bytes)}


class _Reload:
    def __init__(self, edits: dict[str, Any]) -> None:
        self._codes = {
            name: compile(source, project.loaded[name].path, "exec", dont_inherit=True)
            for name, source in edits.items()
        }
        # In the order in which their imports ended, so each comes after what it needs.
        loaded = [(name, project.loaded.get(name)) for name in list(sys.modules)]
        self._old = {name: _parse(file.source) for name, file in loaded if file and file.source}
        self._old.update({name: _parse(b"") for name in edits if name not in self._old})
        self._new = {**self._old, **{name: ast.parse(source) for name, source in edits.items()}}
        self._pending = {name: sys.modules[name] for name in self._old}
        self._before = {module: dict(vars(module)) for module in self._pending.values()}
        self._changes = Changes(LiveObjects(list(self._before)))

    def run(self) -> tuple[list[str], list[str], list[Any]]:
        """The variables that were set again, what stays old, and weak references to old objects."""
        live = self._changes.live
        importlib.invalidate_caches()
        try:
            for name, code in self._codes.items():
                live.swap_code(sys.modules[name], self._old[name], self._new[name], code)
            for name in self._old:
                self._update(name)
        except BaseException:
            live.roll_back()
            for module, values in self._before.items():
                for name in vars(module).keys() - values.keys():
                    # A submodule that was imported meanwhile stays imported.
                    if f"{module.__name__}.{name}" not in sys.modules:
                        del vars(module)[name]
                vars(module).update(values)
            raise
        live.finish(self._changes.is_outdated)
        self._repeat_cells_imports()
        return self._changes.recomputed, live.limits, list(map(weakref.ref, live.outdated))

    def _update(self, name: str) -> None:
        if (module := self._pending.pop(name, None)) is None:
            return
        tree = self._new[name]
        for node in syntax.walk(tree.body if name in self._codes else []):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self._update(alias.name)
            elif isinstance(node, ast.ImportFrom) and (source := imported_module(node, module)):
                for suffix in (*(f".{alias.name}" for alias in node.names), ""):
                    self._update(source.__name__ + suffix)
        ReloadScope(self._changes, module, tree).update(self._old[name].body, tree.body)

    def _repeat_cells_imports(self) -> None:
        """A variable that a cell imported, and that still has that value, gets the new one."""
        main = sys.modules["__main__"]
        for text in _FROM_IMPORT.findall("\n".join(sources.by_filename.values())):
            node: Any = next(iter(_parse(text).body), None)
            module = node and imported_module(node, main)
            before = next((values for key, values in self._before.items() if key is module), {})
            for alias in node.names if before else ():
                for name in before if alias.name == "*" else [alias.name]:
                    variable = alias.asname or name
                    is_held = vars(main).get(variable, MISSING) is before.get(name, main)
                    if is_held and name in vars(module) and not name.startswith("__"):
                        vars(main)[variable] = vars(module)[name]


def _parse(source: str | bytes) -> ast.Module:
    try:
        return ast.parse(source)
    except SyntaxError:
        return ast.Module([], [])
