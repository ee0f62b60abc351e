"""One upstream tool, and its schema in Python's words. A schema may hold any JSON at all."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from recoil.upstream import names

Json = dict[str, Any]

_TYPES = {
    "string": "str",
    "integer": "int",
    "number": "float",
    "boolean": "bool",
    "null": "None",
    "array": "list",
    "object": "dict",
}
_MAX_DEPTH = 3
_MAX_CHOICES = 12
_SIGNATURE_CHARS = 240
_SUMMARY_CHARS = 100
_MAX_HELP_LINES = 200
_LIMITS = ("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems", "pattern")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z])|\n\s*\n")


class Parameter(NamedTuple):
    """One parameter of a tool, as a Python signature shows it."""

    name: str
    attribute: str
    kind: str
    # As Python would write it; None if the parameter is required.
    default: str | None
    schema: Json

    def __str__(self) -> str:
        return f"{self.attribute}: {self.kind}" + (f" = {self.default}" if self.default else "")


@dataclass(frozen=True, eq=False)
class UpstreamTool:
    """A tool of another server, with its schemas."""

    server: str
    name: str
    attribute: str
    description: str
    input_schema: Json
    output_schema: Json | None

    @cached_property
    def parameters(self) -> list[Parameter]:
        """The tool's parameters, the required ones first."""
        return _parameters(self.input_schema, self.input_schema)

    @cached_property
    def signature(self) -> str:
        listed = ", ".join(map(str, self.parameters))
        return " ".join(f"{names.python_name(self.server)}.{self.attribute}({listed})".split())

    @cached_property
    def line(self) -> str:
        signature = self.signature
        if len(signature) > _SIGNATURE_CHARS:
            signature = signature[:_SIGNATURE_CHARS].rsplit(", ", 1)[0] + ", ...)"
        sentence = _SENTENCE_END.split(self.description.strip()[:1000], maxsplit=1)[0]
        summary = textwrap.shorten(sentence, _SUMMARY_CHARS, placeholder="...")
        return f"{signature}  # {summary}" if summary else signature

    def help(self) -> str:
        sections = [self.description.strip()]
        for title, schema in (("Parameters", self.input_schema), ("Returns", self.output_schema)):
            if text := "\n".join(islice(_outline(schema, schema), _MAX_HELP_LINES)):
                sections.append(f"{title}:\n{text}")
        return "\n\n".join(filter(None, sections))


def catalogue(server: str, listed: list[Json]) -> dict[str, UpstreamTool]:
    by_name = {entry["name"]: entry for entry in listed}
    attributes = names.attributes(by_name)
    return {
        name: UpstreamTool(
            server,
            name,
            attributes[name],
            entry.get("description") or entry.get("title") or "",
            entry["inputSchema"],
            entry.get("outputSchema"),
        )
        for name, entry in by_name.items()
    }


def _parameters(schema: object, root: object) -> list[Parameter]:
    schema = _resolved(schema, root)
    properties, required = _field(schema, "properties", dict), _field(schema, "required", list)
    attributes = names.attributes(properties)
    found = []
    for name, written in properties.items():
        own = _resolved(written, root)
        default = _brief(own["default"]) if "default" in own else "..."
        kind = _kind(own, root)
        found.append(
            Parameter(name, attributes[name], kind, None if name in required else default, own)
        )
    return sorted(found, key=lambda parameter: parameter.default is not None)


def _outline(schema: object, root: object, depth: int = 1) -> Iterator[str]:
    for parameter in _parameters(schema, root):
        own = parameter.schema
        limits = [f"{key} {own[key]}" for key in ("format", *_LIMITS) if key in own]
        remark = " ".join(_field(own, "description", str).split())
        remark += f" ({', '.join(limits)})" if limits else ""
        yield "  " * depth + str(parameter) + (f"  # {remark.strip()}" if remark else "")
        if depth < _MAX_DEPTH:
            for option in _options(own, root) or [own]:
                yield from _outline(option.get("items", option), root, depth + 1)


def _kind(schema: Json, root: object, depth: int = _MAX_DEPTH) -> str:
    if choices := [schema["const"]] if "const" in schema else _field(schema, "enum", list):
        more = ", ..." if len(choices) > _MAX_CHOICES else ""
        return f"Literal[{', '.join(map(_brief, choices[:_MAX_CHOICES]))}{more}]"
    if depth and (options := _options(schema, root)):
        return " | ".join(dict.fromkeys(_kind(option, root, depth - 1) for option in options))
    written = _field(schema, "type", list) or [schema.get("type")]
    kinds = [_TYPES.get(str(each), "dict" if "properties" in schema else "Any") for each in written]
    if depth and "list" in kinds and (items := _resolved(schema.get("items"), root)):
        kinds[kinds.index("list")] = f"list[{_kind(items, root, depth - 1)}]"
    return " | ".join(kinds)


def _options(schema: Json, root: object) -> list[Json]:
    options = [each for key in ("anyOf", "oneOf", "allOf") for each in _field(schema, key, list)]
    return [_resolved(option, root) for option in options[:_MAX_CHOICES]]


def _resolved(schema: object, root: object) -> Json:
    """`schema` with a `$ref` into the same document replaced by its target."""
    if not isinstance(schema, dict):
        return {}
    start, *steps = _field(schema, "$ref", str).split("/")
    if start != "#":
        return schema
    for step in steps:
        root = root.get(step) if isinstance(root, dict) else None
    return {**root, **schema} if isinstance(root, dict) else schema


def _field(schema: Json, key: str, kind: type) -> Any:
    value = schema.get(key)
    return value if isinstance(value, kind) else kind()


def _brief(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 else "..."
