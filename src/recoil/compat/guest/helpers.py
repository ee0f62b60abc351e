"""The names that code-executor-mcp gives to code. Runs once in each new interpreter.

A helper does its work when it is called, and returns a value that may also be awaited.
"""

from __future__ import annotations

import builtins
import json
import sys
from collections.abc import Coroutine, Generator

import mcp_tools  # type: ignore[import-not-found]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Finished:
    """A coroutine that has already ended, so that `await`, `gather` and `create_task` take it."""

    def plain(self) -> Any:
        return None

    def __await__(self) -> Generator[None, None, Any]:
        yield from ()
        return self.plain()

    def send(self, _: object) -> None:
        raise StopIteration(self.plain())

    def throw(self, error: BaseException, *_: object) -> None:
        raise error

    def close(self) -> None:
        pass


def _awaitable(kind: type) -> type:
    """A subclass of `kind` that is saved, copied and awaited as a plain one."""
    members = {
        "plain": lambda self: kind(self),
        "__reduce_ex__": lambda self, _: (kind, (kind(self),)),
        "__hash__": vars(kind)["__hash__"] or object.__hash__,  # `gather` keeps them in a dict.
    }
    return type(kind.__name__, (kind, Finished), members)


Text, Items, Table = map(_awaitable, (str, list, dict))
Coroutine.register(Finished)


def call_mcp_tool(tool_name: str, params: dict[str, Any] | None = None) -> Any:
    """Call `mcp__<server>__<tool>`, and return its first block of text, unparsed."""
    blocks = mcp_tools.call_raw(tool_name, arguments=params).get("content", ())
    return Text(next((block["text"] for block in blocks if block["type"] == "text"), ""))


def discover_mcp_tools(search_terms: list[str] | str | None = None) -> Any:
    """Every tool, or those with any of `search_terms` in their name or description."""
    terms = [search_terms] if isinstance(search_terms, str) else search_terms or [""]
    return Items(tool for tool in _all_tools() if _mentions(tool, terms))


def search_tools(query: str, limit: int = 10) -> Any:
    """The tools that best match `query`."""
    return Items(map(_described, mcp_tools.schemas(query, limit)))


def get_tool_schema(tool_name: str) -> Any:
    """The name, description and parameters of a tool, or None if there is no such tool."""
    try:
        return Table(_described(mcp_tools.schema(tool_name)))
    except mcp_tools.ToolError as error:
        if error.reason != "unknown":
            raise
    # None has no subclass, so this one answer depends on what the caller does with it.
    return Finished() if _awaits_next(sys._getframe(1)) else None


def _all_tools() -> list[dict[str, Any]]:
    return [_described(schema) for schema in mcp_tools.schemas()]


def _mentions(tool: dict[str, Any], terms: list[str]) -> bool:
    text = f"{tool['name']} {tool['description']}".lower()
    return any(term.lower() in text for term in terms)


def _described(schema: dict[str, Any]) -> dict[str, Any]:
    return {
        "name": f"mcp__{schema['server']}__{schema['name']}",
        "description": schema["description"] or "",
        "parameters": schema["inputSchema"],
    }


def _awaits_next(frame: Any) -> bool:
    import dis

    later = (each for each in dis.get_instructions(frame.f_code) if each.offset > frame.f_lasti)
    return next(later).opname == "GET_AWAITABLE"


vars(sys.modules["__main__"]).setdefault("json", json)
for helper in (call_mcp_tool, discover_mcp_tools, search_tools, get_tool_schema):
    setattr(builtins, helper.__name__, helper)
