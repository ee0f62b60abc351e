"""Code and output as HTML. All of it is hostile, and this is the only place that marks any as safe.

A content policy stops scripts and loads, but browsers let `<link rel=preconnect>` and the like
through. So markup is always sanitized, and then whatever keeps its own styles goes in a frame too.
"""

import base64
import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import nh3
import pygments
from markdown_it import MarkdownIt
from markupsafe import Markup
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

PLOTLY = "application/vnd.plotly.v1+json"
_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
# Lexers and parsers can take quadratic time, so larger input is shown as plain text.
_HIGHLIGHTED_CHARS = 20_000
_MARKDOWN_CHARS = 200_000
_HTML_TAGS = 30_000

_SPANS = {"colspan", "rowspan"}
_TABLE = nh3.Cleaner(
    tags={"table", "thead", "tbody", "tr", "th", "td", "p", "small"},
    attributes={"th": _SPANS, "td": _SPANS},
)
# Labels and checkboxes are how scikit-learn and xarray fold their sections without a script.
_FRAMED = nh3.Cleaner(
    tags=nh3.ALLOWED_TAGS | {"style", "label", "input", "section", "tfoot", "progress"},
    clean_content_tags={"script"},
    attributes={
        "*": {"id", "class", "style", "title", "hidden", "open", "width", "height", *_SPANS},
        "img": {"src", "alt"},
        "label": {"for"},
        "input": {"checked", "disabled"},
        "progress": {"value", "max"},
    },
    tag_attribute_values={"input": {"type": {"checkbox", "radio"}}},
    url_schemes={"data"},
)
# A link would be a request of the code's choosing, one click away: addresses stay text.
_MARKDOWN = MarkdownIt("js-default").disable(["link", "image", "autolink", "reference"])


@lru_cache(maxsize=256)
def highlight(text: str, language: str, marked_line: int | None = None) -> Markup:
    lexer = get_lexer_by_name(
        language if len(text) <= _HIGHLIGHTED_CHARS else "text", stripnl=False
    )
    formatter = HtmlFormatter(cssclass="source", hl_lines=[marked_line] if marked_line else [])
    return Markup(pygments.highlight(text.rstrip(), lexer, formatter))


def present(bundle: Mapping[str, Any]) -> tuple[str, str]:
    """The richest form of a MIME bundle that can be shown: its kind, and its content."""
    texts = {mime: data for mime, data in bundle.items() if isinstance(data, str)}
    if PLOTLY in bundle:
        return "plotly", json.dumps(bundle[PLOTLY])
    for mime in _PICTURES:
        if mime in texts:
            return "picture", f"data:{mime};base64,{texts[mime]}"
    if svg := texts.get("image/svg+xml"):
        # As an image, SVG runs no script and loads nothing.
        return "drawing", data_url("image/svg+xml", svg.encode(errors="replace"))
    if (html := texts.get("text/html")) and html.count("<") <= _HTML_TAGS:
        html = html.encode(errors="replace").decode()
        if 'class="dataframe"' in html:
            return "table", Markup(_TABLE.clean(html))
        # What only a script would have drawn is better shown by its text.
        if (cleaned := _FRAMED.clean(html)).strip():
            return "frame", cleaned
    if (markdown := texts.get("text/markdown")) and len(markdown) <= _MARKDOWN_CHARS:
        return "prose", Markup(_MARKDOWN.render(markdown))
    if "application/json" in bundle:
        text = json.dumps(bundle["application/json"], indent=2, ensure_ascii=False)
        return "json", highlight(text, "json")
    return "text", texts.get("text/plain", "")


def data_url(mime: str, content: bytes) -> str:
    return f"data:{mime};base64,{base64.b64encode(content).decode()}"
