"""A session's history as a notebook or a script that, run again, rebuilds the same state.

A cell that raised runs again, for the effects it had before it raised, and does not stop the run.
A cell that was interrupted might never end, so only the statements that it finished run again.
"""

import ast
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from recoil.errors import ErrorCode, RecoilError
from recoil.kernel.cell import portable_magics
from recoil.model.results import Display, Entry
from recoil.sessions.cells import ipython_syntax

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_POSTPONE = "from __future__ import annotations"

# What a cell may do in a session but not under Jupyter, and the code that allows it there.
_JUPYTER_ADAPTERS = {
    r"\basyncio\.run\(|\.run_until_complete\(": """\
# Jupyter already runs an event loop: let cells start their own.
try:
    __import__("nest_asyncio2").apply()
except ImportError:
    __import__("nest_asyncio").apply()""",
    r"(?<![\w.])(exit|quit)\(": """\
# Jupyter's exit() ends the kernel: let it end only the cell.
exit = quit = __import__("sys").exit""",
}

_DISPLAY = '__import__("builtins").display = lambda *values, **_: print(*values, sep="\\n")'
_MAGICS = """\
# The magics and shell lines that cells used.
exec({source}, _magics := {{"__name__": "magics"}})
_magics = _magics["PortableMagics"](globals())


def __magics__():
    return _magics.use(__import__("sys")._getframe(1).f_locals)"""
# What only shows, sets up or installs something, and so has no place in a script.
_SESSION_ONLY = re.compile(
    r"aimport|autoreload|autosave|colors|conda|config|debug|gui|html|(re)?load_ext|lsmagic|mamba"
    r"|markdown|matplotlib|pinfo2?|pip3?|pprint|precision|psearch|uv|whos?|who_ls|xmode"
)
_MAGIC_STATEMENT = re.compile(
    r"^([ \t]*)__magics__\(\)\.(?:run_line_magic\('(\w+)', |system\()(['\"].*['\"])\)$",
    re.MULTILINE,
)
_SHOW_ERROR = """\
except BaseException:  # The cell raised in the session too.
    __import__("traceback").print_exc()"""
_IGNORE_EXIT = """\
except SystemExit:  # In the session, an exit ends only its cell.
    pass"""
_RUN_CELL = '''\
def _run_cell(source, postponed_annotations=False, loops=[]):
    """Run a cell that cannot stand in a script as it is, such as one that awaits."""
    import __future__, ast, asyncio

    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    if postponed_annotations:
        flags |= __future__.annotations.compiler_flag
    awaitable = eval(compile(source, "<cell>", "exec", flags, dont_inherit=True), globals())
    if awaitable is not None:
        if not loops:  # One loop for all cells, since a task can outlive its cell.
            loops.append(asyncio.new_event_loop())
        loops[0].run_until_complete(awaitable)'''


class LoggedSession(NamedTuple):
    """What a page is made from. `mask` is for secrets that became known after they were logged."""

    log: Path
    name: str
    python: str
    mask: Callable[[str], str] = str


def render(
    entries: Sequence[Entry], path: Path, python_version: str, session: LoggedSession | None = None
) -> bytes:
    """The content for `path`, whose suffix picks the format. Only a page needs `session`."""
    formats: dict[str, Callable[[], bytes]] = {
        ".ipynb": lambda: _notebook(entries, python_version).encode(errors="backslashreplace"),
        ".py": lambda: _script(entries, python_version).encode(errors="backslashreplace"),
        ".html": lambda: _page(session, python_version),
    }
    if (write := formats.get(path.suffix.lower())) is None:
        raise RecoilError(
            ErrorCode.INVALID_ARGUMENT,
            f"There is no export format for {path.name!r}.",
            "Give a path that ends in .ipynb for a notebook, .py for a script or .html for a page.",
        )
    with warnings.catch_warnings(action="ignore"):  # The session has shown its SyntaxWarnings.
        return write()


def _page(session: LoggedSession | None, python_version: str) -> bytes:
    from recoil.html.standalone import render_report

    assert session
    return render_report(session.log, session.name, session.python, python_version, session.mask)


def _repeatable_code(entry: Entry) -> str:
    code = re.sub(r"\r\n?", "\n", entry.code.removeprefix("\ufeff"))
    if entry.status in ("ok", "error"):
        return code
    stop_line, finished = (entry.error and entry.error.line) or 0, 0
    python = code if _parse(code).body else ipython_syntax.to_python(code) or code
    has_same_lines = python.rstrip().count("\n") == code.rstrip().count("\n")
    for statement in _parse(python).body if has_same_lines else ():
        if (statement.end_lineno or stop_line) >= stop_line:
            finished = min(finished, statement.lineno - 1)
            break
        finished = statement.end_lineno or 0
    lines = code.rstrip().split("\n")
    reason = "timed out" if entry.status == "timeout" else "was interrupted"
    note = f"# The cell {reason} here, so the rest is not run again."
    return "\n".join([*lines[:finished], note, *(f"# {line}" for line in lines[finished:])])


