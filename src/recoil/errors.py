"""The one error type. An exception in the user's code is a result, not an error."""

import logging
from enum import StrEnum


class ErrorCode(StrEnum):
    """The class of a failure, for programs to act on."""

    EXECUTION_ERROR = "EXECUTION_ERROR"
    SESSION_ERROR = "SESSION_ERROR"
    PACKAGE_ERROR = "PACKAGE_ERROR"
    FILE_ERROR = "FILE_ERROR"
    ENV_ERROR = "ENV_ERROR"
    LIMIT_ERROR = "LIMIT_ERROR"
    INVALID_ARGUMENT = "INVALID_ARGUMENT"


class RecoilError(Exception):
    """A request that Recoil could not carry out: why, and what to do next."""

    def __init__(self, code: ErrorCode, cause: str, next_step: str) -> None:
        super().__init__(code, cause, next_step)
        self.code = code
        self.cause = cause
        self.next_step = next_step

    def __str__(self) -> str:
        return f"{self.cause} {self.next_step}"

    @staticmethod
    def wrapping(error: BaseException) -> "RecoilError":
        """Turn any exception into a RecoilError. An unforeseen one is logged with its traceback."""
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
