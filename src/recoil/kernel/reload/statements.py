"""Running the statements of a module that changed, and those that depend on them.

Running a whole module again, as `importlib.reload` does, would empty its caches and registries,
and repeat its side effects.
"""

from __future__ import annotations

import ast
import sys
from copy import deepcopy
from functools import partial
from importlib.util import resolve_name
from types import FunctionType, ModuleType
from typing import Any

from . import syntax
from .live_objects import MISSING, PLAIN_METACLASSES, LiveObjects

_HELPERS = "__recoil_reload__"
_CONSTANTS = (int, float, str, bytes)
_REBUILDABLE = (list, dict, set, tuple, *_CONSTANTS)
_DECLARATIONS = (*syntax.SCOPES, ast.Import, ast.ImportFrom, ast.Expr)
_METHOD_KINDS = ("property", "staticmethod", "classmethod")


class Changes:
    """What a reload has changed so far, and what follows from that."""

    def __init__(self, live: LiveObjects) -> None:
        self.live = live
        # The id of a module or class, and a name in it that has another value.
        self.rebound: set[tuple[int, str]] = set()
        self.recomputed: list[str] = []

    def is_outdated(self, value: Any) -> bool:
        """Might a call of `value` give something else than it did?"""
        pending, known = [value], set()
        while pending:
            if id(value := pending.pop()) in self.live.edited:
                return True
            if type(value) is FunctionType and id(value) not in known:
                known.add(id(value))
                module = sys.modules.get(value.__module__)
                for name in value.__code__.co_names:
                    if (id(module), name) in self.rebound:
                        return True
                    pending.append(value.__globals__.get(name))
        return False


class ReloadScope:
    """A module whose source is now `tree`, or the class `owner` at its top level."""

    def __init__(self, changes: Changes, module: Any, tree: ast.Module, owner: Any = None) -> None:
        self._changes, self._live = changes, changes.live
        self._module, self._tree, self._owner = module, tree, owner
        self._holder = module if owner is None else owner
        self._values = vars(self._holder)
        self._ran: list[Any] = []

    def update(self, old: list[Any], new: list[Any]) -> None:
        gone, added = syntax.differences(old, new)
        self._old, self._new = old, new
        self._assigned = syntax.bound_names(
            [s for s in new if isinstance(s, (ast.Assign, ast.AnnAssign))]
        )
        # Every statement that has a part in the value of one of these names must run.
        self._redone = {name for statement in gone for name in self._written(statement)}
        for name in syntax.bound_names(gone) - syntax.bound_names(new):
            if not isinstance(self._values.get(name, sys), ModuleType):
                self._bind(name, MISSING)
        for statement in new:
            if self._update_class(statement):
                continue
            is_due = statement in added or self._written(statement) & self._redone
            if is_due or self._is_affected(statement):
                self._run(statement)

    def _written(self, statement: Any) -> set[str]:
        return syntax.bound_names([statement]) | self._built_on(statement)

    def _built_on(self, statement: Any) -> set[str]:
        """The names that would be updated twice if `statement` alone ran again."""
        names = syntax.updated_names(statement) & self._assigned
        read = (node for node in syntax.walk([statement]) if isinstance(node, ast.Name))
        loaded = {node.id for node in read if isinstance(node.ctx, ast.Load)}
        plain = {name for name in names if type(self._values.get(name)) in _REBUILDABLE}
        return plain | (loaded & syntax.bound_names([statement]))

    def _is_affected(self, statement: Any) -> bool:
        changes, live = self._changes, self._live
        for node in syntax.walk([statement], syntax.FUNCTIONS):
            if isinstance(node, ast.ImportFrom):
                source = id(imported_module(node, self._module))
                names = {alias.name for alias in node.names}
                if any(key == source and names & {name, "*"} for key, name in changes.rebound):
                    return True
            elif self._look_up(node)[0] in changes.rebound:
                return True
            elif isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value:
                calls = (n for n in syntax.walk([node.value]) if isinstance(n, ast.Call))
                if any(changes.is_outdated(self._look_up(call.func)[1]) for call in calls):
                    return True
            for field, ids in (("decorator_list", live.reshaped), ("bases", live.edited)):
                used = (getattr(each, "func", each) for each in getattr(node, field, ()))
                if any(id(self._look_up(each)[1]) in ids for each in used):
                    return True
        return False

    def _look_up(self, node: Any) -> tuple[tuple[int, str] | None, Any]:
        """Where a dotted name is bound, and to what, as far as that shows without running code."""
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            holder, name = self._holder if node.id in self._values else self._module, node.id
        elif isinstance(node, ast.Attribute):
            holder, name = self._look_up(node.value)[1], node.attr
        else:
            return None, None
        if not issubclass(type(holder), (type, ModuleType)):
            return None, None
        return (id(holder), name), vars(holder).get(name)

    def _live_class(self, node: Any) -> tuple[Any, Any]:
        """The class that an earlier version of `node` made, and that version."""
        classes = (n for n in syntax.walk(self._old) if isinstance(n, ast.ClassDef))
        earlier = next((each for each in classes if each.name == node.name), None)
        cls = self._values.get(node.name)
        is_own = isinstance(cls, type) and cls.__module__ == self._module.__name__
        return (cls, earlier) if is_own and earlier and cls.__name__ == node.name else (None, None)

    def _update_class(self, node: Any) -> bool:
        """Update a class member by member, unless something else is made from its members."""
        if not isinstance(node, ast.ClassDef) or self._owner is not None:
            return False
        cls, earlier = self._live_class(node)
        if cls is None or node.name in self._changed_here():
            return False
        heading, old_heading = (_with_body(each, []) for each in (node, earlier))
        if ast.dump(heading) != ast.dump(old_heading) or self._is_affected(heading):
            return False
        scope = ReloadScope(self._changes, self._module, self._tree, cls)
        if node.decorator_list or type(cls) not in PLAIN_METACLASSES or "__slots__" in vars(cls):
            gone, added = syntax.differences(earlier.body, node.body)
            if not all(map(_is_method, [*gone, *added, *filter(scope._is_affected, node.body)])):
                return False
        scope.update(earlier.body, node.body)
        return True

    def _changed_here(self) -> set[str]:
        return {name for key, name in self._changes.rebound if key == id(self._holder)}

    def _run(self, statement: Any) -> None:
        if statement in self._ran or (_is_text(statement) and statement is not self._new[0]):
            return
        self._ran.append(statement)
        if built_on := self._built_on(statement):
            for earlier in self._new[: self._new.index(statement)]:
                if built_on & self._written(earlier):
                    self._run(earlier)
        before = dict(self._values)
        self._execute(statement)
        for name, value in list(self._values.items()):
            if name in built_on or not _is_same(before.get(name, MISSING), value):
                self._changes.rebound.add((id(self._holder), name))
                self._redone.add(name)
                if name in before and not isinstance(statement, _DECLARATIONS):
                    self._changes.recomputed.append(f"{self._holder.__name__}.{name}")

    def _execute(self, statement: Any) -> None:
        helpers: list[Any] = []

        def helper(function: Any, line: int) -> ast.expr:
            helpers.append(function)
            text = "\n" * (line - 1) + f"{_HELPERS}[{len(helpers) - 1}]"
            return ast.parse(text, mode="eval").body

        statement = deepcopy(statement)
        for node in list(syntax.walk([statement])):
            if isinstance(node, syntax.DEFS):
                node.decorator_list.append(helper(self._live.adopt_function, node.lineno))
            elif isinstance(node, ast.ClassDef) and (found := self._live_class(node))[0]:
                cls, earlier = found
                _, due = syntax.differences(earlier.body, node.body)
                plain = [s for s in node.body if isinstance(s, ast.Assign) and s not in due]
                kept = syntax.bound_names([s for s in plain if not self._is_affected(s)])
                adopt = partial(self._live.adopt_class, cls, kept)
                node.decorator_list.insert(0, helper(adopt, node.lineno))
        if self._owner is not None:
            # In a class of the same name, `super()` and private names compile as they did.
            shell: Any = ast.parse(f"class {self._owner.__name__}(metaclass=_): pass").body[0]
            shell.keywords[0].value = helper(_ClassBody(self, statement), 1)
            statement = _with_body(shell, [statement])
        future = [s for s in self._tree.body if getattr(s, "module", None) == "__future__"]
        program = ast.Module([*([] if _is_text(statement) else future), statement], [])
        code = compile(program, self._module.__file__, "exec", dont_inherit=True)
        vars(self._module)[_HELPERS] = helpers
        try:
            exec(code, vars(self._module))
        finally:
            del vars(self._module)[_HELPERS]

    def _bind(self, name: str, value: Any) -> None:
        self._live.set(self._holder, name, value)
        self._changes.rebound.add((id(self._holder), name))
        if self._owner is not None and hasattr(type(value), "__set_name__"):
            value.__set_name__(self._owner, name)


