"""Turning cells' code and output into HTML. They are untrusted; only this module marks any as safe.

A content policy stops scripts and loads, but browsers let `<link rel=preconnect>` and the like
through. So markup is always sanitized, and then whatever keeps its own styles goes in a frame too.
"""

import base64
import json
import re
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
PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
# Lexers and parsers can take quadratic time, so larger input is shown as plain text.
_HIGHLIGHTED_CHARS = 20_000
_MARKDOWN_CHARS = 200_000
_HTML_TAGS = 30_000
# Padding between two words, or a border, as the columns of a printed table have.
_COLUMN_GAP = re.compile(r"\S(?:  +|\t| ?[│┆|] )\S")

_SPANS = {"colspan", "rowspan"}
_TABLE = nh3.Cleaner(
    tags={"table", "caption", "thead", "tbody", "tfoot", "tr", "th", "td"}
    | {"h1", "h2", "h3", "h4", "h5", "h6", "p", "br", "hr", "ul", "ol", "li", "div", "pre"}
    | {"small", "b", "strong", "i", "em", "code", "sub", "sup"},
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
    """Source text with syntax colours, and a mark at the line of an error."""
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
    for mime in PICTURES:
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


def is_tabular(text: str) -> bool:
    """Whether printed text seems to have columns, which wrapping its lines would scramble."""
    return sum(bool(_COLUMN_GAP.search(line)) for line in text[:20_000].splitlines()) > 1


def data_url(mime: str, content: bytes) -> str:
    return f"data:{mime};base64,{base64.b64encode(content).decode()}"
