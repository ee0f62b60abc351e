"""A small upstream MCP server."""

import json
import os

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("shop")


@server.tool(structured_output=False)
def add(a: int, b: int) -> list[str]:
    """Sum two numbers."""
    return [json.dumps({"sum": a + b}), "a second block"]


@server.tool()
def greet() -> str:
    """Welcome a Customer."""
    return os.environ.get("GREETING", "hello")


@server.tool()
def fail() -> str:
    """Always go wrong."""
    raise ToolError("out of stock")


server.run()
