"""Where each function of a source file ends, and whether it is a method.

This reads tokens, not a syntax tree, so that it copes with a newer Python than the server's.
"""

import io
import tokenize
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

_LAYOUT = {tokenize.ENCODING, tokenize.NL, tokenize.COMMENT}
_DEPTH = {tokenize.INDENT: 1, tokenize.DEDENT: -1}


@dataclass
class Definition:
    """A function or class, with its depth and last line.

    `type` is "function", "method" or "class".
    """

    type: str
    depth: int
    endline: int


def outline(source: bytes) -> dict[int, Definition]:
    """Definitions by the line of their `def` or `class`."""
    found: dict[int, Definition] = {}
    enclosing: list[Definition] = []
    for depth, words, first, last in _statements(source):
        while enclosing and enclosing[-1].depth >= depth:
            enclosing.pop()
        if words[0] == "class" or "def" in words:
            in_class = enclosing and enclosing[-1].type == "class"
            kind = "class" if words[0] == "class" else "method" if in_class else "function"
            found[first] = Definition(kind, depth, last)
            enclosing.append(found[first])
        for definition in enclosing:
            definition.endline = last
    return found


def _statements(source: bytes) -> Iterator[tuple[int, list[str], int, int]]:
    """The depth, first two words, first line and last line of each logical line."""
    depth = 0
    opening: list[tokenize.TokenInfo] = []
    lines = io.BytesIO(b"\n".join(source.splitlines()))  # For Python, a lone CR ends a line too.
    with suppress(tokenize.TokenError, SyntaxError, UnicodeError):
        for token in tokenize.tokenize(lines.readline):
            if token.type in _DEPTH:
                depth += _DEPTH[token.type]
            elif token.type == tokenize.NEWLINE and opening:
                yield depth, [t.string for t in opening], opening[0].start[0], token.start[0]
                opening = []
            elif token.type not in _LAYOUT and len(opening) < 2:
                opening.append(token)
