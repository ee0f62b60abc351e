"""Which variables a top-level statement reads and writes, through all the project code it calls.

Names are resolved against the live objects, and none of the user's code runs. A method counts as
called when its name is used and an object of its class is within reach, so the result errs
towards too much.
"""

from __future__ import annotations

import ast
from collections import deque
from types import FunctionType, MethodType, ModuleType
from typing import Any

from . import syntax
from .live_objects import MISSING
from .names import IMMUTABLE, Place, Scope, contents, imported_module, member_of
from .usage import ARGUMENT, COMMAND, DECORATE, MUTATING_METHODS, SELF, STORE, Path, Usage

# As the name in a `Place`, it stands for the definition of the function or class with that id.
DEFINITION = "<definition>"
CONSTRUCTORS = ("__new__", "__init__", "__post_init__", "__attrs_post_init__", "model_post_init")
CONTAINERS = (list, dict, set, deque, bytearray)
_STATEFUL = ("Random", "RandomState", "Generator", "count", "cycle", "generator")
_HARMLESS_COMMANDS = (
    *("print", "warn", "debug", "info", "warning", "error", "exception", "setattr", "next"),
    *("abstractmethod", "cache", "cached_property", "classmethod", "contextmanager", "dataclass"),
    *("deleter", "final", "getter", "lru_cache", "overload", "override", "property", "setter"),
    *("staticmethod", "total_ordering", "unique", "update_wrapper", "wraps", "asynccontextmanager"),
)
_REFLECTION = ("globals", "eval", "exec", "__subclasses__", "getmembers")


class Program:
    """The project's loaded code: the syntax of each function, and where each object was made."""

    def __init__(self, versions: dict[int, tuple[Any, Any]]) -> None:
        self.modules: dict[str, Any] = {}
        # By the id of a mutable object, the variable that was first given it.
        self.origins: dict[int, Place] = {}
        self.labels: dict[Place, str] = {}
        self._versions = versions
        self._trees: dict[str, ast.Module] = {}
        self._functions: dict[str, dict[tuple[str, int], list[Any]]] = {}
        self._usages: dict[tuple[Any, int], Usage] = {}
        self._contents: dict[int, list[Any]] = {}
        self._alive: list[Any] = []  # So that no id in `origins` is used twice.

    def add_module(self, module: Any, tree: ast.Module) -> None:
        self.modules[module.__name__] = module
        self._trees[module.__file__] = tree

    def note_variable(self, holder: Any, name: str) -> None:
        value, place = vars(holder).get(name), (id(holder), name)
        # `self.name` is the value that a property or a slot gives, and not the descriptor.
        is_descriptor = hasattr(type(value), "__set__") or type(value).__name__ == "_tuplegetter"
        self.labels[place] = f"{holder.__name__}.{name}"
        if not issubclass(type(value), (*IMMUTABLE, type, ModuleType)) and not is_descriptor:
            self.origins.setdefault(id(value), place)
            self._alive.append(value)

    def contents_of(self, value: Any) -> list[Any]:
        """The functions, classes, project's instances and variables' objects in or at `value`."""
        if id(value) not in self._contents:
            self._alive.append(value)
            self._contents[id(value)] = [
                each
                for each in contents([value], 3)
                if issubclass(type(each), (FunctionType, type))
                or id(each) in self.origins
                or any(map(self.owns, type(each).__mro__))
            ]
        return self._contents[id(value)]

    def forget_contents(self) -> None:
        self._contents.clear()

    def owns(self, value: Any) -> bool:
        """Is it one of the project's modules or classes?"""
        if issubclass(type(value), type):
            return vars(value).get("__module__") in self.modules
        return type(value) is ModuleType and vars(value).get("__name__") in self.modules

    def usages(self, function: Any, depth: int = 0) -> list[Usage]:
        """One for each version of a project's function, old and new. Empty for other functions."""
        nodes = self._versions.get(id(function)) or self._nodes(function.__code__)
        for node in filter(None, nodes):
            if (node, depth) not in self._usages:
                self._usages[node, depth] = Usage(node, is_body=True, depth=depth)
        return [self._usages[node, depth] for node in nodes if node]

    def is_edited(self, function: Any, depth: int = 0) -> bool:
        """Does a call of `function` run other code than before, not counting what it calls?"""
        usages = self.usages(function, depth) if id(function) in self._versions else []
        return len({syntax.outline([f.body for f in usage.bodies]) for usage in usages}) > 1

    def _nodes(self, code: Any) -> list[Any]:
        if (path := code.co_filename) not in self._trees:
            return []
        if path not in self._functions:
            found = (n for n in ast.walk(self._trees[path]) if isinstance(n, syntax.FUNCTIONS))
            self._functions[path] = syntax.grouped(list(found), syntax.place)
        return self._functions[path].get((code.co_name, code.co_firstlineno), [])


