"""What a statement or a function does with names when it runs, read from its syntax tree."""

from __future__ import annotations

import ast
from typing import Any

from . import syntax

# A dotted name, such as ("os", "environ").
Path = tuple[str, ...]

# A path starts with SELF for `self` and `cls`, and with ARGUMENT and a name for other parameters.
SELF, ARGUMENT = "<self>", "<argument>"
# The ways to use an object: `a[0] = 1` or `a.b = 1`; `@a.b`; `a.b()` as a statement; `x = a.b()`.
STORE, DECORATE, COMMAND, QUERY = "store", "decorate", "command", "query"
MUTATING_METHODS = frozenset(
    (
        *("add", "append", "appendleft", "clear", "discard", "extend", "insert", "pop", "popitem"),
        *("popleft", "remove", "reverse", "setdefault", "sort", "update", "__next__"),
    )
)
# These call the function that they are given at once.
_HIGHER_ORDER = ("map", "filter", "sorted", "sort", "min", "max", "reduce", "starmap", "apply")
# These never call their arguments.
_INSPECTING = ("isinstance", "issubclass", "cast", "super", "hasattr", "getattr", "TypeVar")


class Usage:
    """The names that a piece of code reads, calls, binds and changes in place.

    The code is one statement at the top level of a module or class, or the body of a function.
    A function defined inside it counts only if the code calls that function, or if it is nested
    no deeper than `depth`: a decorator with arguments runs the function that it returns.
    """

    def __init__(self, node: Any, *, is_body: bool = False, depth: int = 0) -> None:
        self.reads: set[Path] = set()
        self.calls: set[Path] = set()
        # Decorators that take arguments.
        self.factories: set[Path] = set()
        self.arguments: set[Path] = set()
        # Each call's callee, the position or keyword of an argument, and the object given there.
        self.passes: set[tuple[Path, int | str, Path]] = set()
        # Attributes of objects that have no fixed name, and the special methods behind operators.
        self.attributes: set[str] = set()
        self.binds: set[str] = set()
        # The object, the way in which it is used, and the name of the method or attribute.
        self.uses: set[tuple[Path, str, str]] = set()
        # The functions whose results are dropped, and which so are called for their side effects.
        self.commands: set[Path] = set()
        # True if it calls something that has no fixed name, such as a parameter.
        self.calls_indirectly = False
        # The import statements inside functions.
        self.imports: list[Any] = []
        # The function bodies that were read. Comparing them shows whether an edit matters.
        self.bodies: list[Any] = []
        self._locals: dict[str, Path] = {}
        self._globals: set[str] = set()
        self._nested: dict[str, Any] = {}
        self._in_function, self._depth = False, depth
        if is_body:
            self._enter(node, is_outermost=True)
        else:
            self._visit(node)

    def _enter(self, function: Any, is_outermost: bool = False) -> None:
        if function in self.bodies:
            return
        self.bodies.append(function)
        outer = dict(self._locals), self._in_function
        body = syntax.listed(function.body)
        self._globals |= {n for s in syntax.walk(body) if type(s) is ast.Global for n in s.names}
        free = {n for s in syntax.walk(body) if type(s) is ast.Nonlocal for n in s.names}
        self._locals.update(dict.fromkeys(syntax.bound_names(body) - self._globals - free, ()))
        names = [node.arg for node in syntax.walk([function.args]) if isinstance(node, ast.arg)]
        self._locals.update({name: (ARGUMENT, name) if is_outermost else () for name in names})
        if is_outermost and names and names[0] in ("self", "cls"):
            self._locals[names[0]] = (SELF,)
        self._in_function = True
        for statement in body:
            self._visit(statement)
        self._locals, self._in_function = outer

    def _visit(self, node: Any) -> None:
        if isinstance(node, list):  # What one branch binds, another may not have bound.
            outer = dict(self._locals)
            for item in node:
                self._visit(item)
            if node and isinstance(node[0], ast.stmt) and not self._in_function:
                self._locals = outer
        elif isinstance(node, ast.AST):
            self.attributes.update(syntax.special_methods(node))
            getattr(self, f"_on_{type(node).__name__}", self._visit_children)(node)

    def _visit_children(self, node: Any) -> None:
        for _, child in ast.iter_fields(node):
            self._visit(child)

    def _path(self, node: Any) -> Path:
        """The dotted name that `node` is, or () if it is none or starts at a local variable."""
        if isinstance(node, ast.Attribute):
            return (*owner, node.attr) if (owner := self._path(node.value)) else ()
        return (node.id,) if isinstance(node, ast.Name) and node.id not in self._locals else ()

    def _container(self, node: Any) -> Path:
        """The named object that `node` is, or is a part of."""
        if isinstance(node, ast.Name):
            return self._locals.get(node.id, (node.id,))
        if isinstance(node, ast.Attribute):
            return (*owner, node.attr) if (owner := self._container(node.value)) else ()
        if isinstance(node, ast.Call) and syntax.last_name(node.func) in ("get", "values", "items"):
            return self._container(getattr(node.func, "value", None))
        return self._container(node.value) if isinstance(node, ast.Subscript) else ()

    def _use(self, node: Any, way: str, name: str = "") -> None:
        if path := self._container(node):
            self.uses.add((path, way, name))

    def _bind(self, name: str, source: Path = ()) -> None:
        if name in self._globals or not self._in_function:
            self.binds.add(name)
        if name not in self._globals and (source or not self._in_function):
            self._locals[name] = source

    def _bind_temporary(self, target: Any, source: Path) -> None:
        """A loop's variable: two loops that share its name do not depend on each other."""
        for name in syntax.bound_names([target]):
            self._locals[name] = source

    def _on_Name(self, node: Any) -> None:
        if not isinstance(node.ctx, ast.Store) and (path := self._path(node)):
            self.reads.add(path)
        if not isinstance(node.ctx, ast.Load):
            self._bind(node.id)

    def _on_Attribute(self, node: Any) -> None:
        if isinstance(node.ctx, ast.Load):
            if path := self._path(node):
                self.reads.add(path)
                return
            self.attributes.add(node.attr)
        else:
            self._use(node.value, STORE, node.attr)
        self._visit(node.value)

    def _on_Subscript(self, node: Any) -> None:
        if not isinstance(node.ctx, ast.Load):
            self._use(node.value, STORE)
        self._visit_children(node)

    def _on_Assign(self, node: Any) -> None:
        self._visit(node.value)
        self._annotate(getattr(node, "annotation", None))
        if node.value is None:
            return
        source = self._container(node.value)
        if self._in_function and (path := self._path(node.value)):
            self.arguments.add(path)  # It may be called by its new name.
        for target in getattr(node, "targets", None) or [node.target]:
            if isinstance(target, ast.Name):
                self._bind(target.id, source)
            else:
                self._visit(target)

    _on_AnnAssign = _on_NamedExpr = _on_Assign

    def _on_arg(self, node: Any) -> None:
        self._annotate(node.annotation)

    def _annotate(self, annotation: Any) -> None:
        """An annotation's operators, as in `list[int] | None`, run none of the project's code."""
        if annotation and not self._in_function:
            attributes = set(self.attributes)
            self._visit(annotation)
            self.attributes = attributes

    def _on_AugAssign(self, node: Any) -> None:
        if path := self._path(node.target):
            self.reads.add(path)
        self._visit([node.value, node.target])

    def _on_For(self, node: Any) -> None:
        self._visit(node.iter)
        self._bind_temporary(node.target, self._container(node.iter))
        self._visit([getattr(node, field, None) for field in ("ifs", "body", "orelse")])

    _on_AsyncFor = _on_comprehension = _on_For

    def _on_ListComp(self, node: Any) -> None:
        outer = dict(self._locals)
        self._visit(node.generators)
        self._visit([getattr(node, field, None) for field in ("elt", "key", "value")])
        self._locals = outer

    _on_SetComp = _on_DictComp = _on_GeneratorExp = _on_ListComp

    def _on_withitem(self, node: Any) -> None:
        self._visit(node.context_expr)
        if node.optional_vars:
            self._bind_temporary(node.optional_vars, self._container(node.context_expr))

    def _on_If(self, node: Any) -> None:
        if not syntax.is_main_guard(node):
            self._visit([node.test, node.body])
        self._visit(node.orelse)

    def _on_alias(self, node: Any) -> None:
        for name in () if self._in_function else syntax.bound_names([node]):
            self._bind(name)

    def _on_Import(self, node: Any) -> None:
        if not self._in_function:
            return self._visit_children(node)
        self.imports.append(node)
        for alias in node.names:
            self._locals.pop(alias.asname or alias.name.partition(".")[0], None)
        return None

    _on_ImportFrom = _on_Import

    def _on_Expr(self, node: Any) -> None:
        if isinstance(node.value, ast.Call):
            self.attributes.update(syntax.special_methods(node.value))
            self._on_Call(node.value, COMMAND)
        else:
            self._visit(node.value)

    def _on_Call(self, node: Any, way: str = QUERY) -> None:
        name = syntax.last_name(node.func)
        if any(keyword.arg == "inplace" for keyword in node.keywords):
            self._use(getattr(node.func, "value", None), STORE)
        if name == "next" and node.args:
            self._use(node.args[0], QUERY, "__next__")
        if name == "setattr" and node.args:
            self._use(node.args[0], STORE)
        self._call(node.func, way)
        keys = [*range(len(node.args)), *(keyword.arg for keyword in node.keywords)]
        for key, given in zip(keys, (*node.args, *(keyword.value for keyword in node.keywords))):
            if (path := self._container(given)) and (callee := self._container(node.func)):
                self.passes.add((callee, key, path))
        for argument in (*node.args, *(keyword.value for keyword in node.keywords)):
            if name in _HIGHER_ORDER and self._path(argument):
                self.calls.add(self._path(argument))
            if (path := self._path(argument)) and name not in _INSPECTING:
                self.arguments.add(path)
            is_kept = name in ("", "partial", "defaultdict", "field", "register", "append", "add")
            function = self._nested.get(syntax.name_of(argument), argument)
            if isinstance(function, syntax.FUNCTIONS) and not is_kept and name != "wraps":
                self._enter(function)
            self._visit(argument)

    def _call(self, callee: Any, way: str) -> None:
        self._visit(callee)
        if path := self._path(callee):
            self.calls.add(path)
            if way in (COMMAND, DECORATE):
                self.commands.add(path)
        elif isinstance(callee, ast.Name) and self._locals[callee.id] == (SELF,):
            self.calls.add((SELF,))
        elif function := self._nested.get(syntax.name_of(callee)):
            self._enter(function)
        elif isinstance(callee, ast.Lambda):
            self._enter(callee)
        elif not isinstance(callee, ast.Attribute):
            self.calls_indirectly |= syntax.last_name(getattr(callee, "func", None)) != "wraps"
        if isinstance(callee, ast.Attribute):
            self._use(callee.value, way, callee.attr)

    def _decorate(self, node: Any) -> None:
        for decorator in node.decorator_list:
            if isinstance(decorator, ast.Call):
                self._on_Call(decorator, DECORATE)
                self.factories.add(self._path(decorator.func))
            else:
                self._call(decorator, DECORATE)

    def _on_Lambda(self, node: Any) -> None:
        self._visit(node.args)

    def _on_FunctionDef(self, node: Any) -> None:
        self._decorate(node)
        self._visit(node.args)
        self._annotate(node.returns)
        self._bind(node.name)
        self._nested[node.name] = node
        if self._depth:
            self._depth -= 1
            self._enter(node)
            self._depth += 1

    _on_AsyncFunctionDef = _on_FunctionDef

    def _on_ClassDef(self, node: Any) -> None:
        self._decorate(node)
        self._visit([node.bases, node.keywords])
        binds = set(self.binds)
        self._visit(node.body)
        self.binds = binds
        self._bind(node.name)
