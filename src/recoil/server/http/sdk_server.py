"""The MCP server object, for any transport and both protocol eras."""

from collections.abc import Awaitable, Callable
from typing import Any

import mcp_types as types
from mcp.server import Server, ServerRequestContext
from mcp.shared.exceptions import MCPError

from recoil import __version__
from recoil.server.dispatch import Dispatcher
from recoil.server.tool import Prompt, Reply, Tool

Context = ServerRequestContext[Any]


def build_server(
    listing: Dispatcher, dispatcher_for: Callable[[Context], Awaitable[Dispatcher]] | None = None
) -> Server[Any]:
    """`listing` says what there is, and also carries calls out unless `dispatcher_for` is given."""

    async def list_tools(context: Context, _: object) -> types.ListToolsResult:
        listed = (tool for tool in listing.tools.values() if tool.listed)
        return types.ListToolsResult(tools=[_describe_tool(tool) for tool in listed])

    async def call_tool(
        context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        async def progress(seconds: float, line: str) -> None:
            await context.session.report_progress(round(seconds, 3), None, _sendable(line) or None)

        dispatcher = await dispatcher_for(context) if dispatcher_for else listing
        wants_progress = context.meta is not None and "progress_token" in context.meta
        arguments = params.arguments or {}
        return _render(
            await dispatcher.call(params.name, arguments, progress if wants_progress else None)
        )

    async def list_prompts(context: Context, _: object) -> types.ListPromptsResult:
        return types.ListPromptsResult(
            prompts=[_describe_prompt(each) for each in listing.prompts.values()]
        )

    async def get_prompt(
        context: Context, params: types.GetPromptRequestParams
    ) -> types.GetPromptResult:
        return _fill(listing, params.name, params.arguments or {})

    server: Server[Any] = Server(
        "recoil",
        version=__version__,
        instructions=listing.instructions or None,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_prompts=list_prompts if listing.prompts else None,
        on_get_prompt=get_prompt if listing.prompts else None,
    )
    server.middleware.clear()  # Tracing, which costs a tenth of a warm call.
    return server


def _render(reply: Reply) -> types.CallToolResult:
    result = reply.result
    content: list[types.ContentBlock] = [
        types.TextContent(text=_sendable(text)) for text in reply.texts if text or not result.images
    ]
    content += [
        types.ImageContent(data=image.base64, mime_type=image.mime) for image in result.images
    ]
    meta: dict[str, object] = {"status": result.status.value}
    if result.session is not None:
        meta["session"] = _sendable(result.session)
    if result.cell is not None:
        meta["cell"] = result.cell
    if result.code is not None:
        meta["code"] = result.code.value
    rendered = types.CallToolResult(
        content=content, is_error=result.status.is_failure, _meta={"recoil": meta}
    )
    if reply.structured is not None:
        rendered.structured_content = dict(reply.structured)
    return rendered


def _sendable(text: str) -> str:
    """A lone surrogate would end the server when the SDK encodes the reply."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _describe_tool(tool: Tool[Any]) -> types.Tool:
    description = tool.description() if callable(tool.description) else tool.description
    return types.Tool(name=tool.name, description=description, input_schema=tool.schema)


def _describe_prompt(prompt: Prompt) -> types.Prompt:
    arguments = [
        types.PromptArgument(name=name, description=description, required=is_required)
        for name, (description, is_required) in prompt.arguments.items()
    ]
    return types.Prompt(name=prompt.name, description=prompt.description, arguments=arguments)


def _fill(listing: Dispatcher, name: str, given: dict[str, str]) -> types.GetPromptResult:
    prompt = listing.prompts.get(name)
    if prompt is None:
        known = ", ".join(listing.prompts)
        raise MCPError(types.INVALID_PARAMS, f"There is no prompt {name!r}. Use one of: {known}.")
    missing = [key for key, (_, needed) in prompt.arguments.items() if needed and key not in given]
    if missing:
        raise MCPError(types.INVALID_PARAMS, f"Prompt {name!r} needs {', '.join(missing)}.")
    message = types.PromptMessage(role="user", content=types.TextContent(text=prompt.render(given)))
    return types.GetPromptResult(description=prompt.description, messages=[message])
