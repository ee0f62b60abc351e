"""Editing JSON with comments and trailing commas, one member at a time.

Comments and trailing commas are overwritten with spaces, which leaves plain JSON with the same
offsets. The standard parser reads that, and its positions say where to cut the real text.
"""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

# An unclosed string or comment matches too, so that no part of the text is scanned twice.
_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?'
_COMMENT = re.compile(rf"{_STRING}|(//[^\r\n]*+|/\*.*?(?:\*/|\Z))", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|[\[{{]\s*+,|(,)(?=\s*+[\]}}])", re.DOTALL)
_NEXT_TOKEN = re.compile(r"[^\s:,]")
_FIRST_INDENT = re.compile(r'\n([ \t]+)"')
_COMMA = re.compile(r"\s*+,")
_REST_OF_LINE = re.compile(r"[ \t]*+(?=\r?\n)")
_DECODER = json.JSONDecoder()


class _Member(NamedTuple):
    """Where one member of a JSON object lies in the text."""

    name: str
    start: int
    value_start: int
    end: int


class _Object(NamedTuple):
    """Where a JSON object and its members lie in the text."""

    start: int
    members: list[_Member]
    closing: int

    def find(self, name: str) -> _Member | None:
        """The member called `name`. Of duplicates, the last one counts."""
        return next((member for member in reversed(self.members) if member.name == name), None)


def load(text: str) -> dict[str, Any]:
    """Parse `text`. Raises ValueError, with a short reason, unless it is an object or empty."""
    plain = _plain(text)
    try:
        value = json.loads(plain) if plain.strip() else {}
    except RecursionError:
        raise ValueError("its values are nested too deeply") from None
    except ValueError as error:
        raise ValueError(f"it is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise ValueError("it does not hold a JSON object")
    return value


def render(keys: Sequence[str], value: object) -> str:
    return f"{_dump(keys[-1])}: {_dump(value, '  ')}"


def put(text: str, keys: Sequence[str], value: object) -> str:
    """`text` with `value` at `keys`, indented like its neighbours."""
    plain = _plain(text)
    if not plain.strip():
        gap = "\n" if text and not text.endswith("\n") else ""
        return put(text + gap + "{}\n", keys, value)
    holder, (name, *missing) = _descend(plain, keys)
    for key in reversed(missing):
        value = {key: value}
    first = _FIRST_INDENT.search(plain)
    on_one_line = holder.members and "\n" not in text[holder.start : holder.closing]
    step = None if on_one_line else first[1] if first else "  "
    if member := holder.find(name):
        written = _dump(value, step).replace("\n", "\n" + _indent(text, member.start))
        return text[: member.value_start] + written + text[member.end :]
    return _append(text, holder, f"{_dump(name)}: {_dump(value, step)}", step)


def delete(text: str, keys: Sequence[str]) -> str:
    """`text` without the member at `keys`, its comma, and its line if that is left empty."""
    holder, _ = _descend(_plain(text), keys)
    member = holder.find(keys[-1])
    assert member
    before, after = text[: member.start], text[member.end :]
    if comma := _comma_after(text, member):
        after = text[member.end : comma] + text[comma + 1 :]
    elif len(holder.members) > 1 and (comma := _comma_after(text, holder.members[-2])):
        before = text[:comma] + text[comma + 1 : member.start]
    stripped = before.rstrip(" \t")
    if not stripped.endswith("\n"):
        return stripped + after
    return (stripped[:-1].removesuffix("\r") if _REST_OF_LINE.match(after) else before) + after


def _append(text: str, holder: _Object, written: str, step: str | None) -> str:
    """Add a member at the end of an object, after any trailing comment."""
    last = holder.members[-1] if holder.members else None
    end = len(text[: holder.closing].rstrip())
    if rest := _REST_OF_LINE.match(text, end):
        end = rest.end()
    if last and _comma_after(text, last):
        head, written = text[:end], written + ","
    else:
        head = f"{text[: last.end]},{text[last.end : end]}" if last else text[:end]
    if step is None:
        return f"{head} {written}{text[end:]}"
    outer = _indent(text, holder.start)
    indent = _indent(text, last.start) if last else outer + step
    closing = "" if "\n" in text[holder.start : holder.closing] else "\n" + outer
    return head + f"\n{written}".replace("\n", "\n" + indent) + closing + text[end:]


def _descend(plain: str, keys: Sequence[str]) -> tuple[_Object, Sequence[str]]:
    """The deepest object on the way to `keys`, and the keys that remain from there."""
    holder = _scan(plain, plain.index("{"))
    while len(keys) > 1 and (member := holder.find(keys[0])) and plain[member.value_start] == "{":
        holder, keys = _scan(plain, member.value_start), keys[1:]
    return holder, keys


def _scan(plain: str, start: int) -> _Object:
    members = []
    position = _next_token(plain, start + 1)
    while plain[position] != "}":
        name, name_end = _DECODER.raw_decode(plain, position)
        value_start = _next_token(plain, name_end)
        _, end = _DECODER.raw_decode(plain, value_start)
        members.append(_Member(name, position, value_start, end))
        position = _next_token(plain, end)
    return _Object(start, members, position)


def _next_token(plain: str, position: int) -> int:
    found = _NEXT_TOKEN.search(plain, position)
    assert found
    return found.start()


def _comma_after(text: str, member: _Member) -> int | None:
    found = _COMMA.match(_COMMENT.sub(_blank, text[member.end :]))
    return member.end + found.end() - 1 if found else None


def _indent(text: str, position: int) -> str:
    line = text[text.rfind("\n", 0, position) + 1 : position]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _plain(text: str) -> str:
    return _TRAILING_COMMA.sub(_blank, _COMMENT.sub(_blank, text))


def _blank(match: re.Match[str]) -> str:
    found = match[1]
    if found is None or (found.startswith("/*") and not found.endswith("*/", 2)):
        return match[0]
    return re.sub(r"[^\n]", " ", found)


def _dump(value: object, step: str | None = None) -> str:
    return json.dumps(value, indent=step, ensure_ascii=False)
