"""Choosing the top-level statements that a reload runs, so that the result is a fresh import's.

Running a whole module again, as `importlib.reload` does, would empty its caches and repeat its
side effects. Instead the statements of all the project's modules are put in import order. One is
due if it is new, runs edited code, or depends on a variable that an earlier one has changed.

A statement that adds to an object, as a registering decorator does, cannot simply run twice. The
variable is then rebuilt: its first assignment runs again, and so does each statement adding to it.
"""

from __future__ import annotations

import ast
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from . import execution, syntax
from .effects import CONSTRUCTORS, DEFINITION, Effects, Program
from .live_objects import MISSING, PLAIN_METACLASSES, LiveObjects, is_same
from .names import IMMUTABLE, Place, contents, imported_module

_IMPORTS = (ast.Import, ast.ImportFrom)
_DECLARATIONS = (*syntax.SCOPES, *_IMPORTS)
_METHOD_KINDS = ("property", "staticmethod", "classmethod")
# Wrappers that keep no results of their own, or whose results `leftovers` clears.
_PLAIN_WRAPPERS = (*_METHOD_KINDS, "_lru_cache_wrapper", "cached_property")
# Variables that are built from each other could otherwise be rebuilt for ever.
_MAX_RUNS = 8


class Step:
    """A statement at the top level of a module, or in the body of the class statement `parent`."""

    def __init__(self, module: Any, tree: ast.Module, node: Any, parent: Step | None) -> None:
        self.module, self.tree, self.node, self.parent = module, tree, node, parent
        self.members: list[Step] = []
        self.effects: Effects
        # The variables that it writes in any version of the code that it calls.
        self.written: set[Place] = set()
        self.position = -1
        # True until it has run, if the loaded version of the module lacks it.
        self.is_new = False
        # For a function: the loaded version has the same decorators.
        self.keeps_decorators = False
        # By the reload's clock. 0 stands for the import.
        self.ran_at = 0
        self.runs = 0

    @property
    def holder(self) -> Any:
        """The module or class that it binds names in. None for a class that does not exist yet."""
        return execution.live_class(self.module, self.parent.node) if self.parent else self.module

    @property
    def heading(self) -> Any:
        """The statement without the members that are steps of their own."""
        return syntax.replaced(self.node, body=[]) if self.members else self.node

    def __str__(self) -> str:
        return f"`{syntax.summary(self.node)}` in {self.module.__name__}"


