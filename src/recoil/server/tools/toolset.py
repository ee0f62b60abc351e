"""Recoil's own toolset."""

from dataclasses import replace

from recoil.core import RuntimeCore
from recoil.server.tool import Toolset
from recoil.server.tools import environments, files, packages, project, python, script, session

_INSTRUCTIONS = (
    "Recoil runs Python in the project's own environment, inside a sandbox. Use `python` to "
    "explore and compute, since its state lasts; use `script` to run a program from a clean start. "
    "Lines that start with [recoil] come from Recoil, and say what to do next."
)


def build(runtime: RuntimeCore) -> Toolset:
    modules = (python, script, session, packages, environments, project, files)
    tools = [
        replace(module.TOOL, annotations=_annotations(module.TOOL.name), fits_replies=True)
        for module in modules
    ]
    hint = runtime.upstreams.hint() if runtime.settings.mcp_config else ""
    return Toolset(tools, instructions=f"{_INSTRUCTIONS} {hint}".strip())


def _annotations(name: str) -> dict[str, bool]:
    """A tool's MCP hints. Each tool can delete data, and all but `files` may use the network."""
    return {"readOnlyHint": False, "destructiveHint": True, "openWorldHint": name != "files"}
