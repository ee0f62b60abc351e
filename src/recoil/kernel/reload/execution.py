"""Running one statement of a loaded module again, so that its functions and classes stay the same
objects."""

from __future__ import annotations

import ast
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from types import FunctionType
from typing import Any

from . import syntax
from .live_objects import MISSING, LiveObjects, is_same

_HELPERS = "__recoil_reload__"
# `type` wraps these when it makes a class.
_IMPLICIT = {
    "__new__": staticmethod,
    "__init_subclass__": classmethod,
    "__class_getitem__": classmethod,
}


def execute(
    live: LiveObjects,
    module: Any,
    tree: ast.Module,
    statement: Any,
    owner: Any,
    kept: Callable[[Any], set[str]],
    skips_decorators: bool,
) -> None:
    """Run `statement` of `tree` in `module`, or in the body of the module's class `owner`.

    Given a class statement, `kept` returns the attributes that keep their present values. With
    `skips_decorators`, a function gets its new parameters and keeps what its decorators did to it.
    """
    helpers: list[Any] = []

    def helper(function: Any, line: int) -> ast.expr:
        helpers.append(function)
        text = "\n" * (line - 1) + f"{_HELPERS}[{len(helpers) - 1}]"
        return ast.parse(text, mode="eval").body

    original, statement = statement, deepcopy(statement)
    for source, node in list(zip(syntax.walk([original]), syntax.walk([statement]))):
        if isinstance(node, syntax.DEFS):
            # Code is matched by its first line, which is that of its first decorator.
            line = syntax.place(node)[1] if skips_decorators else node.lineno
            adopt = helper(partial(live.adopt_function, keeps_attributes=skips_decorators), line)
            node.decorator_list = [adopt] if skips_decorators else [*node.decorator_list, adopt]
        elif isinstance(node, ast.ClassDef) and (cls := live_class(owner or module, node)):
            line = syntax.place(node)[1]
            node.decorator_list.insert(
                0, helper(partial(live.adopt_class, cls, kept(source)), line)
            )
    if owner is not None:
        # In a class of the same name, `super()` and private names compile as they did.
        shell: Any = ast.parse(f"class {owner.__name__}(metaclass=_): pass").body[0]
        shell.keywords[0].value = helper(_ClassBody(live, owner, statement), 1)
        statement = syntax.replaced(shell, body=[statement])
    future = [each for each in tree.body if getattr(each, "module", None) == "__future__"]
    program = ast.Module([*([] if syntax.is_text(statement) else future), statement], [])
    code = compile(program, module.__file__, "exec", dont_inherit=True)
    vars(module)[_HELPERS] = helpers
    try:
        exec(code, vars(module))
    finally:
        del vars(module)[_HELPERS]
        helpers.clear()


def live_class(holder: Any, node: Any) -> Any:
    """The class that an earlier version of the class statement `node` made in `holder`, or None."""
    cls = vars(holder).get(node.name)
    module = holder.__module__ if isinstance(holder, type) else holder.__name__
    is_own = issubclass(type(cls), type) and (cls.__module__, cls.__name__) == (module, node.name)
    return cls if is_own else None


class _ClassBody:
    """A metaclass that makes no class: it adds what one statement defines to an existing class."""

    def __init__(self, live: LiveObjects, owner: Any, statement: Any) -> None:
        self._live, self._owner = live, owner
        self._names = {"__doc__"} if syntax.is_text(statement) else syntax.bound_names([statement])

    def __prepare__(self, *_: Any) -> dict[str, Any]:
        return dict(vars(self._owner))

    def __call__(self, name: str, bases: Any, values: dict[str, Any]) -> Any:
        owner = self._owner
        if "__classcell__" in values:
            values["__classcell__"].cell_contents = owner
        for key, value in values.items():
            is_bound = self._names & {key, key.removeprefix(f"_{name.lstrip('_')}")}
            if is_bound and not is_same(vars(owner).get(key, MISSING), value):
                is_wrapped = key in _IMPLICIT and type(value) is FunctionType
                self._live.set(owner, key, _IMPLICIT[key](value) if is_wrapped else value)
                if hasattr(type(value), "__set_name__"):
                    value.__set_name__(owner, key)
        self._live.update_abstract_methods(owner)
        return owner