class Update:
    """One reload's run through the statements of the project's modules."""

    def __init__(self, live: LiveObjects) -> None:
        self.program = Program(live.versions)
        # For each variable that was set anew, by its dotted name, the value that it had.
        self.replaced: dict[str, Any] = {}
        self._live = live
        self._steps: list[Step] = []
        self._removed: list[Step] = []
        self._writers: dict[Place, list[Step]] = {}
        self._clock = 1
        # When each variable changed, and the position of the step that changed it.
        self._changes: dict[Place, list[tuple[int, int]]] = {}
        self._rebuilt_at: dict[Place, int] = {}
        self._next = 0

    def add(self, trees: dict[Any, tuple[ast.Module, ast.Module]]) -> None:
        """Add modules, in the order in which their imports began, with their old and new trees."""
        pending, steps = dict(trees), []

        def add_module(module: Any) -> None:
            if module not in pending:
                return
            old, new = pending.pop(module)
            self.program.add_module(module, new)
            for step in self._compare(module, new, old.body, new.body, None):
                for imported in syntax.modules_imported(step.node, module, imported_module):
                    add_module(imported)
                steps.extend([step, *step.members])

        for module in trees:
            add_module(module)
        self._steps[self._next : self._next] = steps
        self._next += len(steps) if self._next else 0
        for position, step in enumerate(self._steps):
            step.position = position
        for step in steps:
            step.ran_at = self._clock if self._next else 0
            self._note_variables(step)
        for step in steps:
            self._analyze(step)

    def run(self, new_modules: Any) -> None:
        """`new_modules` returns, in the form that `add` takes, those imported since it last did."""
        for step in self._removed:
            self._note_variables(step)
            step.effects = self._effects_of(step)
        for step in self._removed:
            self._take_back(step)
        while self._next < len(self._steps):
            step = self._steps[self._next]
            self._next += 1
            if self._is_due(step):
                self._run(step.parent if self._needs_whole_class(step) else step)
                if trees := new_modules():
                    self.add(trees)
            elif step.effects.uses_reflection and step.effects.writes and self._is_near_edit(step):
                self._live.limits.append(f"{step}, which finds names as it runs")

    def is_outdated(self, function: Any) -> bool:
        """Might a call of `function` give another result than before the reload?"""
        effects = Effects(self.program).of_call(function)
        return (
            effects.runs_edited_code
            or not effects.reads.isdisjoint(self._changes)
            or not effects.attributes.isdisjoint(self._live.edited_methods - {*CONSTRUCTORS})
        )

    def is_set_anew(self, place: Place) -> bool:
        return place in self._changes

    def _compare(
        self, module: Any, tree: ast.Module, old: list[Any], new: list[Any], parent: Step | None
    ) -> list[Step]:
        """The steps for the statements `new`. Those that only `old` has go to `_removed`."""
        gone, added = syntax.differences(old, new)
        steps = [Step(module, tree, node, parent) for node in new]
        for step in steps:
            node = step.node
            step.is_new = node in added
            namesakes = (n for n in gone if type(n) is type(node) and syntax.name_of(n))
            earlier = next((n for n in namesakes if n.name == node.name), None)
            if step.is_new and isinstance(node, syntax.DEFS) and earlier:
                decorators = (syntax.outline(each.decorator_list) for each in (earlier, node))
                step.keeps_decorators = len(set(decorators)) == 1
            if isinstance(node, ast.ClassDef) and parent is None:
                before = earlier.body if step.is_new and earlier else node.body
                step.members = self._compare(module, tree, before, node.body, step)
                if step.is_new and earlier and before is not node.body:
                    headings = (syntax.replaced(each, body=[]) for each in (earlier, node))
                    is_moved = syntax.outline(earlier) == syntax.outline(node)
                    if len(set(map(syntax.outline, headings))) == 1 and not is_moved:
                        step.is_new = False
                        gone.remove(earlier)
        self._removed += [Step(module, tree, node, parent) for node in gone]
        return steps

    def _note_variables(self, step: Step) -> None:
        if (holder := step.holder) is not None and not isinstance(step.node, _IMPORTS):
            for name in syntax.bound_names([step.node]):
                self.program.note_variable(holder, name)

    def _effects_of(self, step: Step) -> Effects:
        holder, effects = step.holder, Effects(self.program)
        effects.of_statement(step.heading, step.module, holder if step.parent else None)
        if holder is None:
            effects.binds -= {(id(step.module), n) for n in syntax.bound_names([step.node])}
        return effects

    def _analyze(self, step: Step) -> None:
        step.effects = self._effects_of(step)
        for place in step.effects.writes - step.written:
            self._writers.setdefault(place, []).append(step)
        step.written |= step.effects.writes

    def _take_back(self, step: Step) -> None:
        """Undo the work of a statement that the edit has removed or replaced."""
        effects, holder = step.effects, step.holder
        successors = [s for s in self._steps if s.is_new and s.module is step.module]
        name = syntax.name_of(step.node)
        is_redefined = any(s.keeps_decorators and s.node.name == name for s in successors)
        if effects.outside and not is_redefined and not isinstance(step.node, ast.Assign):
            self._live.limits.append(f"the effect of the old {step}")
        elif isinstance(step.node, ast.Assign) and not effects.writes:
            targets = [syntax.outline(getattr(s.node, "targets", None)) for s in successors]
            if syntax.outline(step.node.targets) not in targets:
                self._live.limits.append(f"the effect of the old {step}")
        if isinstance(step.node, _IMPORTS):
            self._name_dropped_imports(step)
        for place in effects.writes:
            self._rebuild(place)
        if holder is None:
            return
        if step.parent and self._needs_whole_class(step):
            step.parent.is_new = True
            for place in step.parent.effects.mutates:
                self._rebuild(place)
            return
        cls = holder.__name__ if step.parent else ""
        siblings = [s.node for s in self._steps if s.module is step.module and s.holder is holder]
        for name in syntax.bound_names([step.node]) - syntax.bound_names(siblings):
            name = syntax.mangled(name, cls)
            if not isinstance(vars(holder).get(name, ast), ModuleType):
                self._live.set(holder, name, MISSING)
                self._note_change((id(holder), name), -1)

    def _name_dropped_imports(self, step: Step) -> None:
        """A module stays loaded when its import is deleted, and so does what it registered."""
        for module in syntax.modules_imported(step.node, step.module, imported_module):
            own = [each for each in self._steps if each.module is module]
            holders = {id(each.holder) for each in own}
            if any(key not in holders for each in own for key, _ in each.effects.writes) and all(
                module not in syntax.modules_imported(each.node, each.module, imported_module)
                for each in self._steps
                if each.module is not module
            ):
                self._live.limits.append(f"the effect of the old {step}")

    def _has_changed(self, places: set[Place], step: Step) -> bool:
        """Has an earlier step changed one of `places` since `step` ran?"""
        changes = (change for place in places for change in self._changes.get(place, ()))
        return any(when > step.ran_at and where < step.position for when, where in changes)

    def _is_due(self, step: Step) -> bool:
        effects = step.effects
        if step.is_new or self._has_changed(effects.direct_reads | effects.binds, step):
            return True
        if any(self._rebuilt_at.get(place, 0) > step.ran_at for place in step.written):
            return True
        is_edited = effects.runs_edited_code and not step.ran_at
        if not (is_edited or self._has_changed(effects.reads, step)):
            return not step.ran_at and self._wrapper_is_outdated(step)
        self._analyze(step)
        if step.written:
            return True
        self._live.limits.append(f"{step}, which ran the old code")
        return False

    def _wrapper_is_outdated(self, step: Step) -> bool:
        """Has a decorator compiled an edited function, or kept its results, as numba's does?"""
        node, holder = step.node, step.holder
        if not (isinstance(node, syntax.DEFS) and node.decorator_list and holder):
            return False
        wrapper = vars(holder).get(node.name)
        if type(wrapper) is FunctionType:
            held = [*contents([wrapper], 1, closures=True), *vars(wrapper).values()]
            has_state = any(isinstance(each, dict) and each for each in held)
            has_state |= "cache_clear" in vars(wrapper)
        else:
            has_state = callable(wrapper) and type(wrapper).__name__ not in _PLAIN_WRAPPERS
        return has_state and not step.effects.mutates and self.is_outdated(wrapper)

    def _is_near_edit(self, step: Step) -> bool:
        is_local = any(s.module is step.module and s.runs for s in self._steps[: step.position])
        return is_local or (step.module in self._live.edited_modules and not step.ran_at)

    def _needs_whole_class(self, step: Step) -> bool:
        """Is something made from this member when its class is, as a dataclass's `__init__` is?"""
        if (parent := step.parent) is None:
            return False
        cls, node = step.holder, step.node
        if cls is None or syntax.name_of(node) in ("__eq__", "__hash__"):
            return True
        if parent.effects.runs_project_code:  # A decorator, a metaclass or `__init_subclass__`.
            return bool(step.is_new or step.position < 0 or not step.effects.mutates)
        is_plain = type(cls) in PLAIN_METACLASSES and "__slots__" not in vars(cls)
        is_plain &= "__slots__" not in syntax.bound_names([node])
        return not (is_plain and not parent.node.decorator_list) and not _is_method(node)

    def _rebuild(self, place: Place) -> None:
        """Go back to the first step that writes `place`, and make all its writers due."""
        self._clock += 1
        places = {place}
        while places:
            for each in places:
                self._rebuilt_at[each] = self._clock
                self._next = min([self._next, *(s.position for s in self._writers.get(each, ()))])
            # A variable whose rebuilding would be gone through again starts afresh at the same
            # time. Two that are built together could otherwise set each other off for ever.
            places = {
                each
                for each, when in self._rebuilt_at.items()
                for step in self._writers.get(each, ())
                if step.position >= self._next and step.ran_at > when
            }

    def _must_be_rebuilt(self, step: Step) -> list[Place]:
        """The variables that `step` uses and that already hold its work, or a later step's."""
        parts = [step, *step.members]
        used = {place for part in parts for place in part.effects.reads | part.effects.mutates}
        used |= {place for part in parts for place in part.written - part.effects.binds}
        is_import = isinstance(step.node, _IMPORTS)  # It takes an object, whatever that holds.
        return [
            place
            for place in used
            if any(w.position < step.position for w in self._writers.get(place, ()))
            and any(
                writer.position >= step.position
                and not (writer.is_new or (is_import and place not in writer.effects.binds))
                and writer.ran_at >= self._rebuilt_at.get(place, 0)
                for writer in self._writers[place]
            )
        ]

    def _run(self, step: Any) -> None:
        parts = [step, *step.members]
        for part in parts:
            self._analyze(part)
        if step.runs >= _MAX_RUNS:
            self._live.limits.append(f"{step}, which depends on its own result")
            return
        if places := self._must_be_rebuilt(step):
            for place in places:
                self._rebuild(place)
            return
        is_docstring = step.node is (step.parent.node if step.parent else step.tree).body[0]
        if syntax.is_text(step.node) and not is_docstring:
            step.is_new = False
        else:
            self._execute_and_record(step)

    def _execute_and_record(self, step: Step) -> None:
        """Execute `step`, and note what it has changed."""
        holder, effects, parts = step.holder, step.effects, [step, *step.members]
        before, cls = dict(vars(holder)), vars(holder).get(syntax.name_of(step.node))
        members = dict(vars(cls)) if step.members and isinstance(cls, type) else {}
        earlier_values = {place: self._live.value_at(place) for place in effects.binds}
        for cache in (cache for part in parts for cache in part.effects.caches):
            if self.is_outdated(cache):
                cache.cache_clear()
        self._execute(step)
        self.program.forget_contents()
        self._clock += 1
        for part in parts:
            part.is_new, part.ran_at, part.runs = False, self._clock, part.runs + 1
            self._note_variables(part)
        self._note_results(step, holder, before)
        if members and vars(holder).get(step.node.name) is cls:
            self._note_results(step, cls, members)
        for place in {place for part in parts for place in part.effects.writes}:
            is_kept = is_same(earlier_values.get(place, MISSING), self._live.value_at(place))
            if place in effects.mutates or not is_kept or len(self._writers[place]) > 1:
                self._note_change(place, step.position)
        for key in self._live.take_redefined():
            self._note_change((key, DEFINITION), step.position)
        for part in parts:
            self._analyze(part)

    def _execute(self, step: Step) -> None:
        node, effects = step.node, step.effects
        is_repeated = bool(effects.outside) and (not step.is_new or step.keeps_decorators)
        is_registered = isinstance(node, syntax.DEFS) and self._is_only_registered(step)
        if skips_decorators := is_repeated and is_registered:
            self._live.limits.append(f"what the decorator of {step} read from the function")
        elif is_repeated and not isinstance(node, (ast.Assign, ast.AnnAssign, *syntax.SCOPES)):
            self._live.limits.append(f"the effect of the first run of {step}")
        owner = step.holder if step.parent else None
        kept = partial(self._kept_members, step)
        execution.execute(self._live, step.module, step.tree, node, owner, kept, skips_decorators)

    def _is_only_registered(self, step: Step) -> bool:
        """Did the decorators return the function, having stored it where no rebuild reaches?"""
        value = vars(step.holder).get(step.node.name)
        is_undecorated = type(value) is FunctionType and id(value) in self._live.versions
        has_same_decorators = not self._has_changed(step.effects.direct_reads, step)
        return is_undecorated and has_same_decorators and not step.effects.mutates

    def _kept_members(self, step: Step, node: Any) -> set[str]:
        """The attributes that hold state, and that a class keeps when its statement runs again."""
        assignments = (each for each in step.members if isinstance(each.node, ast.Assign))
        kept = [each.node for each in assignments if node is step.node and not self._is_due(each)]
        return syntax.bound_names(kept)

    def _note_results(self, step: Step, holder: Any, before: dict[str, Any]) -> None:
        for name in {*before, *vars(holder)}:
            if not is_same(before.get(name, MISSING), vars(holder).get(name, MISSING)):
                self._note_change((id(holder), name), step.position)
                if not name.startswith("_"):  # For `from module import *`.
                    self._note_change((id(holder), "*"), step.position)
                is_data = not isinstance(step.node, _DECLARATIONS)
                if name in before and name[-2:] != "__" and (is_data or holder is step.module):
                    label = f"{holder.__name__}.{name}"
                    is_named = is_data or not issubclass(type(before[name]), IMMUTABLE)
                    if is_named and not isinstance(step.node, (*_IMPORTS, ast.ClassDef)):
                        self.replaced.setdefault(label, before[name])

    def _note_change(self, place: Place, position: int) -> None:
        self._changes.setdefault(place, []).append((self._clock, position))


def _is_method(statement: Any) -> bool:
    """Is it an ordinary method or a docstring, from which a dataclass or a model makes nothing?"""
    if not isinstance(statement, syntax.DEFS):
        return syntax.is_text(statement) or isinstance(statement, ast.Pass)
    kinds = map(syntax.name_of, statement.decorator_list)
    return not statement.name.startswith("__") and all(kind in _METHOD_KINDS for kind in kinds)
