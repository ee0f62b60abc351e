"""Sending figures and pictures to the server, bounded in size and number."""

from __future__ import annotations

import _io
import sys

from ..hooks import imports
from ..protocol.limits import MAX_IMAGE_BYTES, MAX_IMAGES, MAX_SIDE_PIXELS
from ..protocol.server_connection import to_server

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_JPEG_QUALITY = 80

_count = 0


class _ChangeWatcher:
    """A figure's own `stale` flag is no use, since saving the figure clears it."""

    def __init__(self, callback: Any) -> None:
        self.is_sent = True
        self._callback = callback

    def __call__(self, figure: Any, stale: bool) -> None:
        self.is_sent = False
        if self._callback:
            self._callback(figure, stale)


def begin() -> None:
    global _count
    _count = 0


def capture_shown() -> None:
    imports.when_imported("matplotlib.pyplot", _adapt_pyplot)
    imports.when_imported("PIL.Image", _adapt_pillow)


def _adapt_pyplot(pyplot: Any) -> None:
    def show(*_: object, block: bool | None = None, **__: object) -> None:
        send_changed_figures()
        if block is not False:  # as when a person closes the windows
            pyplot.close("all")

    pyplot.show = show
    pyplot.Figure.show = lambda figure, warn=True: _send_figure(figure)


def _adapt_pillow(module: Any) -> None:
    module.Image.show = lambda picture, title=None: _send_picture(picture)


def send_changed_figures() -> None:
    """Open figures stay open, as in a script, and come back only when they change."""
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    for manager in sorted(helpers.Gcf.figs.values(), key=lambda m: m.num) if helpers else ():
        figure = manager.canvas.figure
        if not getattr(figure.stale_callback, "is_sent", False):
            _send_figure(figure)


def send_value(value: Any) -> None:
    """Send the value of a cell, if it is a picture."""
    if _is_instance(value, "matplotlib.figure", "Figure"):
        _send_figure(value)
    elif _is_instance(value, "PIL.Image", "Image"):
        _send_picture(value)
    elif hasattr(type(value), "_repr_png_"):
        data = value._repr_png_()
        data = data[0] if isinstance(data, tuple) else data
        if isinstance(data, str):
            import binascii

            data = binascii.a2b_base64(data)
        if isinstance(data, bytes) and _has_room():
            _send_png(data)


def _is_instance(value: Any, module: str, name: str) -> bool:
    return issubclass(type(value), getattr(sys.modules.get(module), name, ()))


def _has_room() -> bool:
    global _count
    if to_server.in_fork or not to_server.pid:
        return False
    _count += 1
    if _count == MAX_IMAGES + 1:
        _say(f"Only the first {MAX_IMAGES} images are shown. Save the others to files.")
    return _count <= MAX_IMAGES


def _send_figure(figure: Any) -> None:
    try:
        if _has_room():
            dpi = min(figure.dpi, MAX_SIDE_PIXELS / max(figure.get_size_inches()))
            png = _io.BytesIO()
            figure.savefig(png, format="png", dpi=dpi, bbox_inches="tight")
            _send_png(png.getvalue())
    finally:
        if type(figure.stale_callback) is not _ChangeWatcher:
            figure.stale_callback = _ChangeWatcher(figure.stale_callback)
        figure.stale_callback.is_sent = True


def _send_picture(picture: Any) -> None:
    if _has_room():
        _send(_shrink(picture))


def _send_png(data: bytes) -> None:
    sides = (int.from_bytes(data[start : start + 4], "big") for start in (16, 20))
    if data.startswith(b"\x89PNG") and (
        len(data) > MAX_IMAGE_BYTES or max(sides) > MAX_SIDE_PIXELS
    ):
        try:
            pillow = __import__("PIL.Image").Image
        except ImportError:
            _say("An image was too large to show. Install pillow to have it scaled down.")
            return
        data = _shrink(pillow.open(_io.BytesIO(data)))
    _send(data)


def _shrink(picture: Any) -> bytes:
    if picture.mode not in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16"):
        picture = picture.convert("RGB")
    scale = min(1, MAX_SIDE_PIXELS / max(picture.size))
    options: dict[str, Any] = {"format": "PNG"}
    while True:
        size = [max(1, int(side * scale)) for side in picture.size]
        encoded = _io.BytesIO()
        picture.resize(tuple(size)).save(encoded, **options)
        if encoded.tell() <= MAX_IMAGE_BYTES:
            return encoded.getvalue()
        if options["format"] == "JPEG":
            scale *= 0.7
        picture, options = picture.convert("RGB"), {"format": "JPEG", "quality": _JPEG_QUALITY}


def _send(data: bytes) -> None:
    import binascii

    to_server.wire.send({"op": "image", "data": binascii.b2a_base64(data, newline=False).decode()})


def _say(text: str) -> None:
    to_server.wire.send({"op": "notice", "text": text})
