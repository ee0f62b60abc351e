"""A value as a MIME bundle, with the text that a model reads in its place."""

from __future__ import annotations

import binascii
import re
from typing import Any

from ..cell import tracebacks
from ..hooks.imports import is_instance
from . import images, output, value_text
from .output import Bundle

_METHODS = {
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "application/json": "_repr_json_",
    "image/svg+xml": "_repr_svg_",
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
}
_PICTURES = ("image/png", "image/jpeg")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
# A repr that says no more than the value's class.
_BARE = re.compile(r"<[\w.<>]+( object| object at 0x\w+| at 0x\w+)>")


def from_value(value: Any) -> tuple[Bundle, str]:
    if is_instance(value, "plotly.basedatatypes.BaseFigure", "altair.TopLevelMixin"):
        from . import charts

        return _with_text(*charts.from_chart(value))
    text = str.__str__(value_text.render(value))
    if is_instance(value, "matplotlib.figure.Figure"):
        return _with_text(images.from_figure(value), text)
    if is_instance(value, "PIL.Image.Image"):
        return _with_text(images.from_pillow(value), without_addresses(text))
    offered = _call(value, "_repr_mimebundle_", include=None, exclude=None)
    offered = dict(offered) if isinstance(offered, dict) else {}
    for mime, method in _METHODS.items():
        if mime not in offered:
            offered[mime] = _call(value, method)
    bundle, text = from_raw(offered, text)
    if len(bundle) == 1 and _BARE.fullmatch(text) and hasattr(type(value), "_ipython_display_"):
        before = output.cell.bundles
        _call(value, "_ipython_display_")
        return ({}, "") if output.cell.bundles > before else (bundle, text)
    return bundle, text


def from_raw(offered: Bundle, text: str = "") -> tuple[Bundle, str]:
    """Take a bundle that the user's code made. `text` is the value's own, if it has one."""
    bundle: Bundle = {}
    for mime, data in offered.items():
        if mime in _PICTURES:
            if isinstance(data, (str, bytes)) and not has_picture(bundle):
                raw = binascii.a2b_base64(data) if isinstance(data, str) else data
                bundle.update(images.from_bytes(raw))
        elif isinstance(data, bytes):
            is_text = mime.startswith("text/") or mime.endswith("xml")
            data = data if is_text else binascii.b2a_base64(data, newline=False)
            bundle[mime] = data.decode(errors="replace")
        elif isinstance(data, str) or (mime.endswith("json") and data is not None):
            bundle[mime] = data
    text = bundle.get("text/plain", text).rstrip("\n")
    if has_picture(bundle):
        text = without_addresses(text)
    elif not text or _BARE.fullmatch(text):
        text = _best_text(bundle) or text
    return _with_text(bundle, text)


def has_picture(bundle: Bundle) -> bool:
    return any(mime in bundle for mime in _PICTURES)


def without_addresses(text: str) -> str:
    return _ADDRESS.sub("", text)


def _with_text(bundle: Bundle, text: str) -> tuple[Bundle, str]:
    return {**bundle, "text/plain": text}, text


def _best_text(bundle: Bundle) -> str:
    for mime in ("text/markdown", "text/latex", "text/html", "image/svg+xml", "application/json"):
        if mime in bundle:
            if mime not in ("text/html", "image/svg+xml"):
                return str(bundle[mime]).strip()
            from . import markup

            words = markup.to_text(bundle[mime])
            if mime == "image/svg+xml":
                return f"<SVG picture> {' '.join(words.split())}".rstrip()
            return words or "<HTML without text>"
    return ""


def _call(value: Any, name: str, **arguments: Any) -> Any:
    """Call a method such as `_repr_html_`, if the value's class has it. A mock has any name."""
    try:
        method = getattr(value, name, None) if hasattr(type(value), name) else None
        data = method(**arguments) if callable(method) else None
    except NotImplementedError:
        return None
    except Exception as error:
        summary = tracebacks.summarize(error)[:300]
        output.say("display_failed", method=f"{type(value).__name__}.{name}", error=summary)
        return None
    return data[0] if isinstance(data, tuple) and data else data  # The rest is metadata.