class _ClassBody:
    """A metaclass that adds what `statement` defines to the class that exists."""

    def __init__(self, scope: ReloadScope, statement: Any) -> None:
        self._scope = scope
        self._names = {"__doc__"} if _is_text(statement) else syntax.bound_names([statement])

    def __prepare__(self, *_: Any) -> dict[str, Any]:
        return dict(self._scope._values)

    def __call__(self, name: str, bases: Any, values: dict[str, Any]) -> Any:
        scope = self._scope
        if "__classcell__" in values:
            values["__classcell__"].cell_contents = scope._owner
        for key, value in values.items():
            is_bound = self._names & {key, key.removeprefix(f"_{name.lstrip('_')}")}
            if is_bound and not _is_same(scope._values.get(key, MISSING), value):
                scope._bind(key, value)
        return scope._owner


def imported_module(node: ast.ImportFrom, importer: Any) -> Any:
    try:
        name = resolve_name("." * node.level + (node.module or ""), importer.__package__)
    except ImportError:
        return None
    return sys.modules.get(name)


def _is_same(old: Any, new: Any) -> bool:
    return old is new or (type(old) is type(new) and type(old) in _CONSTANTS and old == new)


def _is_text(statement: Any) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _is_method(statement: Any) -> bool:
    """Is it of no concern to a dataclass, an enumeration or a model?"""
    if not isinstance(statement, syntax.DEFS):
        return _is_text(statement) or isinstance(statement, ast.Pass)
    kinds = map(syntax.name_of, statement.decorator_list)
    return statement.name != "__post_init__" and all(kind in _METHOD_KINDS for kind in kinds)


def _with_body(node: Any, body: list[Any]) -> Any:
    return ast.copy_location(type(node)(**{**dict(ast.iter_fields(node)), "body": body}), node)
