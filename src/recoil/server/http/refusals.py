"""Turning a request away before it reaches MCP."""

from collections.abc import Mapping
from http import HTTPStatus

from starlette.responses import JSONResponse

# The start of JSON-RPC's range for a server's own errors.
_SERVER_ERROR = -32000


class Refusal(Exception):
    """An HTTP error response. Its body is a JSON-RPC error, whose message MCP clients show."""

    def __init__(
        self,
        status: HTTPStatus,
        cause: str,
        next_step: str,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(cause, next_step)
        self.status = status
        self.cause = cause
        error = {"code": _SERVER_ERROR, "message": f"{cause} {next_step}"}
        self.response = JSONResponse(
            {"jsonrpc": "2.0", "id": None, "error": error}, status, headers
        )
