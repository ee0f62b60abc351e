"""Why a call failed, in the terms that code sees as `ToolError.reason`."""

from enum import StrEnum
from typing import Any

from recoil.errors import ErrorCode, RecoilError

MAY_HAVE_RUN = "The call may have run and was not repeated: check before you try again."


class Reason(StrEnum):
    """The class of a failed call."""

    TOOL = "tool"
    FORBIDDEN = "forbidden"
    UNKNOWN = "unknown"
    ARGUMENTS = "arguments"
    BUSY = "busy"
    UNAVAILABLE = "unavailable"
    TIMEOUT = "timeout"


class CallError(RecoilError):
    """A failed call to an upstream tool, with the tool's result if there was one."""

    def __init__(
        self, reason: Reason, cause: str, next_step: str, result: dict[str, Any] | None = None
    ) -> None:
        super().__init__(ErrorCode.EXECUTION_ERROR, cause, next_step)
        self.reason = reason
        self.result = result


class NotDelivered(Exception):
    """The server provably did not act on a call, so it may go to a new connection."""