class Effects:
    """What one statement, or one call, depends on and changes."""

    def __init__(self, program: Program) -> None:
        self.reads: set[Place] = set()
        # The variables that the statement itself names.
        self.direct_reads: set[Place] = set()
        self.binds: set[Place] = set()
        # The variables whose objects it changes in place.
        self.mutates: set[Place] = set()
        self.runs_edited_code = False
        self.runs_project_code = False
        # The calls and assignments that change something outside the project's variables.
        self.outside: set[str] = set()
        self.uses_reflection = False
        # The `lru_cache` wrappers that it calls.
        self.caches: list[Any] = []
        self.attributes: set[str] = set()
        self._program = program
        self._classes: dict[int, Any] = {}
        self._called: dict[tuple[int, int], Any] = {}
        self._pending: list[tuple[Any, int]] = []
        self._mentioned: dict[int, Any] = {}
        self._calls_indirectly = False
        # What an indirect call may reach, apart from the functions among `_mentioned`.
        self._passed: dict[int, Any] = {}
        self._searched: set[int] = set()
        self._held: list[Any] = []

    @property
    def writes(self) -> set[Place]:
        return self.binds | self.mutates

    def of_statement(self, node: Any, module: Any, owner: Any) -> Effects:
        """`owner` is the class in whose body `node` stands, or None."""
        holder, usage = owner or module, Usage(node)
        scope = Scope(module, [holder, module])
        self._add(usage, scope, holder)
        for each in syntax.walk([node], syntax.FUNCTIONS):
            if isinstance(each, ast.ImportFrom) and (source := imported_module(each, module)):
                names = [alias.name for alias in each.names]
                if names == ["*"]:
                    names += vars(source).get("__all__") or [n for n in vars(source) if n[0] != "_"]
                self.reads |= {(id(source), name) for name in names}
            elif isinstance(each, ast.ClassDef):
                self._define_class(each, scope)
        self.direct_reads = set(self.reads)
        results = [vars(holder).get(name) for name in usage.binds]
        if not isinstance(node, (*syntax.SCOPES, ast.Expr)):
            # A function that was passed to a call and is not kept in the result was called.
            passed = [scope.values(path)[-1] for path in usage.arguments]
            if functions := [
                value for value in passed if type(value) in (FunctionType, MethodType)
            ]:
                kept = {id(each) for each in contents(results, 4, closures=True)}
                self._pending += [(each, 0) for each in functions if id(each) not in kept]
        if getattr(node, "decorator_list", None):
            self._mentioned.update({id(each): each for each in results})
        return self._complete()

    def of_call(self, function: Any) -> Effects:
        self._pending.append((function, 0))
        return self._complete()

    def written_by(self, function: Any) -> set[Place]:
        """The variables that the body of `function` writes, not counting what it calls."""
        usages = self._program.usages(function)
        scope = Scope.of_function(function, usages)
        self._add(usages[0], scope, scope.module)
        return self.writes

    def _complete(self) -> Effects:
        while True:
            while self._pending:
                self._call(*self._pending.pop())
            if self._called or self.attributes or self._calls_indirectly:
                self._search_mentioned()
            for cls in list(self._classes.values()):
                self._use_members(cls)
            self._pending = [(f, d) for f, d in self._pending if (id(f), d) not in self._called]
            if not self._pending:
                break
        return self

    def _read_objects(self, values: list[Any]) -> None:
        """An object changes with the variable that first held it, whatever it is called here."""
        self.reads.update(filter(None, map(self._program.origins.get, map(id, values))))

    def _search_mentioned(self) -> None:
        """Find the instances and the functions inside the objects that the code has named."""
        new = [value for key, value in self._mentioned.items() if key not in self._searched]
        self._searched.update(self._mentioned)
        # A class that is only named, as in `isinstance`, is neither called nor has instances here.
        roots = [value for value in new if not issubclass(type(value), type)]
        found = [each for root in roots for each in self._program.contents_of(root)]
        self._read_objects(found)
        for value in found:
            self._note_class(type(value))
        self._held += [each for each in found if issubclass(type(each), (FunctionType, type))]
        if self._calls_indirectly:
            self._pending += [(each, 0) for each in (*self._held, *self._passed.values())]
            self._held.clear()

    def _note_class(self, cls: Any) -> None:
        if id(cls) not in self._classes:
            self._classes.update({id(b): b for b in cls.__mro__ if self._program.owns(b)})

    def _use_members(self, cls: Any) -> None:
        names = self.attributes - {*CONSTRUCTORS} | {"__getattr__", "__setattr__"}
        names |= {f"_{cls.__name__.lstrip('_')}{name}" for name in names if name.startswith("__")}
        self.reads |= {(id(cls), name) for name in names}
        for member in (vars(cls)[name] for name in names & vars(cls).keys()):
            self._mentioned[id(member)] = member
            if hasattr(type(member), "__get__"):
                self._pending.append((member, 0))

    def _define_class(self, node: Any, scope: Scope) -> None:
        for base in (*node.bases, *(keyword.value for keyword in node.keywords)):
            cls = scope.values(syntax.dotted(base))[-1]
            if issubclass(type(cls), type):
                self.reads.add((id(cls), DEFINITION))
                self._call_members(cls, ("__init_subclass__",))
                self._call_members(cls if issubclass(cls, type) else type(cls), CONSTRUCTORS)

    def _call_members(self, cls: Any, names: tuple[str, ...]) -> None:
        for base in filter(self._program.owns, cls.__mro__):
            self.reads |= {(id(base), name) for name in names}
            self._pending += [(vars(base)[name], 0) for name in names if name in vars(base)]

    def _call(self, value: Any, depth: int) -> None:
        if (id(value), depth) in self._called or value is MISSING:
            return
        self._called[id(value), depth] = value
        if issubclass(type(value), type):
            self._construct(value)
        elif type(value) is FunctionType and (usages := self._program.usages(value, depth)):
            self.runs_project_code = True
            self.runs_edited_code |= self._program.is_edited(value, depth)
            self.reads.add((id(value), DEFINITION))
            scope = Scope.of_function(value, usages)
            if scope.owner:
                self._note_class(scope.owner)
            for usage in usages:
                self._add(usage, scope, scope.module)
        elif type(value) is FunctionType and value.__module__ == "__main__":
            self._call_cell_function(value)
        else:  # A library's wrapper, or a callable object, may call the functions that it holds.
            if type(value).__name__ == "_lru_cache_wrapper":
                self.caches.append(value)
            self._call_members(type(value), ("__call__", "__get__"))
            for held in contents([value], 2, closures=True):
                self._note_class(type(held))
                if type(held) is FunctionType:
                    self._pending.append((held, depth))

    def _call_cell_function(self, function: Any) -> None:
        """A cell's function has no syntax tree here, so every name in its code counts as called."""
        names = function.__code__.co_names
        self.attributes.update(names)
        values = [function.__globals__.get(name, MISSING) for name in names]
        for module in [value for value in values if self._program.owns(value)]:
            self.reads |= {(id(module), name) for name in names}
            values += [vars(module).get(name, MISSING) for name in names]
        self._pending += [(value, 0) for value in values if callable(value)]

    def _construct(self, cls: Any) -> None:
        self._note_class(cls)
        self._call_members(cls, CONSTRUCTORS)
        self._call_members(type(cls), ("__call__",))
        for base in filter(self._program.owns, cls.__mro__):
            self.reads.add((id(base), DEFINITION))
            members = vars(base)
            fields = members.get("__dataclass_fields__") or members.get("__pydantic_fields__") or {}
            self._pending += [(field.default_factory, 0) for field in fields.values()]
            validators = contents([members.get("__pydantic_decorators__")], 5)
            self._pending += [(each, 0) for each in validators if type(each) is FunctionType]

    def _add(self, usage: Usage, scope: Scope, holder: Any) -> None:
        self.binds |= {(id(holder), name) for name in usage.binds}
        self.attributes |= usage.attributes
        self._calls_indirectly |= usage.calls_indirectly
        if usage.calls_indirectly:
            self.attributes.add("__call__")
        self.uses_reflection |= not usage.attributes.isdisjoint(_REFLECTION)
        for path in usage.reads:
            self.uses_reflection |= path[-1] in _REFLECTION
            values = scope.values(path)
            self.reads.update(scope.places(path))
            self._read_objects(values)
            for value, name in zip(values, (*path[1:], None)):
                if not issubclass(type(value), ModuleType):
                    self._mentioned[id(value)] = value
                    self.attributes.update([name] if name else [])
        self._add_calls(usage, scope)
        for use in usage.uses:
            self._use(scope, *use)

    def _add_calls(self, usage: Usage, scope: Scope) -> None:
        self._pending += [(scope.values(path)[-1], 0) for path in usage.calls]
        self._pending += [(scope.values(path)[-1], 1) for path in usage.factories if path]
        for value in (scope.values(path)[-1] for path in usage.arguments):
            if usage.bodies and type(value) is FunctionType:
                self._pending.append((value, 0))
            elif issubclass(type(value), type):
                self._passed[id(value)] = value
        for callee, key, path in usage.passes:
            values = scope.values(path)
            is_known = any(id(value) in self._program.origins for value in values)
            if is_known and self._changes_argument(scope.values(callee), key, set()):
                self._mutate(values)
        for path in usage.commands:
            *owners, callee = scope.values(path)
            is_method = owners and not issubclass(type(owners[-1]), (ModuleType, type))
            if not (is_method or path[-1] in _HARMLESS_COMMANDS or self._is_own(callee)):
                self.outside.add(".".join(path))

    def _is_own(self, callee: Any) -> bool:
        callee = callee.__func__ if type(callee) in (classmethod, staticmethod) else callee
        if type(callee) is FunctionType:
            return bool(self._program.usages(callee))
        return callee is MISSING or self._program.owns(callee) or self._program.owns(type(callee))

    def _use(self, scope: Scope, path: Path, way: str, name: str) -> None:
        is_change = way == STORE or name in MUTATING_METHODS
        if path[0] == ARGUMENT:
            return
        values = scope.values(path)
        target = values[-1]
        if path[0] == SELF:
            # `self.handler()` calls whatever the attribute holds.
            is_held = len(path) == 1 and way != STORE and member_of(target, name) is MISSING
            self._calls_indirectly |= is_held and bool(scope.owner)
            if is_change and len(path) > 1:  # Of a class's attributes, which all instances share.
                self._mutate(values[1:])
            elif way == STORE and scope.takes_class:
                self._assign(target, name, path)
        elif issubclass(type(target), (ModuleType, type)):
            if way == STORE:
                self._assign(target, name, path)
        elif self._program.owns(type(target)) and way != STORE:
            if self._changes_self(type(target), name, set()):
                self._mutate(values)
        elif name not in _HARMLESS_COMMANDS or way == STORE:
            is_known = issubclass(type(target), CONTAINERS) or target is MISSING
            if way in (STORE, DECORATE) or (is_known and is_change) or is_stateful(target):
                is_outside = not self._mutate(values) and values[0] is not MISSING
            else:
                is_outside = way == COMMAND and not is_known
            if is_outside:
                self.outside.add(".".join((*path, name)).rstrip("."))

    def _assign(self, holder: Any, name: str, path: Path) -> None:
        if self._program.owns(holder) and name:
            self.binds.add((id(holder), name))
        else:
            self.outside.add(".".join((*path, name)))

    def _mutate(self, values: list[Any]) -> bool:
        """Note a change to the innermost of `values` that a variable of the project holds."""
        for value in reversed(values):
            if place := self._program.origins.get(id(value)):
                self.mutates.add(place)
                return True
        return False

    def _changes_argument(self, callee: list[Any], key: int | str, seen: set[Any]) -> bool:
        """Does the last of `callee` change its argument at this position or keyword in place?"""
        function = callee[-1]
        is_bound = len(callee) > 1 and not issubclass(type(callee[-2]), ModuleType)
        if issubclass(type(function), type):
            function, is_bound = member_of(function, "__init__"), True
        elif type(function) in (classmethod, staticmethod):
            function, is_bound = function.__func__, type(function) is classmethod
        if type(function) is not FunctionType or (function, key) in seen:
            return False
        seen.add((function, key))
        names = function.__code__.co_varnames[is_bound : function.__code__.co_argcount]
        name = "".join(names[key : key + 1]) if isinstance(key, int) else key
        usages, given = self._program.usages(function), (ARGUMENT, name)
        scope = Scope.of_function(function, usages)
        return any(
            path[:2] == given and (way == STORE or called in MUTATING_METHODS)
            for usage in usages
            for path, way, called in usage.uses
        ) or any(
            path[:2] == given and self._changes_argument(scope.values(inner), inner_key, seen)
            for usage in usages
            for inner, inner_key, path in usage.passes
        )

    def _changes_self(self, cls: Any, name: str, seen: set[str]) -> bool:
        method = member_of(cls, name)
        if type(method) is not FunctionType or not self._program.usages(method):
            return name in MUTATING_METHODS
        seen.add(name)
        return any(
            way == STORE
            or (len(path) > 1 and called in MUTATING_METHODS)
            or (len(path) == 1 and called not in seen and self._changes_self(cls, called, seen))
            for usage in self._program.usages(method, 1)
            for path, way, called in usage.uses
            if path[0] == SELF
        )


def is_stateful(value: Any) -> bool:
    """Is it a random generator or a counter, which every use changes?"""
    return type(value).__name__ in _STATEFUL
