"""What the report and the live page share: templates, inline scripts and the content policy."""

import base64
import hashlib
import os
import sys
from contextlib import suppress
from datetime import date, datetime
from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup

from recoil.base.safe_files import open_regular
from recoil.base.text import counted
from recoil.html import markup
from recoil.html.entries import CellView
from recoil.render.notices import word

_HERE = Path(__file__).parent
_PLOTLY_SCRIPT = "site-packages/plotly/package_data/plotly.min.js"
_PLOTLY_START = b"/**\n* plotly.js v"
_PLOTLY_BYTES = 32 << 20


def templates(*folders: Path) -> jinja2.Environment:
    """A Jinja environment with the report's templates, and with those in `folders`."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([_HERE / "templates", *folders]),
        autoescape=True,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(asset=asset, policy=policy)
    environment.tests["cell"] = lambda entry: isinstance(entry, CellView)
    environment.tests["tabular"] = markup.is_tabular
    environment.filters.update(
        number="{:,}".format,
        highlight=markup.highlight,
        present=markup.present,
        counted=counted,
        word=word,
        clock=clock,
        duration=_duration,
        visible=_visible,
        kind=lambda event: type(event).__name__,
    )
    return environment


@cache
def asset(name: str) -> Markup:
    return Markup((_HERE / "static" / name).read_text(encoding="utf-8"))


def policy(*scripts: str, connect: str = "'none'") -> str:
    """A content policy under which only `scripts` run, and nothing loads.

    Frames inherit their page's policy, so it lets plotly's frame evaluate the library.
    """
    digests = (hashlib.sha256(script.encode()).digest() for script in (*scripts, asset("frame.js")))
    hashes = " ".join(f"'sha256-{base64.b64encode(digest).decode()}'" for digest in digests)
    return (
        f"default-src 'none'; script-src {hashes} 'unsafe-eval'; style-src 'unsafe-inline'; "
        f"img-src data: blob:; connect-src {connect}; form-action 'none'"
    )


def plotly_script(python: str | None) -> bytes:
    """plotly.js from the environment of `python`, or else Recoil's own. Empty if neither has it."""
    prefixes = [Path(python).parent.parent, Path(python).parent] if python else []
    for prefix in (*prefixes, Path(sys.prefix)):
        for folder in ("lib/python3*", "Lib"):
            for path in prefix.glob(f"{folder}/{_PLOTLY_SCRIPT}"):
                # Code can put a link to a private file here, and this process is not confined.
                with suppress(OSError), open(open_regular(os.path.realpath(path)), "rb") as file:
                    if (script := file.read(_PLOTLY_BYTES)).startswith(_PLOTLY_START):
                        return script
    return b""


def clock(time: float) -> str:
    """A local time of day, with the date unless that is today's."""
    moment = datetime.fromtimestamp(time)
    day = "" if moment.date() == date.today() else f"{moment.day} {moment:%b}, "
    return f"{day}{moment:%H:%M}"


def _duration(seconds: float) -> str:
    if seconds < 1:
        return f"{max(seconds * 1000, 1):.0f} ms"
    return f"{seconds:.1f} s" if seconds < 60 else f"{seconds // 60:.0f} min {int(seconds % 60)} s"


def _visible(name: object) -> str:
    """A name with escapes for what could disguise it, such as a change of writing direction."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(name))
