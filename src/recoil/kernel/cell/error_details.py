"""What the server's advice needs to know about an exception, beyond its type and message."""

from __future__ import annotations

import linecache
import os
from collections.abc import Callable, Iterator
from itertools import islice
from types import TracebackType
from typing import Any

# The names that the standard library and the common clients give to a host and its port.
_ADDRESS_NAMES = (("host", "port"), ("remote_host", "remote_port"))
_MAX_CHAINED = 20
_MAX_FRAMES = 200
_MAX_LINES = 5
_MAX_CHARS = 4096


def describe(
    error: BaseException,
    chained: Iterator[BaseException],
    summarize: Callable[[BaseException], str],
) -> dict[str, Any]:
    """Describe an exception for the server's advice.

    "errors" is its chain, root cause first, "frames" their frames, and "address" the host and port
    of a failed connection.
    """
    chain = list(islice(chained, _MAX_CHAINED))[::-1]
    frames, address = {}, None
    for each in chain:
        entry, innermost = each.__traceback__, None
        while entry:
            frames[entry.tb_frame.f_code, entry.tb_lasti] = entry
            if isinstance(each, OSError):
                innermost = _address(entry.tb_frame.f_locals) or innermost
            entry = entry.tb_next
        address = address or innermost
    return {
        "errors": [_error(each, summarize(each)) for each in chain],
        "frames": [_frame(entry) for entry in list(frames.values())[-_MAX_FRAMES:]],
        "address": address,
    }


def _error(error: BaseException, summary: str) -> list[Any]:
    """An exception's last line in a traceback, its errno, and the paths that it names."""
    message = summary[:_MAX_CHARS]
    if not isinstance(error, OSError) or type(error.errno) is not int:
        return [message, None, []]
    names = [name for name in (error.filename, error.filename2) if isinstance(name, (str, bytes))]
    return [message, error.errno, [os.fsdecode(name)[:_MAX_CHARS] for name in names]]


def _frame(entry: TracebackType) -> list[str]:
    """A frame's file, function and line, and the expression in that line which failed."""
    code = entry.tb_frame.f_code
    first, last, start, end = entry.tb_lineno or 0, None, None, None
    if hasattr(code, "co_positions"):
        _, last, start, end = next(islice(code.co_positions(), max(entry.tb_lasti, 0) // 2, None))
    lines = linecache.getlines(code.co_filename)[first - 1 : last or first][:_MAX_LINES]
    text = "".join(lines).encode(errors="replace")  # Columns count bytes.
    expression = text[start : end if last == first else None].decode(errors="replace")
    parts = (code.co_filename, code.co_name, "".join(lines[:1]), expression)
    return [part[:_MAX_CHARS] for part in parts]


def _address(variables: dict[str, Any]) -> list[Any] | None:
    """The host and port in a frame's variables. A socket error does not name them itself."""
    for host, port in ((variables.get(host), variables.get(port)) for host, port in _ADDRESS_NAMES):
        if type(host) is str and type(port) is int:
            return [host[:_MAX_CHARS], port]
    return None
