"""Sending MIME bundles to the server, bounded for each cell."""

from __future__ import annotations

import _thread
from typing import Any

from .. import writers
from ..cell import stdin
from ..protocol.server_connection import to_server
from ..protocol.wire import frame

Bundle = dict[str, Any]

MAX_TEXT_CHARS = 1 << 18
_MAX_BUNDLES = 1000
_MAX_BUNDLE_BYTES = 8 << 20
_MAX_CELL_BYTES = 64 << 20


class _Cell:
    """What the running cell has displayed so far, counted against its limits."""

    bundles = bundle_bytes = pictures = picture_bytes = 0
    # The one that runs it, until it ends. A script has none.
    thread: int | None = None


# What the running cell has shown so far.
cell = _Cell()
# `%%capture` adds a list here, which then gets each bundle and its text.
captures: list[list[tuple[Bundle, str]]] = []


def begin() -> None:
    vars(cell).clear()
    cell.thread = _thread.get_ident()


def send(bundle: Bundle, text: str, *, result: bool = False) -> None:
    """Send a MIME bundle, with the `text` that a model reads in its place.

    With `result`, it is the cell's final value.
    """
    if captures:
        captures[-1].append((bundle, text))
        return
    cell.bundles += 1
    is_sent = is_connected() and (result or cell.bundles <= _MAX_BUNDLES)
    is_placed = is_sent and cell.thread == _thread.get_ident() and len(text) <= MAX_TEXT_CHARS
    is_placed = is_placed and not to_server.reading.locked()  # by a thread at a prompt
    if text and not is_placed:
        print(text)
    if not (is_sent and bundle):
        return
    writers.flush_output()
    message = {"op": "display", "bundle": _fitted(bundle), "text": text if is_placed else ""}
    if is_placed and not result:
        stdin.ask_server(message)  # Else what is printed next could overtake it.
    else:
        to_server.wire.send({**message, "result": result})


def _fitted(bundle: Bundle) -> Bundle:
    """The bundle without its largest formats, if the cell's limits leave no room for all."""
    sizes = {mime: len(frame({"": data})) for mime, data in bundle.items()}
    while sum(sizes.values()) > min(_MAX_BUNDLE_BYTES, _MAX_CELL_BYTES - cell.bundle_bytes):
        del sizes[max(sizes, key=sizes.__getitem__)]
    cell.bundle_bytes += sum(sizes.values())
    return {mime: bundle[mime] for mime in sizes}


def say(kind: str, **fields: Any) -> None:
    """Send a notice."""
    if is_connected():
        to_server.wire.send({"op": "notice", "notice": {"kind": kind, **fields}})


def is_connected() -> bool:
    return bool(to_server.pid) and not to_server.in_fork
