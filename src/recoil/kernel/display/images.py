"""Figures and pictures, scaled down to fit in a reply."""

from __future__ import annotations

import _io
import sys
from typing import Any

from ..protocol.limits import MAX_IMAGE_BYTES, MAX_IMAGES, MAX_SIDE_PIXELS
from . import output
from .output import Bundle

_JPEG_QUALITY = 80
# Those past the reply's share are only for the page and for exports.
_MAX_RENDERED = 100


class _ChangeWatcher:
    """A figure's `stale_callback`, which records whether it has changed since it was sent.

    The figure's own `stale` flag cannot serve, since saving the figure clears it.
    """

    def __init__(self, callback: Any) -> None:
        self.is_sent = True
        self._callback = callback

    def __call__(self, figure: Any, stale: bool) -> None:
        self.is_sent = False
        if self._callback:
            self._callback(figure, stale)


def open_figures() -> list[Any]:
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    managers = sorted(helpers.Gcf.figs.values(), key=lambda m: m.num) if helpers else ()
    return [manager.canvas.figure for manager in managers]


def is_unchanged(figure: Any) -> bool:
    return getattr(figure.stale_callback, "is_sent", False)


def send_changed_figures() -> None:
    """Send each open figure that is new or has changed. The figures stay open."""
    for figure in open_figures():
        if not is_unchanged(figure):
            send_figure(figure)


def send_figure(figure: Any, warn: bool = True) -> None:
    if picture := from_figure(figure):
        output.send(picture, "")


def from_figure(figure: Any) -> Bundle:
    try:
        is_empty = len(figure.get_children()) == 1  # its background
        if is_empty or output.cell.pictures >= _MAX_RENDERED or not output.is_connected():
            return {}
        dpi = min(figure.dpi, MAX_SIDE_PIXELS / max(figure.get_size_inches()))
        png = _io.BytesIO()
        figure.savefig(png, format="png", dpi=dpi, bbox_inches="tight")
        return from_bytes(png.getvalue())
    finally:
        if type(figure.stale_callback) is not _ChangeWatcher:
            figure.stale_callback = _ChangeWatcher(figure.stale_callback)
        figure.stale_callback.is_sent = True


def from_bytes(data: bytes) -> Bundle:
    is_png = data.startswith(b"\x89PNG")
    if not (is_png or data.startswith(b"\xff\xd8\xff")):
        output.say("not_an_image")
        return {}
    sides = [int.from_bytes(data[start : start + 4], "big") for start in (16, 20)]
    is_oversized = is_png and max(sides) > MAX_SIDE_PIXELS
    if not is_png or is_oversized or len(data) > _allowance():
        try:
            picture = __import__("PIL.Image").Image.open(_io.BytesIO(data))
        except ImportError:
            if is_oversized or len(data) > MAX_IMAGE_BYTES:
                output.say("image_needs_pillow")
                return {}
        else:
            if len(data) > _allowance() or max(picture.size) > MAX_SIDE_PIXELS:
                return from_pillow(picture)
    return _counted(data, "png" if is_png else "jpeg")


def from_pillow(picture: Any) -> Bundle:
    if output.cell.pictures >= _MAX_RENDERED:
        return {}
    if picture.mode not in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"):
        picture = picture.convert("RGB")
    scale = min(1, MAX_SIDE_PIXELS / max(picture.size))
    options: dict[str, Any] = {"format": "png"}
    while True:
        size = [max(1, int(side * scale)) for side in picture.size]
        encoded = _io.BytesIO()
        picture.resize(tuple(size)).save(encoded, **options)
        if encoded.tell() <= _allowance() or max(size) == 1:
            return _counted(encoded.getvalue(), options["format"])
        if options["format"] == "jpeg":
            scale *= 0.8
        picture, options = picture.convert("RGB"), {"format": "jpeg", "quality": _JPEG_QUALITY}


def _allowance() -> int:
    """The bytes that the next picture may take: a third of the reply's remaining room."""
    places = MAX_IMAGES - output.cell.pictures
    if places <= 0:
        return MAX_IMAGE_BYTES
    return max(MAX_IMAGE_BYTES - output.cell.picture_bytes, MAX_IMAGE_BYTES // 32) // min(places, 3)


def _counted(data: bytes, kind: str) -> Bundle:
    import binascii

    if not output.captures:
        output.cell.pictures += 1
        output.cell.picture_bytes += len(data)
    return {f"image/{kind}": binascii.b2a_base64(data, newline=False).decode()}
