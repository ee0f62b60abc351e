"""The difference between two versions of a text file."""

import difflib
import re

MAX_BYTES = 8 << 20
# difflib's time grows with the square of this.
_MAX_LINES = 2000
_MAX_LINE_CHARS = 400
_CONTEXT_LINES = 3


def unified(name: str, old: str, new: str) -> str:
    before, after = old.splitlines(keepends=True), new.splitlines(keepends=True)
    pairs = enumerate(zip(before, after, strict=False))
    common = next((n for n, (a, b) in pairs if a != b), min(len(before), len(after)))
    start = max(0, common - _CONTEXT_LINES)
    while (
        len(before) > common < len(after)
        and before[-1] == after[-1]
        and (before[-_CONTEXT_LINES - 1 :] == after[-_CONTEXT_LINES - 1 :])
    ):
        del before[-1], after[-1]
    end = start + _MAX_LINES
    lines = []
    for line in difflib.unified_diff(before[start:end], after[start:end], name, name):
        if line.startswith("@@"):
            line = re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + start), line)
        line = line.splitlines()[0]
        lines.append(line if len(line) <= _MAX_LINE_CHARS else line[:_MAX_LINE_CHARS] + "…")
    if max(len(before), len(after)) > end:
        lines.append(f"… compared only as far as line {end:,}")
    return "\n".join(lines)