def _parse(code: str) -> ast.Module:
    """Empty if `code` is invalid, or was written for a newer Python than the server's."""
    try:
        return ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])


def _raising(entries: Sequence[Entry]) -> Iterator[bool]:
    """Whether each cell may raise again. One that ended in `sys.exit(0)` is on record as "ok"."""
    exiting = {"exit", "quit", "SystemExit", "main"}  # main() of unittest or click, for one.
    for entry in entries:
        may_exit = False
        for statement in _parse(entry.code).body:
            names = {getattr(n, "id", None) or getattr(n, "attr", "") for n in ast.walk(statement)}
            if not isinstance(statement, _SCOPES):
                may_exit |= bool(names & exiting)
            elif names & exiting:
                exiting.add(statement.name)
        yield may_exit or entry.status == "error"


def _notebook(entries: Sequence[Entry], python_version: str) -> str:
    import nbformat

    v4: Any = nbformat.v4
    cells = [
        v4.new_code_cell(
            _repeatable_code(entry),
            id=f"cell-{position}",
            execution_count=entry.number,
            metadata={"tags": ["raises-exception"]} if raises else {},
            outputs=nbformat.from_dict(list(_outputs(entry))),  # type: ignore[no-untyped-call]
        )
        for position, (entry, raises) in enumerate(zip(entries, _raising(entries), strict=True), 1)
    ]
    adapters = [
        adapter
        for pattern, adapter in _JUPYTER_ADAPTERS.items()
        if any(re.search(pattern, entry.code) for entry in entries)
    ]
    if adapters:
        cells.insert(0, v4.new_code_cell("\n\n".join(adapters), id="setup"))
    metadata = {
        "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
        "language_info": {"name": "python", "version": python_version},
    }
    return f"{v4.writes(v4.new_notebook(cells=cells, metadata=metadata))}\n"


def _outputs(entry: Entry) -> Iterator[dict[str, object]]:
    position, value = 0, {"text/plain": entry.result}
    for display in entry.displays:
        if _is_value(display, entry):
            value = dict(display.bundle)
            continue
        if text := entry.output[position : display.offset]:
            yield {"output_type": "stream", "name": "stdout", "text": text}
        yield {"output_type": "display_data", "data": dict(display.bundle), "metadata": {}}
        position = display.offset + display.length
    if text := entry.output[position:]:
        yield {"output_type": "stream", "name": "stdout", "text": text}
    if entry.status != "ok":
        name, message = (entry.error.type, entry.error.message) if entry.error else ("Error", "")
        traceback = entry.result.splitlines()
        yield {"output_type": "error", "ename": name, "evalue": message, "traceback": traceback}
    elif entry.result:
        result = {"execution_count": entry.number, "data": value, "metadata": {}}
        yield {"output_type": "execute_result", **result}


def _is_value(display: Display, entry: Entry) -> bool:
    is_last = display is entry.displays[-1] and display.offset >= len(entry.output)
    return is_last and entry.status == "ok" and bool(entry.result) and display.length > 0


def _script(entries: Sequence[Entry], python_version: str) -> str:
    codes = _script_codes(entries)
    raising = list(_raising([replace(e, code=c) for e, c in zip(entries, codes, strict=True)]))
    trees = [_parse(code) for code in codes]
    # A script can postpone annotations only from its first line on, and a session from any cell.
    postponed_from = next((i for i, tree in enumerate(trees) if _postpones(tree)), len(trees))
    hoisted = postponed_from < len(trees)
    blocks, needs_runner = [], False
    for position, (entry, code, tree) in enumerate(zip(entries, codes, trees, strict=True)):
        postponed = position >= postponed_from
        block = _comment_out_postponing(code, tree)
        if not _can_stand(block, tree) or (hoisted and not postponed and _annotates(tree)):
            options = ", postponed_annotations=True" if postponed else ""
            block, needs_runner = f"_run_cell({_literal(code)}{options})", True
        if raising[position]:
            block = _within_try(block, _SHOW_ERROR if entry.status == "error" else _IGNORE_EXIT)
        blocks.append(f"# %% Cell {entry.number}\n{block.strip()}")
    header = [f"# Exported from a Recoil session on Python {python_version}."]
    names = {node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)}
    wanted = {_POSTPONE: hoisted, _RUN_CELL: needs_runner, _DISPLAY: "display" in names}
    header += [part for part in wanted if wanted[part]]
    if "__magics__" in names:
        source = Path(portable_magics.__file__).read_text(encoding="utf-8")
        header.append(_MAGICS.format(source=_literal(source)))
    return "\n\n\n".join([*header, *blocks]) + "\n"


