"""Turning what the server answers into the values that code gets."""

from __future__ import annotations

from typing import Any

from ..protocol.wire import Message, scan_json

_WORDS = {"true": True, "false": False, "null": None}


class Structured(dict):  # type: ignore[type-arg]
    """Structured content that came with something more, which is in `content`."""

    __module__ = "mcp_tools"
    content: list[Any]


class Lines(list):  # type: ignore[type-arg]
    """A list of text that shows one item a line, followed by its `notes`."""

    __module__ = "mcp_tools"
    notes: list[str]

    def __repr__(self) -> str:
        return "\n".join([*map(str, self), *(f"# {note}" for note in self.notes)])


def as_lines(answer: Message) -> Lines:
    lines = Lines(answer["lines"])
    lines.notes = answer["notes"]
    return lines


def parse(text: str) -> Any:
    """Decode JSON. Raises ValueError unless all of `text` is one value."""
    try:
        value, end = scan_json(text, 0)
    # Before 3.12 the scanner raises SystemError for bad JSON if `json` is not loaded.
    except (StopIteration, RecursionError, SystemError):
        raise ValueError("not JSON") from None
    if end != len(text):
        raise ValueError("not JSON")
    return value


def value_of(result: Message) -> Any:
    """A result's value: its structured content, or else its one block, or a list of its blocks."""
    blocks = result["content"]
    values = [
        _from_text(block["text"]) if block.get("type") == "text" else block for block in blocks
    ]
    structured = result.get("structuredContent")
    if structured is None:
        return values if len(values) > 1 else next(iter(values), None)
    if not blocks or _only_repeat(structured, blocks, values):
        return structured
    if not isinstance(structured, dict):
        return [structured, *values]
    whole = Structured(structured)
    whole.content = values
    return whole


def _only_repeat(structured: Any, blocks: list[Message], values: list[Any]) -> bool:
    """Do the text blocks only repeat the structured content, perhaps without its outer key?"""
    forms = [structured]
    if isinstance(structured, dict) and len(structured) == 1:
        forms += structured.values()
    texts = [block.get("text") for block in blocks]
    return any(each in (form, [form]) for form in forms for each in (values, texts))


def _from_text(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    try:
        value = parse(text.strip())
    except ValueError:
        return text
    # A number that would read differently afterwards, such as version 1.10, stays text.
    return value if isinstance(value, (dict, list, str)) or repr(value) == text else text
