"""The one error type. An exception in the user's code is a result, not an error."""

import logging
from enum import StrEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from recoil.model.notices import Notice


class ErrorCode(StrEnum):
    EXECUTION_ERROR = "EXECUTION_ERROR"
    SESSION_ERROR = "SESSION_ERROR"
    PACKAGE_ERROR = "PACKAGE_ERROR"
    FILE_ERROR = "FILE_ERROR"
    ENV_ERROR = "ENV_ERROR"
    LIMIT_ERROR = "LIMIT_ERROR"
    INVALID_ARGUMENT = "INVALID_ARGUMENT"


class RecoilError(Exception):
    """A request that Recoil could not carry out: why, and what to do next.

    A next step that names a tool is given as a notice, which `advice` keeps. It is worded when it
    is read, for the toolset that reads it.
    """

    def __init__(self, code: ErrorCode, cause: str, next_step: "Notice | str") -> None:
        super().__init__(code, cause, next_step)
        self.code = code
        self.cause = cause
        self.advice = next_step

    @property
    def next_step(self) -> str:
        from recoil.render.notices import word

        return self.advice if isinstance(self.advice, str) else word(self.advice)

    @next_step.setter
    def next_step(self, text: str) -> None:
        self.advice = text

    def __str__(self) -> str:
        return f"{self.cause} {self.next_step}"

    @staticmethod
    def wrapping(error: BaseException) -> "RecoilError":
        """`error` itself if it is one. Anything else is unforeseen, and goes to the log too."""
        if isinstance(error, RecoilError):
            return error
        logging.getLogger("recoil").error("Unexpected failure", exc_info=error)
        if isinstance(error, OSError):
            return RecoilError(
                ErrorCode.FILE_ERROR,
                f"The system refused: {error}.",
                "Check permissions, free disk space and system limits, then try again.",
            )
        return RecoilError(
            ErrorCode.SESSION_ERROR,
            f"Recoil failed unexpectedly: {type(error).__name__}: {error}.",
            "Try again; the server's log has the traceback.",
        )
