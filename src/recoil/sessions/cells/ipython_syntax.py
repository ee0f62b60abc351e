"""Turning a cell in IPython's syntax into Python, with IPython's own transformer.

It is used only on code that did not compile. The result calls `__magics__()`, not `get_ipython()`:
defining that would tell libraries that they run in a notebook.
"""

import re
import tokenize
from typing import Any

from IPython.core import inputtransformer2 as ipython

# The transformer tokenizes the whole cell again for each magic. This is about two seconds' work.
_MAX_TOKENIZED_CHARS = 2_000_000
_CELL_MAGIC = re.compile(r"(?:[ \t]*+(?:#.*)?\n)*+[ \t]*%%(\w+)(?![\w?])(.*)\n")


class _EscapedLine(ipython.EscapedCommand):
    """IPython's escapes without `,`, `;` and `/`, which would turn a typing error into a call."""

    @classmethod
    def find(cls, tokens_by_line: list[list[tokenize.TokenInfo]]) -> Any:
        for line in tokens_by_line:
            first = next((token for token in line if token.string.strip()), None)
            if first and first.string in ("!", "%", "?"):
                return cls(first.start)
        return None


def _normalized(code: str) -> str:
    return re.sub(r"\r\n?", "\n", code.removeprefix("\ufeff")).removesuffix("\n") + "\n"


def split_cell_magic(code: str) -> tuple[str, str, str] | None:
    """A cell magic's name, the rest of its line and its body. None if `code` is not one."""
    code = _normalized(code)
    found = _CELL_MAGIC.match(code)
    return (found[1], found[2], code[found.end() :]) if found else None


def to_python(code: str) -> str | None:
    """`code` as Python. None if it has none of IPython's syntax, or is too long to translate."""
    code = _normalized(code)
    manager: Any = ipython.TransformerManager()  # type: ignore[no-untyped-call]
    transformers = manager.token_transformers
    transformers[transformers.index(ipython.EscapedCommand)] = _EscapedLine
    blank_lines = code[: len(code) - len(code.lstrip())].count("\n")
    lines = re.findall(r".*\n", code)[blank_lines:]
    try:
        # These change strings too, so they are kept for a cell that starts as if it needs them.
        if lines and lines[0].startswith((" ", "\t", ">>>", "In [")):
            for clean in manager.cleanup_transforms:
                lines = clean(lines)
        plain = set(lines)
        for _ in range(_MAX_TOKENIZED_CHARS // len(code)):
            changed, lines = manager.do_one_token_transform(lines)
            if not changed:
                break
        else:
            return None
    except (SyntaxError, ValueError, LookupError, AssertionError, SystemError):
        return None
    renamed = (
        line if line in plain else line.replace("get_ipython().", "__magics__().", 1)
        for line in lines
    )
    # Blank lines at the start are put back, so that line numbers hold.
    python = "\n" * blank_lines + "".join(renamed)
    return None if python == code else python
