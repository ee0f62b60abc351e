"""One audit line for each call, whichever way the call came in and however it ends."""

import time
from contextvars import ContextVar
from typing import Self

from recoil.audit.log import AuditLog, new_correlation_id
from recoil.errors import ErrorCode, RecoilError
from recoil.model.command_result import CommandResult
from recoil.model.results import Result, Status

# Ties all that a call causes, such as a cell's upstream calls, to the call's own line.
current_correlation_id: ContextVar[str | None] = ContextVar("correlation_id", default=None)


class AuditedCall:
    """A context that writes a call's line when it is left.

    Inside another call it writes nothing, so a tool call that sends several commands has one line.
    `details` become fields of the line.
    """

    def __init__(self, log: AuditLog, tool: str, **details: object) -> None:
        self._log = log
        self._details = {"tool": tool, **details}
        self._status = Status.OK.value

    def __enter__(self) -> Self:
        self._began = time.monotonic()
        self._id = None if current_correlation_id.get() else new_correlation_id()
        if self._id:
            self._token = current_correlation_id.set(self._id)
        return self

    def answered(self, result: Result | CommandResult) -> None:
        at_a_limit = result.status is Status.ERROR and result.code is ErrorCode.LIMIT_ERROR
        self._status = "rejected" if at_a_limit else result.status.value
        self._details |= {"cell": result.cell, "errorCode": result.code}
        if result.session:
            self._details["session"] = result.session

    def refused(self, error: RecoilError) -> None:
        self._status = "rejected"
        self._details |= {"errorCode": error.code, "reason": error.cause}

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if not self._id:
            return
        current_correlation_id.reset(self._token)
        if isinstance(error, RecoilError):
            self.refused(error)
        elif error:
            self._status = "failure" if isinstance(error, Exception) else "cancelled"
        self._log.record(
            "tool_call",
            self._status,
            duration=time.monotonic() - self._began,
            correlation_id=self._id,
            **self._details,  # type: ignore[arg-type]
        )
