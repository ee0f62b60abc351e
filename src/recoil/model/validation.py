"""Checks on what callers pass, shared by the library and the tools."""

from collections.abc import Mapping

from recoil.errors import ErrorCode, RecoilError

MAX_CODE_CHARS = 1_000_000
MAX_STDIN_CHARS = 1_000_000
MAX_NAME_CHARS = 64
# Linux refuses to start a program with a longer variable.
MAX_VARIABLE_CHARS = 30_000


def check_sizes(code: str | None, stdin: str | None) -> None:
    for name, text, limit in (("code", code, MAX_CODE_CHARS), ("stdin", stdin, MAX_STDIN_CHARS)):
        if text is not None and len(text) > limit:
            raise RecoilError(
                ErrorCode.LIMIT_ERROR,
                f"The {name} has {len(text):,} characters; the limit is {limit:,}.",
                "Put the data in a file, and have the code read it.",
            )


def check_name(name: str, kind: str) -> None:
    if not 0 < len(name) <= MAX_NAME_CHARS or not name.isprintable() or name != name.strip():
        raise RecoilError(
            ErrorCode.INVALID_ARGUMENT,
            f"{name[:80]!r} cannot name a {kind}.",
            f"Use 1 to {MAX_NAME_CHARS} printable characters, with no space at either end.",
        )


def check_variables(variables: Mapping[str, str]) -> None:
    for name, value in variables.items():
        size = len(name) + len(value)
        if not name or "=" in name or "\0" in name + value or size > MAX_VARIABLE_CHARS:
            raise RecoilError(
                ErrorCode.INVALID_ARGUMENT,
                f"{name[:80]!r} cannot be set as an environment variable.",
                f"Give KEY=value, with no NUL and at most {MAX_VARIABLE_CHARS:,} characters.",
            )


def check_positive(number: int | None, name: str) -> None:
    if number is not None and number < 1:
        cause = f"`{name}` cannot be {number}."
        raise RecoilError(ErrorCode.INVALID_ARGUMENT, cause, "Give a number from 1 up.")


def check_at_most_one(**arguments: object) -> None:
    if len(given := [f"`{name}`" for name, value in arguments.items() if value is not None]) > 1:
        cause = f"{' and '.join(given)} cannot be given together, so nothing was done."
        raise RecoilError(ErrorCode.INVALID_ARGUMENT, cause, "Give one of them.")
