"""The SDK's server on Streamable HTTP, behind a bearer token: `web.py DESCRIPTOR TOKEN`.

It serves on the listening socket that it inherits. Each line on stdin starts it afresh, in that
mode, and is answered with a line. In mode `modern` it refuses the handshake.
"""

import os
import signal
import socket
import sys

import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from starlette.responses import Response

server = MCPServer("web", log_level="ERROR")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool(structured_output=False)
def letters(count: int) -> str:
    return "x" * count


@server.tool(structured_output=False)
def era(context: Context) -> str:
    return context.protocol_version


application = server.streamable_http_app()


async def guarded(scope, receive, send):
    headers = dict(scope.get("headers", ()))
    handler = application
    if scope["type"] == "http":
        if headers.get(b"authorization") != f"Bearer {sys.argv[2]}".encode():
            handler = Response(status_code=401)
        elif "modern" in mode and b"mcp-method" not in headers:
            handler = Response(status_code=400)
    await handler(scope, receive, send)


listener = socket.socket(fileno=int(sys.argv[1]))
mode = sys.stdin.readline()
while mode:
    if not (child := os.fork()):
        print(flush=True)
        uvicorn.Server(uvicorn.Config(guarded, log_level="error")).run([listener])
    mode = sys.stdin.readline()
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
