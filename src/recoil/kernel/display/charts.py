"""plotly and Altair charts: a picture where their converter is installed, else a description."""

from __future__ import annotations

import json
import subprocess
import sys
from importlib.util import find_spec
from typing import Any

from ..hooks.imports import is_instance
from . import images
from .output import Bundle

_CONVERT_SECONDS = 60
_LISTED = 8
_READ_SPEC = "import json, sys; sys.path[:] = sys.argv[1:]; spec = json.load(sys.stdin)"
# By each converter's module: its package, and the expression that makes a PNG of `spec`.
_CONVERTERS = {
    "kaleido": ("kaleido", "__import__('plotly.io').io.to_image(spec, 'png', validate=False)"),
    "vl_convert": ("vl-convert-python", "__import__('vl_convert').vegalite_to_png(spec)"),
}


def from_chart(chart: Any) -> tuple[Bundle, str]:
    return (
        _from_altair(chart) if is_instance(chart, "altair.TopLevelMixin") else _from_plotly(chart)
    )


def _from_plotly(figure: Any) -> tuple[Bundle, str]:
    spec = json.loads(figure.to_json())
    parts = []
    for trace in figure.data:
        data = (trace[key] for key in ("x", "y", "z", "values") if key in trace)
        points = next((f"({len(each)} points)" for each in data if each is not None), "")
        parts.append(" ".join(filter(None, (trace.type, trace.name, points))))
    for axis in ("x", "y"):
        if label := figure.layout[f"{axis}axis"].title.text:
            parts.insert(0 if axis == "x" else 1, f"{axis}={label}")
    text = _describe("plotly figure", figure.layout.title.text, parts)
    return _converted({"application/vnd.plotly.v1+json": spec}, text, "kaleido", spec)


def _from_altair(chart: Any) -> tuple[Bundle, str]:
    altair = sys.modules["altair"]
    with altair.data_transformers.enable("default", max_rows=None):
        spec = chart.to_dict()
    title = spec.get("title")
    title = title.get("text") if isinstance(title, dict) else title
    mime = f"application/vnd.vegalite.v{altair.VEGALITE_VERSION.partition('.')[0]}+json"
    text = _describe("Altair chart", title, _marks(spec))
    return _converted({mime: spec}, text, "vl_convert", spec)


def _marks(spec: dict[str, Any]) -> list[str]:
    mark = spec.get("mark")
    parts = [mark["type"] if isinstance(mark, dict) else mark] if mark else []
    for channel, encoding in spec.get("encoding", {}).items():
        if field := isinstance(encoding, dict) and encoding.get("field", encoding.get("aggregate")):
            parts.append(f"{channel}={field}")
    inner = [spec["spec"]] if "spec" in spec else []
    inner += [one for key in ("layer", "concat", "hconcat", "vconcat") for one in spec.get(key, ())]
    return parts + [part for one in inner for part in _marks(one)]


def _describe(kind: str, title: Any, parts: list[str]) -> str:
    if len(parts) > _LISTED:
        parts[_LISTED:] = [f"and {len(parts) - _LISTED} more"]
    heading = f"{kind} {title!r}" if title else kind
    return f"<{heading}: {', '.join(parts) or 'empty'}>"


def _converted(bundle: Bundle, text: str, converter: str, spec: Any) -> tuple[Bundle, str]:
    """Render a chart as a PNG in a child process, so that no thread of the converter stays here."""
    package, expression = _CONVERTERS[converter]
    if find_spec(converter) is None:
        return bundle, f"{text} Install {package} to see it as a picture."
    program = f"{_READ_SPEC}; sys.stdout.buffer.write({expression})"
    try:
        done = subprocess.run(
            [sys.executable, "-I", "-c", program, *sys.path],
            input=json.dumps(spec).encode(),
            capture_output=True,
            timeout=_CONVERT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return bundle, f"{text} {package} made no picture in {_CONVERT_SECONDS} s."
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines()
        reason = " ".join(" ".join(line for line in lines[1:] if line[:1] != " ").split())
        return bundle, f"{text} {package} made no picture: {reason[-300:]}"
    return {**bundle, **images.from_bytes(done.stdout)}, text
