"""A session's history as one Python script that needs neither Recoil nor IPython."""

import ast
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from recoil.kernel.cell import portable_magics
from recoil.model.results import Entry
from recoil.sessions.cells import ipython_syntax
from recoil.sessions.export.cells import SCOPES, may_raise, parse, repeatable_code
from recoil.sessions.export.dependencies import ImportSources, inline_metadata

_POSTPONE = "from __future__ import annotations"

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


def as_script(entries: Sequence[Entry], python_version: str, sources: ImportSources | None) -> str:
    codes = _script_codes(entries)
    raising = list(may_raise([replace(e, code=c) for e, c in zip(entries, codes, strict=True)]))
    trees = [parse(code) for code in codes]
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
    if sources:
        header.insert(0, inline_metadata(codes, sources))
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
    reads_last_value = any(_reads_last_value(parse(code)) for code in codes)
    for position, (entry, code) in enumerate(zip(entries, codes, strict=True)):
        if reads_last_value and entry.status == "ok" and entry.result:
            code = _keeping_last_value(code)
        if re.search(r"^\S.*\basyncio\.create_task\(", code, re.MULTILINE) and "await " not in code:
            code += '\nawait __import__("asyncio").sleep(0)  # A task needs a running loop.'
        codes[position] = code
    return codes


def _as_python(entry: Entry) -> str:
    code, error = repeatable_code(entry), entry.error
    has_compiled = error is None or error.line is not None or error.type == "UsageError"
    return _without_magics(code) if has_compiled else code


def _keeping_last_value(code: str) -> str:
    """`code` with its final expression assigned to `_`, as a session does."""
    last = next(reversed(parse(code).body), None)
    if not isinstance(last, ast.Expr):  # It was a magic that a script leaves out.
        return code
    lines, row, column = code.encode().split(b"\n"), last.lineno - 1, last.col_offset
    lines[row] = lines[row][:column] + b'__import__("builtins")._ = ' + lines[row][column:]
    return b"\n".join(lines).decode()


def _reads_last_value(tree: ast.Module) -> bool:
    uses = {type(n.ctx) for n in ast.walk(tree) if isinstance(n, ast.Name) and n.id == "_"}
    return uses == {ast.Load}


def _without_magics(code: str) -> str:
    if parse(code).body:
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
    return "\f" not in code and not _declares_global(tree) and not _opens_metadata(code)


def _opens_metadata(code: str) -> bool:
    """Whether `code` has inline metadata, which tools take for the script's even in a string."""
    return "# /// script" in code


def _declares_global(node: ast.AST) -> bool:
    inner = (n for n in ast.iter_child_nodes(node) if not isinstance(n, (*SCOPES, ast.expr)))
    return isinstance(node, ast.Global) or any(map(_declares_global, inner))


def _literal(code: str) -> str:
    """`code` as a string literal that still reads as code, wherever that is possible."""
    if code.replace("\n", "").replace("\t", "").isprintable() and not _opens_metadata(code):
        for quotes in ('"""', "'''"):
            if quotes not in code:
                return f"r{quotes}\n{code}\n{quotes}"
    return repr(code)


def _within_try(code: str, handler: str) -> str:
    """`code` in a try statement. Lines inside its strings are not indented."""
    tree = parse(code)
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
