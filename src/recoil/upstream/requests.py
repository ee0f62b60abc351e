"""What `mcp_tools` may ask. Code can send anything, so every field is checked."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, StringConstraints, ValidationError

from recoil.upstream.failures import CallError, Reason

_Name = Annotated[str, StringConstraints(max_length=256)]


class Request(BaseModel):
    op: Literal["call", "help", "lines", "names", "schema", "schemas", "server", "servers"]
    server: _Name | None = None
    tool: _Name | None = None
    positional: list[Any] = []
    arguments: dict[str, Any] = {}
    timeout: float | None = Field(None, gt=0, lt=1e6)
    query: str | None = None
    offset: int = Field(0, ge=0)
    limit: int | None = Field(None, ge=0)


def read(message: dict[str, Any]) -> Request:
    try:
        return Request.model_validate(message)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"Bad value for {first['loc'][0]}: {first['msg']}."
        raise CallError(Reason.ARGUMENTS, cause, "See help(mcp_tools).") from None
