"""A dispatcher's tools, prompts and replies, in the form that MCP gives them."""

from collections.abc import Callable
from typing import Any

from recoil.errors import RecoilError
from recoil.model.results import FileOutcome, Progress
from recoil.server import protocol
from recoil.server.dispatch import Dispatcher
from recoil.server.fitting import fit
from recoil.server.protocol import Message, ProtocolError
from recoil.server.tool import Prompt, Reply, Tool

_MAX_PATHS = 2000


def listing(dispatcher: Dispatcher) -> Message:
    """The server's instructions, tools and prompts, in the form that `Conversation` takes."""
    return {
        "instructions": dispatcher.instructions,
        "tools": [_describe_tool(tool) for tool in dispatcher.tools.values() if tool.listed],
        "prompts": [_describe_prompt(prompt) for prompt in dispatcher.prompts.values()],
    }


async def carry_out(
    dispatcher: Dispatcher, request: Message, notify: Callable[[Message], object]
) -> Message:
    """The result of a `tools/call` or a `prompts/get`. Progress goes to `notify`."""
    params = request["params"]
    name, arguments = params["name"], params.get("arguments") or {}
    if request["method"] == "prompts/get":
        return _fill(dispatcher, name, arguments)
    try:
        result = _render(await dispatcher.call(name, arguments, _progress(params, notify)))
        if name in dispatcher.tools and dispatcher.tools[name].fits_replies:
            fit(result["content"], dispatcher.runtime)
    except Exception as error:
        cause = dispatcher.runtime.masker.mask(str(RecoilError.wrapping(error)))
        raise ProtocolError(protocol.INTERNAL_ERROR, cause) from None
    if name not in dispatcher.tools:  # The specification makes this an error, not a result.
        raise ProtocolError(protocol.INVALID_PARAMS, result["content"][0]["text"])
    return result


def _progress(params: Message, notify: Callable[[Message], object]) -> Progress | None:
    token = (params.get("_meta") or {}).get("progressToken")

    async def report(seconds: float, line: str) -> None:
        said = {"message": _sendable(line)} if line else {}
        fields = {"progressToken": token, "progress": round(seconds, 3), **said}
        notify(protocol.notification("notifications/progress", fields))

    return report if protocol.is_id(token) else None


def _render(reply: Reply) -> Message:
    result = reply.result
    content = [_text(text) for text in reply.texts if text or not result.images]
    content += [
        {"type": "image", "data": image.base64, "mimeType": image.mime} for image in result.images
    ]
    meta: Message = {"status": result.status.value}
    if result.session is not None:
        meta["session"] = _sendable(result.session)
    if result.cell is not None:
        meta["cell"] = result.cell
    if result.code is not None:
        meta["code"] = result.code.value
    if result.files is not None:
        meta["files"] = _files(result.files)
    rendered = {"content": content, "isError": result.status.is_failure, "_meta": {"recoil": meta}}
    if reply.structured is not None:
        rendered["structuredContent"] = dict(reply.structured)
    return rendered


def _files(outcome: FileOutcome) -> Message:
    """The lists of a way back. Those that are too long for a reply say how many are left out."""
    left = [{"path": each.path, "reason": each.reason} for each in outcome.left]
    lists: Message = {"restored": outcome.restored, "removed": outcome.removed, "left": left}
    more = {key: len(items) - _MAX_PATHS for key, items in lists.items() if len(items) > _MAX_PATHS}
    return {key: items[:_MAX_PATHS] for key, items in lists.items()} | (
        {"more": more} if more else {}
    )


def _text(text: str) -> Message:
    return {"type": "text", "text": _sendable(text)}


def _sendable(text: str) -> str:
    """Escape lone surrogates, which code can print and UTF-8 cannot encode."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _describe_tool(tool: Tool[Any]) -> Message:
    description = tool.description() if callable(tool.description) else tool.description
    hints = {"annotations": dict(tool.annotations)} if tool.annotations else {}
    return {"name": tool.name, "description": description, "inputSchema": tool.schema, **hints}


def _describe_prompt(prompt: Prompt) -> Message:
    arguments = [
        {"name": name, "description": description, "required": is_required}
        for name, (description, is_required) in prompt.arguments.items()
    ]
    return {"name": prompt.name, "description": prompt.description, "arguments": arguments}


def _fill(dispatcher: Dispatcher, name: str, given: Message) -> Message:
    prompt = dispatcher.prompts.get(name)
    if prompt is None:
        cause = f"There is no prompt {name!r}. Use one of: {', '.join(dispatcher.prompts)}."
        raise ProtocolError(protocol.INVALID_PARAMS, cause)
    missing = [key for key, (_, needed) in prompt.arguments.items() if needed and key not in given]
    if missing:
        raise ProtocolError(protocol.INVALID_PARAMS, f"Prompt {name!r} needs {', '.join(missing)}.")
    if not all(isinstance(value, str) for value in given.values()):
        raise ProtocolError(protocol.INVALID_PARAMS, "A prompt's arguments must be strings.")
    message = {"role": "user", "content": _text(prompt.render(given))}
    return {"description": prompt.description, "messages": [message]}