def _script_codes(entries: Sequence[Entry]) -> list[str]:
    """Each cell as plain Python."""
    codes = list(map(_as_python, entries))
    reads_last_value = any(_reads_last_value(_parse(code)) for code in codes)
    for position, (entry, code) in enumerate(zip(entries, codes, strict=True)):
        if reads_last_value and entry.status == "ok" and entry.result:
            code = _keeping_last_value(code)
        if re.search(r"^\S.*\basyncio\.create_task\(", code, re.MULTILINE) and "await " not in code:
            code += '\nawait __import__("asyncio").sleep(0)  # A task needs a running loop.'
        codes[position] = code
    return codes


def _as_python(entry: Entry) -> str:
    code, error = _repeatable_code(entry), entry.error
    has_compiled = error is None or error.line is not None or error.type == "UsageError"
    return _without_magics(code) if has_compiled else code


def _keeping_last_value(code: str) -> str:
    last = next(reversed(_parse(code).body), None)
    if not isinstance(last, ast.Expr):  # It was a magic that a script leaves out.
        return code
    lines, row, column = code.encode().split(b"\n"), last.lineno - 1, last.col_offset
    lines[row] = lines[row][:column] + b'__import__("builtins")._ = ' + lines[row][column:]
    return b"\n".join(lines).decode()


def _reads_last_value(tree: ast.Module) -> bool:
    uses = {type(n.ctx) for n in ast.walk(tree) if isinstance(n, ast.Name) and n.id == "_"}
    return uses == {ast.Load}


def _without_magics(code: str) -> str:
    if _parse(code).body:
        return code
    if parts := ipython_syntax.split_cell_magic(code):
        name, line, body = parts
        if name in ("time", "prun", "debug"):
            return f"# %%{name}{line}\n{_without_magics(body)}"
        if _SESSION_ONLY.fullmatch(name):
            return f"pass  # %%{name}{line}"
        body = _without_magics(body) if name in ("capture", "timeit") else body
        return f"__magics__().run_cell_magic({name!r}, {line!r}, {body!r})"

    def leave_out(found: re.Match[str]) -> str:
        indent, name, text = found[1], found[2], found[3][1:-1]
        if name and _SESSION_ONLY.fullmatch(name):
            return f"{indent}pass  # %{name} {text}"
        return f"{indent}pass  # !{text}" if re.match(portable_magics.INSTALL, text) else found[0]

    return _MAGIC_STATEMENT.sub(leave_out, ipython_syntax.to_python(code) or code)


def _future_imports(tree: ast.Module) -> list[ast.ImportFrom]:
    return [s for s in tree.body if isinstance(s, ast.ImportFrom) and s.module == "__future__"]


def _postpones(tree: ast.Module) -> bool:
    return any(a.name == "annotations" for s in _future_imports(tree) for a in s.names)


def _comment_out_postponing(code: str, tree: ast.Module) -> str:
    lines = code.split("\n")
    for statement in _future_imports(tree):
        if lines[statement.lineno - 1].rstrip() == _POSTPONE:
            lines[statement.lineno - 1] = f"# {_POSTPONE}  (moved to the top)"
    return "\n".join(lines)


def _annotates(tree: ast.Module) -> bool:
    return any(getattr(n, key, None) for n in ast.walk(tree) for key in ("annotation", "returns"))


def _can_stand(code: str, tree: ast.Module) -> bool:
    """Whether `code` means the same in the middle of a script, indented or not."""
    try:
        compile(f"pass\n{code}", "<cell>", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    # A form feed resets indentation, and `global x` is refused once an earlier cell has used x.
    return "\f" not in code and not _declares_global(tree)


def _declares_global(node: ast.AST) -> bool:
    inner = (n for n in ast.iter_child_nodes(node) if not isinstance(n, (*_SCOPES, ast.expr)))
    return isinstance(node, ast.Global) or any(map(_declares_global, inner))


def _literal(code: str) -> str:
    """`code` as a string literal that still reads as code, wherever that is possible."""
    if code.replace("\n", "").replace("\t", "").isprintable():
        for quotes in ('"""', "'''"):
            if quotes not in code:
                return f"r{quotes}\n{code}\n{quotes}"
    return repr(code)


def _within_try(code: str, handler: str) -> str:
    tree = _parse(code)
    inside_strings = {
        line
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant | ast.JoinedStr) or type(node).__name__ == "TemplateStr"
        for line in range(getattr(node, "lineno", 0) + 1, getattr(node, "end_lineno", 0) + 1)
    }
    body = "\n".join(
        f"    {line}" if line and number not in inside_strings else line
        for number, line in enumerate(code.rstrip().split("\n"), 1)
    )
    return f"try:\n{body if tree.body else '    pass'}\n{handler}"
