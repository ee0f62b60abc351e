"""Prints the public interface of the Recoil that it imports, as JSON.

To record a release, give it that release's source folder. The library's part then holds only the
names that the release's user docs and examples show.
"""

import dataclasses
import enum
import inspect
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import click

import recoil
from recoil.cli.main import main
from recoil.config import Settings

TOOLSETS = ("recoil", "mcp-code-executor", "python-executor", "py3repl", "code-executor-mcp")


def parameters(function):
    listed = inspect.signature(function).parameters.values()
    return {
        each.name: {
            "position": None if each.kind is each.KEYWORD_ONLY else position,
            "required": each.default is each.empty,
        }
        for position, each in enumerate(listed)
    }


def describe(value):
    if not isinstance(value, type):
        return {"parameters": parameters(value)}
    if issubclass(value, enum.Enum):
        return {member.name: member.value for member in value}
    members = {name: inspect.getattr_static(value, name) for name in dir(value) if name[0] != "_"}
    described = {
        name: describe(member) if inspect.isfunction(member) else {}
        for name, member in members.items()
    }
    if dataclasses.is_dataclass(value):
        described |= {field.name: {} for field in dataclasses.fields(value)}
    if issubclass(value, Exception):
        described["parameters"] = parameters(value.__init__)
    return described


def documented_code(source):
    """The code in the examples under `source`, and in the pages that describe the library."""
    pages = [path.read_text() for path in (source / "README.md", *source.glob("docs/*.md"))]
    text = "\n".join(
        page
        for page in pages
        if re.search(r"open_runtime|recoil\.connect", page)
        and not page.startswith("# Architecture")
    )
    code = [found[0] for found in re.finditer(r"```.*?```|`[^`\n]+`", text, re.DOTALL)]
    code += [path.read_text() for path in source.glob("examples/*.py")]
    return re.sub(r'""".*?"""|#[^\n]*', "", "\n".join(code), flags=re.DOTALL)


def documented(described, shown):
    """Leave out the members, and the optional parameters, whose names are not `shown`."""
    kept = {}
    for name, value in described.items():
        if name == "parameters":
            kept[name] = {
                key: each for key, each in value.items() if each["required"] or key in shown
            }
        elif isinstance(value, str):  # A member of an enum.
            kept[name] = value
        elif name in shown:
            kept[name] = documented(value, shown)
    return kept


def commands(command):
    context = click.Context(command)
    flags = {name: {} for each in command.params for name in (*each.opts, *each.secondary_opts)}
    names = command.list_commands(context) if isinstance(command, click.Group) else ()
    return flags | {name: commands(command.get_command(context, name)) for name in names}


def schema(given):
    described = {key: given[key] for key in ("type",) if key in given}
    described |= {"enum": {value: {} for value in given["enum"]}} if "enum" in given else {}
    described |= {"items": schema(given["items"])} if "items" in given else {}
    if "properties" in given:
        described["parameters"] = {
            name: {**schema(each), "required": name in given.get("required", ())}
            for name, each in given["properties"].items()
        }
    return described


def tools():
    meta = {"protocolVersion": "2026-07-28", "clientCapabilities": {}}
    meta = {f"io.modelcontextprotocol/{key}": value for key, value in meta.items()}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": {"_meta": meta}}
    flags = [word for name in TOOLSETS for word in ("--toolset", name)]
    with (
        tempfile.TemporaryDirectory() as project,
        subprocess.Popen(
            [sys.executable, "-m", "recoil", "serve", "--project", project, *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as server,
    ):
        server.stdin.write(json.dumps(request).encode() + b"\n")
        server.stdin.flush()
        listed = json.loads(server.stdout.readline())["result"]["tools"]
    return {tool["name"]: schema(tool["inputSchema"]) for tool in listed}


if __name__ == "__main__":
    library = {name: describe(getattr(recoil, name)) for name in recoil.__all__}
    if sys.argv[1:]:
        code = documented_code(Path(sys.argv[1]))
        library = {
            name: documented(each, {*re.findall(r"\w+", code)}) for name, each in library.items()
        }
        # Its parts have everyday names, such as `files`, so only their use on a runtime counts.
        used = re.findall(r"\bruntime\.(\w+)", code)
        library["Runtime"] = {
            name: each for name, each in library["Runtime"].items() if name in used
        }
    interface = {
        "library": library,
        "commands": commands(main),
        "settings": {name: repr(field.default) for name, field in Settings.model_fields.items()},
        "tools": tools(),
    }
    print(json.dumps(interface, indent=1, sort_keys=True))
