"""Running a cell as a script would, plus the final expression's value and top-level `await`."""

from __future__ import annotations
import __future__

import _ast

from . import sources

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

_CO_COROUTINE = 0x80
_FUTURE_FLAGS = __future__.annotations.compiler_flag | __future__.barry_as_FLUFL.compiler_flag


class Cells:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace = namespace
        # A `__future__` import holds for the cells after it, as for the rest of a script.
        self.future_flags = 0
        self.event_loop: Any = None

    def run(self, number: int, source: str) -> Any:
        filename = sources.filename_of(number)
        sources.by_filename[filename] = source = source.removeprefix("\ufeff")
        parts = self._compile(source, filename)
        if any(part.co_flags & _CO_COROUTINE for part in parts):
            if self.event_loop is None:
                from .eventloop import EventLoop

                self.event_loop = EventLoop()
            return self.event_loop.run(self._run_awaiting(parts))
        value = None
        for part in parts:
            value = eval(part, self.namespace)
        return value

    async def _run_awaiting(self, parts: list[CodeType]) -> Any:
        value = None
        for part in parts:
            value = eval(part, self.namespace)
            if part.co_flags & _CO_COROUTINE:
                value = await value
        return value

    def _compile(self, source: str, filename: str) -> list[CodeType]:
        """The statements, then the final expression if there is one."""
        try:
            tree = self._compile_part(source, filename, "exec", _ast.PyCF_ONLY_AST)
            if not tree.body or not isinstance(tree.body[-1], _ast.Expr):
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
