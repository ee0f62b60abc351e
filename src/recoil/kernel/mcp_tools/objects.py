"""Servers and tools as Python objects.

They hold names only. So they pickle, never go stale, and start no server until they are used.
"""

from __future__ import annotations

from typing import Any

from ..protocol.wire import Message
from .results import as_lines, value_of
from .transport import ToolError, ask, ask_async

PAGE_LINES = 50


class UnknownServer(ToolError, AttributeError):
    """No server has that name.

    It is an AttributeError too, so that `hasattr` and code that scans modules keep working.
    """

    __module__ = "mcp_tools"


class Server:
    __module__ = "mcp_tools"

    def __init__(self, name: str, awaited: bool = False) -> None:
        self._name = name
        self._awaited = awaited

    def __getattr__(self, tool: str) -> Tool:
        if tool.startswith("_"):
            raise AttributeError(tool)
        return self[tool]

    def __getitem__(self, tool: str) -> Tool:
        return Tool(self._name, tool, self._awaited)

    def __iter__(self) -> Any:
        return iter(self.__dir__())

    def __dir__(self) -> Any:
        return ask({"op": "names", "server": self._name})

    @property
    def __doc__(self) -> str:  # type: ignore[override]
        request = {"op": "lines", "server": self._name, "limit": PAGE_LINES}
        return repr(as_lines(ask(request)))

    def __repr__(self) -> str:
        return f"<MCP server {self._name}>"

    def __reduce__(self) -> Any:
        return Server, (self._name, self._awaited)


class Tool:
    __module__ = "mcp_tools"

    def __init__(self, server: str, name: str, awaited: bool = False) -> None:
        self._server = server
        self._awaited = awaited
        self.__name__ = self.__qualname__ = name

    def __call__(self, /, *positional: Any, **arguments: Any) -> Any:
        request = {**self._request("call"), "positional": positional, "arguments": arguments}
        return _value_later(request) if self._awaited else value_of(ask(request))

    def __get__(self, *_: object) -> Tool:
        """Make `help` take the tool for a function, and so show its signature."""
        return self

    @property
    def __doc__(self) -> str:  # type: ignore[override]
        return str(ask(self._request("help"))["text"])

    @property
    def __signature__(self) -> Any:
        from inspect import Parameter, Signature

        parameters = [
            Parameter(
                name,
                Parameter.POSITIONAL_OR_KEYWORD,
                annotation=_Verbatim(kind),
                default=Parameter.empty if default is None else _Verbatim(default),
            )
            for name, kind, default in ask(self._request("help"))["parameters"]
        ]
        return Signature(parameters)

    def __repr__(self) -> str:
        return f"<MCP tool {self._server}.{self.__name__}>"

    def __reduce__(self) -> Any:
        return Tool, (self._server, self.__name__, self._awaited)

    def _request(self, op: str) -> Message:
        return {"op": op, "server": self._server, "tool": self.__name__}


class HostFunction:
    """A function of the program that uses Recoil as a library."""

    __module__ = "mcp_tools"

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        from ..protocol import values

        try:
            arguments = values.to_text([positional, named])
        except ValueError as error:
            raise TypeError(f"An argument of {self.__name__} cannot be sent: {error}") from None
        answer = ask({"op": "function", "name": self.__name__, "arguments": arguments})
        if answer is None:  # The host wants the cell to end here.
            raise SystemExit
        return values.from_text(answer)

    def __repr__(self) -> str:
        return f"<host function {self.__name__}>"


class _Verbatim(str):
    """Text whose `repr` has no quotes, for an annotation or a default in a signature."""

    def __repr__(self) -> str:
        return str(self)


async def _value_later(request: Message) -> Any:
    return value_of(await ask_async(request))
