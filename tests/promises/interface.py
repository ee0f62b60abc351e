"""Prints the public interface of the Recoil that it imports, as JSON. Run it once per release."""

import dataclasses
import enum
import inspect
import json
import subprocess
import sys
import tempfile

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
    if dataclasses.is_dataclass(value) or issubclass(value, Exception):
        described["parameters"] = parameters(value.__init__)
    return described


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
    interface = {
        "library": {name: describe(getattr(recoil, name)) for name in recoil.__all__},
        "commands": commands(main),
        "settings": {name: repr(field.default) for name, field in Settings.model_fields.items()},
        "tools": tools(),
    }
    print(json.dumps(interface, indent=1, sort_keys=True))
