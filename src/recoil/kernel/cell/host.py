"""The kernel's side of Recoil's library API: the calling program's values and functions."""

from __future__ import annotations

import builtins
from typing import Any

from ..mcp_tools.objects import HostFunction
from ..protocol import values
from ..protocol.wire import Message


def define(namespace: dict[str, Any], names: list[str]) -> None:
    for name in names:
        if name not in namespace:
            __import__("mcp_tools")  # where a save finds the class
            namespace[name] = HostFunction(name)


def pack(value: Any) -> Message:
    """Encode the final value of a cell for its reply."""
    try:
        return {"packed": values.to_text(value)}
    except Exception as error:
        return {"reason": str(error)}


def transfer(namespace: dict[str, Any], request: Message) -> Message:
    """Write the variable that the request names to its file or, with no name, read variables."""
    name = request["name"]
    try:
        if name is None:
            with open(request["path"], "rb") as file:
                namespace.update(values.load(file))
        elif name not in namespace and not (name == "_" and name in vars(builtins)):
            return {"refusal": "there is no such variable"}
        else:
            chunks = values.dump(namespace[name] if name in namespace else vars(builtins)[name])
            with open(request["path"], "wb") as file:
                file.writelines(chunks)
    except (ValueError, OSError) as error:
        return {"refusal": str(error)}
    return {}
