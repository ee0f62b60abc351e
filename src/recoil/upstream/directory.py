"""The configured servers, and what code may learn of their tools without calling any."""

import asyncio
import shlex
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, StringConstraints, ValidationError

from recoil.base.tasks import TaskScope
from recoil.base.tool_calls import Caller
from recoil.config import Configuration
from recoil.masking import Masker
from recoil.upstream import names
from recoil.upstream.definitions import ServerDefinition
from recoil.upstream.failures import CallError, Reason
from recoil.upstream.ranking import rank
from recoil.upstream.server import Upstream
from recoil.upstream.source import McpConfigSnapshot, Source
from recoil.upstream.tools import Json, UpstreamTool

# A search goes on without a server that has been starting for this long.
_SEARCH_PATIENCE_SECONDS = 15
_Name = Annotated[str, StringConstraints(max_length=256)]


class Request(BaseModel):
    """A request from `mcp_tools`. Code can send anything, so every field is checked."""

    op: Literal["call", "help", "lines", "names", "schema", "schemas", "server", "servers"]
    server: _Name | None = None
    tool: _Name | None = None
    positional: list[Any] = []
    arguments: dict[str, Any] = {}
    timeout: float | None = Field(None, gt=0, lt=1e6)
    query: str | None = None
    offset: int = Field(0, ge=0)
    limit: int | None = Field(None, ge=0)

    @classmethod
    def read(cls, message: Json) -> Self:
        try:
            return cls.model_validate(message)
        except ValidationError as error:
            first = error.errors()[0]
            cause = f"Bad value for {first['loc'][0]}: {first['msg']}."
            raise CallError(Reason.ARGUMENTS, cause, "See help(mcp_tools).") from None


class Credentials(Masker):
    """Removes the servers' own credentials from their results, in case a server echoes them.

    Results are data, so other secrets stay in them. Printed output is masked later, as always.
    """

    has_any = False

    def mask(self, text: str) -> str:
        return self.mask_known(text)

    def remove(self, value: object) -> object:
        return self.mask_data(value) if self.has_any else value


