"""Which part of each cell an export runs again.

A cell that raised runs again, for the effects it had before it raised, and does not stop the run.
A cell that was interrupted might never end, so only the statements that it finished run again.
"""

import ast
import re
from collections.abc import Iterator, Sequence

from recoil.model.results import Entry
from recoil.sessions.cells import ipython_syntax

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def repeatable_code(entry: Entry) -> str:
    """The cell's code, with the statements that it did not finish turned into comments."""
    code = re.sub(r"\r\n?", "\n", entry.code.removeprefix("\ufeff"))
    if entry.status in ("ok", "error"):
        return code
    stop_line, finished = (entry.error and entry.error.line) or 0, 0
    python = code if parse(code).body else ipython_syntax.to_python(code) or code
    has_same_lines = python.rstrip().count("\n") == code.rstrip().count("\n")
    for statement in parse(python).body if has_same_lines else ():
        if (statement.end_lineno or stop_line) >= stop_line:
            finished = min(finished, statement.lineno - 1)
            break
        finished = statement.end_lineno or 0
    lines = code.rstrip().split("\n")
    reason = "timed out" if entry.status == "timeout" else "was interrupted"
    note = f"# The cell {reason} here, so the rest is not run again."
    return "\n".join([*lines[:finished], note, *(f"# {line}" for line in lines[finished:])])


def parse(code: str) -> ast.Module:
    """The syntax tree, which is empty if `code` is invalid or for a newer Python than this one."""
    try:
        return ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])


def may_raise(entries: Sequence[Entry]) -> Iterator[bool]:
    """Whether each cell may raise again. One that ended in `sys.exit(0)` is on record as "ok"."""
    exiting = {"exit", "quit", "SystemExit", "main"}  # main() of unittest or click, for one.
    for entry in entries:
        may_exit = False
        for statement in parse(entry.code).body:
            names = {getattr(n, "id", None) or getattr(n, "attr", "") for n in ast.walk(statement)}
            if not isinstance(statement, SCOPES):
                may_exit |= bool(names & exiting)
            elif names & exiting:
                exiting.add(statement.name)
        yield may_exit or entry.status == "error"
