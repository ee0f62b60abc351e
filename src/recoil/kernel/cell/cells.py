"""Running a cell as a script would, plus its final value, top-level `await` and magics."""

from __future__ import annotations
import __future__

import _ast
import sys
from typing import TYPE_CHECKING, Any

from ..display import output
from . import sources, stale_modules, stdin

if TYPE_CHECKING:
    from types import CodeType

_CO_COROUTINE = 0x80
_FUTURE_FLAGS = __future__.annotations.compiler_flag | __future__.barry_as_FLUFL.compiler_flag


class Cells:
    """Compiles and runs a session's cells in its namespace, and holds what lasts between them."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace = namespace
        # A `__future__` import holds for the cells after it, as for the rest of a script.
        self.future_flags = 0
        self.event_loop: Any = None
        self.packages = stale_modules.LoadedPackages()
        self.reloads_modules = False
        # For the drop-in toolsets: a final value is always shown, and as its `repr`.
        self.is_plain = False
        self._magics: Any = None
        self._filename = ""
        self._parts_run = 0
        # The filename and the body of the latest cell magic.
        self._body: tuple[str, str | None] = "", None

    def run(self, number: int, source: str) -> Any:
        self._filename, self._parts_run = sources.filename_of(number), 0
        if self.reloads_modules:
            from . import reloading

            reloading.reload_before_cell()
        return self._run(source.removeprefix("\ufeff"), self._filename, self.namespace)

    def run_part(self, source: str, scope: dict[str, Any]) -> Any:
        """Run code for a magic. The body of a cell magic keeps its cell's name and lines."""
        filename, body = self._body
        if source == body:
            above = len(sources.lines_of(filename)) - source.count("\n")
            return self._run("\n" * above + source, filename, scope)
        self._parts_run += 1
        return self._run(source, f"{self._filename[:-1]}, magic {self._parts_run}>", scope)

    def magics(self) -> Any:
        """The object that runs magics. Transformed code calls this in place of `get_ipython`."""
        if self._magics is None:
            from .magics import Magics

            self._magics = Magics(self)
        return self._magics.use(sys._getframe(1).f_locals)

    def open_event_loop(self) -> Any:
        if self.event_loop is None:
            from .eventloop import EventLoop

            self.event_loop = EventLoop()
        return self.event_loop

    def take_up_packages(self) -> None:
        for notice in self.packages.take_up_changes():
            output.say(**notice)

    def _run(self, source: str, filename: str, scope: dict[str, Any]) -> Any:
        try:
            parts = self._compile(source, filename)
        except SyntaxError:
            answer = stdin.ask_server({"transform": source}) if _may_be_ipython(source) else {}
            if not answer.keys() & {"python", "cell_magic"}:
                raise
            parts = None
        if parts is None and "cell_magic" in answer:
            name, line, body = answer["cell_magic"]
            self._body = filename, body
            return self.magics().use(scope).run_cell_magic(name, line, body)
        parts = parts or self._compile(answer["python"], filename)
        if "IPython" in source and "display" in source:
            from ..display import ipython

            ipython.stand_in()
        if (parts[0].co_flags | parts[-1].co_flags) & _CO_COROUTINE:
            return self.open_event_loop().run(self._run_awaiting(parts, scope))
        value = None
        for part in parts:
            value = eval(part, self.namespace, scope)
        return value

    async def _run_awaiting(self, parts: list[CodeType], scope: dict[str, Any]) -> Any:
        value = None
        for part in parts:
            value = eval(part, self.namespace, scope)
            if part.co_flags & _CO_COROUTINE:
                value = await value
        return value

    def _compile(self, source: str, filename: str) -> list[CodeType]:
        """Compile a cell into its statements and, separately, a final expression to show."""
        sources.by_filename[filename] = source
        try:
            tree = self._compile_part(source, filename, "exec", _ast.PyCF_ONLY_AST)
            has_value = tree.body and isinstance(tree.body[-1], _ast.Expr)
            if not has_value or (_is_silenced(tree.body[-1], filename) and not self.is_plain):
                return [self._compile_part(tree, filename, "exec")]
            last = _ast.Expression(tree.body.pop().value)
            statements = [self._compile_part(tree, filename, "exec")] if tree.body else []
            return [*statements, self._compile_part(last, filename, "eval")]
        except RecursionError:  # Source may nest more deeply than a tree of Python objects.
            return [self._compile_part(source, filename, "exec")]
        except SyntaxError as error:
            if error.text is None and error.lineno:
                error.text = "".join(sources.lines_of(filename)[error.lineno - 1 : error.lineno])
            raise

    def _compile_part(self, part: Any, filename: str, mode: str, flags: int = 0) -> Any:
        flags |= self.future_flags | _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        compiled = compile(part, filename, mode, flags, dont_inherit=True)
        self.future_flags |= getattr(compiled, "co_flags", 0) & _FUTURE_FLAGS
        return compiled


def _is_silenced(statement: Any, filename: str) -> bool:
    """Is the statement followed by a `;`, which hides its value?"""
    if ";" not in sources.by_filename[filename]:
        return False
    line: bytes = sources.lines_of(filename)[statement.end_lineno - 1].encode()
    return line[statement.end_col_offset :].lstrip().startswith(b";")


def _may_be_ipython(source: str) -> bool:
    signs = ("%", "!", "?", ">>>", "In [", "\n ", "\n\t")
    return any(sign in f"\n{source}" for sign in signs)