class Directory:
    """Holds the configured servers, and answers searches and other questions about their tools."""

    def __init__(
        self, configuration: Configuration, masker: Masker, pinned: McpConfigSnapshot | None
    ) -> None:
        self.servers: dict[str, Upstream] = {}
        self.credentials = Credentials()
        self._configuration = configuration
        self._masker = masker
        self._source = Source(configuration, pinned)
        self._closing = TaskScope()
        self.refresh()

    @property
    def problem(self) -> str | None:
        return self._source.problem

    def refresh(self) -> None:
        """Load the file again if it was edited. A server whose entry is unchanged keeps running."""
        if not self._source.refresh():
            return
        definitions = self._source.definitions
        for name, server in list(self.servers.items()):
            if definitions.get(name) != server.definition:
                self._retire(name)
        for name, definition in definitions.items():
            if name not in self.servers:
                self._learn_credentials(definition)
                self.servers[name] = Upstream(definition, self._configuration, self._masker)

    async def close(self) -> None:
        for name in list(self.servers):
            self._retire(name)
        await self._closing.wait()

    def server(self, name: str) -> Upstream:
        if (found := names.find(name, self.servers)) is not None:
            return self.servers[found]
        cause = f"There is no server {name!r}."
        if self.servers:
            cause += f" The servers are: {', '.join(self.servers)}."
        next_step = self.problem or "The user adds servers with --mcp-config FILE."
        raise CallError(Reason.UNKNOWN, cause, next_step)

    def target(self, request: Request) -> tuple[str, str]:
        """The names of the server and the tool that `request` is about, as written."""
        if request.tool is None:
            return names.split(request.server or "", self.servers)
        return request.server or "", request.tool

    def refusal(
        self, caller: Caller, server: str, tool: str, *, loosely: bool = False
    ) -> CallError | None:
        """The error if the caller may not call the tool.

        `loosely` also accepts its Python spelling.
        """
        if caller.allowed is None:
            allows = names.may_allow if loosely else names.allows
            if allows(self._configuration.settings.allow_tool, server, tool):
                return None
            flag = f"--allow-tool {shlex.quote(f'{server}.{tool}')}"
            cause = f"{server}.{tool} is not allowed."
            return CallError(Reason.FORBIDDEN, cause, f"Ask the user to start Recoil with {flag}.")
        spellings = (tool, tool.replace("_", "-")) if loosely else (tool,)
        if any(caller.allowed(server, spelling) for spelling in spellings):
            return None
        return CallError(
            Reason.FORBIDDEN,
            f"mcp__{server}__{tool} is not allowed: it is not in this call's allowedTools, "
            "or the user's settings exclude it.",
            "Add it to allowedTools, or ask the user.",
        )

    async def answer(self, request: Request, caller: Caller) -> object:
        match request.op:
            case "servers":
                return list(self.servers)
            case "server":
                return self.server(request.server or "").name
            case "names" if request.server is not None:
                tools = await self.server(request.server).tools()
                return [tool.attribute for tool in tools.values()]
            case "names":
                return list(names.attributes(self.servers).values())
            case "lines":
                return await self._lines(request, caller)
            case "schemas":
                found, _ = await self._select(request)
                return [self._schema(tool, caller) for tool in found[: request.limit]]
        server, name = self.target(request)
        tool = await self.server(server).tool(name)
        return self._help(tool, caller) if request.op == "help" else self._schema(tool, caller)

    async def _select(self, request: Request) -> tuple[list[UpstreamTool], list[str]]:
        """The tools asked for, and a note on each server that could not say what it has."""
        notes = [self.problem] if self.problem else []

        async def tools_of(server: Upstream) -> list[UpstreamTool]:
            try:
                return list((await server.tools(_SEARCH_PATIENCE_SECONDS)).values())
            except CallError as error:
                notes.append(self._masker.mask(error.cause))
                return []

        if request.server is not None:
            tools = list((await self.server(request.server).tools()).values())
        else:
            lists = await asyncio.gather(*map(tools_of, self.servers.values()))
            tools = [tool for each in lists for tool in each]
        query = (request.query or "").strip()
        return rank(tools, query) if query else tools, notes

    async def _lines(self, request: Request, caller: Caller) -> Json:
        tools, notes = await self._select(request)
        page = tools[request.offset :][: request.limit]
        end = request.offset + len(page)
        if not self.servers and not notes:
            notes.append("There are no servers. The user adds them with --mcp-config FILE.")
        elif self.servers and not page:
            notes.append("No tool was found. mcp_tools.list_tools() lists them all.")
        elif end < len(tools) and not request.query:
            following = f"mcp_tools.list_tools({request.server!r}, offset={end})"
            notes.append(f"{len(tools) - end:,} more: {following}")
        refused = {tool for tool in page if self.refusal(caller, tool.server, tool.name)}
        lines = [f"{tool.line} (not allowed)" if tool in refused else tool.line for tool in page]
        return {"lines": lines, "notes": notes}

    def _help(self, tool: UpstreamTool, caller: Caller) -> Json:
        refusal = self.refusal(caller, tool.server, tool.name)
        writable = [each for each in tool.parameters if each.attribute.isidentifier()]
        return {
            "text": tool.help() + (f"\n\n{refusal}" if refusal else ""),
            "parameters": [(each.attribute, each.kind, each.default) for each in writable],
        }

    def _schema(self, tool: UpstreamTool, caller: Caller) -> Json:
        return {
            "server": tool.server,
            "name": tool.name,
            "description": tool.description,
            "inputSchema": tool.input_schema,
            "outputSchema": tool.output_schema,
            "allowed": self.refusal(caller, tool.server, tool.name) is None,
        }

    def _learn_credentials(self, definition: ServerDefinition) -> None:
        for name, value in definition.named_values():
            for masker in (self._masker, self.credentials):
                masker.learn({name: value}, withheld=True)
            self.credentials.has_any |= self.credentials.mask(value) != value

    def _retire(self, name: str) -> None:
        self._closing.start(self.servers.pop(name).close())
