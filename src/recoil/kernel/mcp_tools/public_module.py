"""The `mcp_tools` module that cells and scripts import. The server decides what it may do."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from ..protocol.wire import Message
from .objects import PAGE_LINES, HostFunction, Server, Tool, UnknownServer
from .results import Lines, Structured, as_lines, value_of
from .transport import ToolError, ask, ask_async

# A request, and what to make of its answer.
Plan = tuple[Message, Callable[[Any], Any]]

_NAME = "mcp_tools"
_HELP = """Call the tools of other MCP servers.

    mcp_tools.search("commit history")           ranked one-line signatures
    help(mcp_tools.git.git_log)                  a tool's parameters
    mcp_tools.git.git_log(repo_path=".")         structured content, parsed JSON, or text
    await mcp_tools.aio.git.git_log(".")         the same, for asyncio.gather
    mcp_tools.call("my-server", "odd.name", {})  any name

A failed or forbidden call raises mcp_tools.ToolError. Undo cannot take a call back.
"""


def search(query: str, limit: int = 10, *, server: str | None = None) -> Plan:
    """The tools that best match `query`, as one-line signatures."""
    return {"op": "lines", "query": query, "limit": limit, "server": server}, as_lines


def list_tools(server: str | None = None, offset: int = 0, limit: int = PAGE_LINES) -> Plan:
    """A page of one-line signatures."""
    return {"op": "lines", "server": server, "offset": offset, "limit": limit}, as_lines


def list_servers() -> Plan:
    """The names of the servers. Starts none."""
    return {"op": "servers"}, list


def call(
    server: str,
    tool: str | None = None,
    arguments: Message | None = None,
    *,
    timeout: float | None = None,
) -> Plan:
    """Call a tool of any name, waiting at most `timeout` seconds.

    Without `tool`, `server` is a whole name: "git.git_log" or "mcp__git__git_log".
    """
    request = {"op": "call", "server": server, "tool": tool, "timeout": timeout}
    return {**request, "arguments": {} if arguments is None else arguments}, value_of


def call_raw(
    server: str,
    tool: str | None = None,
    arguments: Message | None = None,
    *,
    timeout: float | None = None,
) -> Plan:
    """Like `call`, but returns the MCP result as it came, with its text unparsed."""
    return call(server, tool, arguments, timeout=timeout)[0], dict


def schema(server: str, tool: str | None = None) -> Plan:
    """A tool's description and JSON schemas."""
    return {"op": "schema", "server": server, "tool": tool}, dict


def schemas(query: str | None = None, limit: int | None = None) -> Plan:
    """What `schema` gives, for every tool or for those that best match `query`."""
    return {"op": "schemas", "query": query, "limit": limit}, list


_PLANS = (search, list_tools, list_servers, call, call_raw, schema, schemas)


def build() -> Any:
    module = _module(_NAME, awaited=False)
    module.aio = sys.modules[_NAME + ".aio"] = _module(_NAME + ".aio", awaited=True)
    # Pickles find these here by name.
    for kind in (HostFunction, Lines, Server, Structured, Tool, UnknownServer):
        setattr(module, kind.__name__, kind)
    return module


def _module(name: str, *, awaited: bool) -> Any:
    module: Any = type(sys)(name, _HELP)
    public = {plan.__name__: _function(plan, name, awaited=awaited) for plan in _PLANS}

    def find_server(attribute: str) -> Server:
        if attribute.startswith("_"):
            raise AttributeError(f"module {name!r} has no attribute {attribute!r}")
        try:
            server = Server(ask({"op": "server", "server": attribute}), awaited)
        except ToolError as error:
            raise UnknownServer(str(error), error.reason) from None
        setattr(module, attribute, server)
        return server

    def attributes() -> list[str]:
        try:
            servers = ask({"op": "names"})
        except ToolError:
            servers = []
        return [*public, "ToolError", *(() if awaited else ("aio",)), *servers]

    vars(module).update(public, __all__=list(public), __getattr__=find_server, __dir__=attributes)
    module.ToolError = ToolError  # In `__all__`, it would fill `help` with inherited methods.
    return module


def _function(plan: Callable[..., Plan], module: str, *, awaited: bool) -> Any:
    def blocking(*positional: Any, **named: Any) -> Any:
        request, convert = plan(*positional, **named)
        return convert(ask(request))

    async def coroutine(*positional: Any, **named: Any) -> Any:
        request, convert = plan(*positional, **named)
        return convert(await ask_async(request))

    function: Any = coroutine if awaited else blocking
    function.__name__ = function.__qualname__ = plan.__name__
    function.__module__, function.__doc__, function.__wrapped__ = module, plan.__doc__, plan
    plan.__annotations__.pop("return", None)  # `help` shows the plan's signature.
    return function
