"""Tracebacks as a script would print them: without the kernel's frames."""

from __future__ import annotations

import os

from ..hooks import imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import TracebackType
    from typing import Any

_MESSAGE_CHARS = 4000
_traceback: Any = None


def is_kernel_file(path: str) -> bool:
    return path.startswith(imports.KERNEL_FOLDER)


def chained(error: BaseException) -> Iterator[BaseException]:
    """`error`, then its causes, contexts and members, each once."""
    seen = set()
    pending: list[BaseException | None] = [error]
    for each in pending:
        if isinstance(each, BaseException) and id(each) not in seen:
            seen.add(id(each))
            yield each
            pending += (each.__cause__, each.__context__)
            if type(each).__name__.endswith("ExceptionGroup"):
                pending += getattr(each, "exceptions", ())


def trim(error: BaseException) -> BaseException:
    """Take the kernel's frames out of `error` and of the exceptions chained to it."""
    for each in chained(error):
        BaseException.with_traceback(each, _without_kernel(each.__traceback__))
    return error


def _without_kernel(traceback: TracebackType | None) -> TracebackType | None:
    kept = []
    while traceback:
        if not is_kernel_file(traceback.tb_frame.f_code.co_filename):
            kept.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(kept):
        entry.tb_next, traceback = traceback, entry
    return traceback


def render(error: BaseException) -> str:
    global _traceback
    try:
        trim(error)
        with imports.standard_library:
            if _traceback is None:
                path = os.path.join(os.path.dirname(os.__file__), "traceback.py")
                _traceback = imports.load_private("traceback", path)
            return "".join(_traceback.format_exception(type(error), error, error.__traceback__))
    except BaseException:  # The user's code broke a module that `traceback` needs.
        return _render_plainly(error)


def _render_plainly(error: BaseException) -> str:
    lines = ["Traceback (most recent call last):"]
    entry = error.__traceback__
    while entry:
        code = entry.tb_frame.f_code
        lines.append(f'  File "{code.co_filename}", line {entry.tb_lineno}, in {code.co_name}')
        entry = entry.tb_next
    return "\n".join([*lines, summarize(error)])


def describe(error: BaseException) -> dict[str, Any]:
    """Describe a trimmed `error` as data. "line" is the line of its outermost frame."""
    kind, traceback = type(error), error.__traceback__
    name = getattr(error, "name", None) if isinstance(error, (ImportError, NameError)) else None
    message = summarize(error)[len(kind.__name__) + 2 :]
    return {
        "type": kind.__name__,
        "message": message[:_MESSAGE_CHARS] + "..." if len(message) > _MESSAGE_CHARS else message,
        "line": traceback.tb_lineno if traceback else None,
        "name": name[:_MESSAGE_CHARS] if type(name) is str else None,
        "details": _details(error),
    }


def _details(error: BaseException) -> dict[str, Any] | None:
    try:
        from . import error_details

        return error_details.describe(error, chained(error), summarize)
    except BaseException:  # They serve only for advice, and must not hide the error.
        return None


def summarize(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {error}"
    except BaseException:
        return type(error).__name__
