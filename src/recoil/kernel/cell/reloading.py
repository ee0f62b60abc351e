"""Reloading the project's modules: every edited one is updated, or none is."""

from __future__ import annotations

import ast
import importlib
import re
import sys
import weakref
from typing import Any

from ..reload import leftovers, workers
from ..reload.live_objects import MISSING, LiveObjects
from ..reload.names import imported_module
from ..reload.statements import Update
from . import sources, tracebacks
from .stale_modules import project

# A cell with magics does not parse as a whole.
_FROM_IMPORT = re.compile(r"\bfrom +[\w.]+ +import\b *(?:\([^)]*\)|(?:\\\n|[\w *,])+)")


def reload() -> None:
    """Update the edited modules. If their code raises, put everything back and raise that error."""
    edits = project.edits()
    usable = _with_source(edits)
    limits = [f"{name}, which has no Python source" for name in edits if name not in usable]
    recomputed: list[str] = []
    if usable:
        recomputed, remarks, instances, outdated = _Reload(usable).run()
        limits += [*remarks, *leftovers.still_held(instances, outdated)]
        project.accept(usable)
        limits += workers.renew([sys.modules[name] for name in usable])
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
    """One reload of the modules in `edits`, which has their new sources by name."""

    def __init__(self, edits: dict[str, Any]) -> None:
        self._codes = {
            name: compile(source, project.loaded[name].path, "exec", dont_inherit=True)
            for name, source in edits.items()
        }
        self._known: set[str] = set()
        self._trees = self._new_modules()
        for name, source in edits.items():
            old = self._trees.get(module := sys.modules[name], [_parse(b"")])[0]
            self._trees[module] = old, ast.parse(source)
        self._before = {module: dict(vars(module)) for module in self._trees}
        self._live = LiveObjects(list(self._trees))

    def _new_modules(self) -> dict[Any, tuple[ast.Module, ast.Module]]:
        """The modules that have been loaded since the last call, each with its tree twice."""
        files = {name: file for name, file in project.loaded.items() if name not in self._known}
        self._known.update(files)
        usable = [name for name in files if files[name].source is not None and name in sys.modules]
        trees = {sys.modules[name]: _parse(files[name].source or b"") for name in usable}
        return {module: (tree, tree) for module, tree in trees.items()}

    def run(self) -> tuple[list[str], list[str], Any, list[Any]]:
        """Returns the variables set anew, what stays old, and the arguments of `still_held`."""
        live, update = self._live, Update(self._live)
        importlib.invalidate_caches()
        try:
            for name, code in self._codes.items():
                live.swap_code(sys.modules[name], *self._trees[sys.modules[name]], code)
            update.add(self._trees)
            update.run(self._new_modules)
        except BaseException:
            live.roll_back()
            for module, values in self._before.items():
                for name in vars(module).keys() - values.keys():
                    # A submodule that was imported meanwhile stays imported.
                    if f"{module.__name__}.{name}" not in sys.modules:
                        del vars(module)[name]
                vars(module).update(values)
            raise
        live.finish()
        self._repeat_cells_imports()
        leftovers.clear_caches(live, update)
        limits = [
            *live.limits,
            *leftovers.filled_by_old_code(live, update),
            *leftovers.variables_with_old_values(update),
        ]
        instances = leftovers.outdated_instances(live, update)
        return list(update.replaced), limits, instances, list(map(weakref.ref, live.outdated))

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
