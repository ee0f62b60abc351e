"""Tools that reply with one text block of JSON."""

import json
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import ConfigDict
from pydantic.alias_generators import to_camel

from recoil.compat.jobs import JobFailed
from recoil.compat.wording import with_wording
from recoil.core import RuntimeCore
from recoil.errors import RecoilError
from recoil.model.notices import Notice
from recoil.model.results import Result, Status
from recoil.render.notices import Wording, word_all
from recoil.server.news import take_news
from recoil.server.tool import Arguments, Reply, Tool, ToolContext

Body = dict[str, Any]
# A body with the result that sets `isError`. A body alone is a success.
Answer = tuple[Body, Result]
_Method = Callable[[Any, ToolContext, Any], Awaitable[Body | Answer]]


class CamelArguments(Arguments):
    """Arguments whose names are camelCase in the schema."""

    model_config = ConfigDict(alias_generator=to_camel)


@dataclass(frozen=True)
class _Declared:
    """A method that `json_tool` has marked as a tool."""

    description: str
    method: _Method


def json_tool(description: str) -> Callable[[_Method], _Declared]:
    """Makes a method of a JsonToolset the tool of that name, with the method's `arguments`.

    The description is formatted with `self` each time that the tools are listed.
    """
    return partial(_Declared, description)


class JsonToolset(ABC):
    """The base of a toolset whose tools are its methods, each replying with one JSON object."""

    runtime: RuntimeCore
    wording: Wording

    @abstractmethod
    def failure(self, tool: str, message: str, given: Mapping[str, Any]) -> Body:
        """The reply to a call that could not be carried out, given its arguments as they came."""

    def tools(self) -> list[Tool[Any]]:
        members = vars(type(self)).items()
        return [self._tool(name, each) for name, each in members if isinstance(each, _Declared)]

    def explained(self, text: str, notices: Sequence[Notice]) -> str:
        """The `text` of a failure, followed by `notices` and any news of the settings."""
        return Result(output=text, notices=word_all(notices) + take_news(self.runtime)).text

    def _tool(self, name: str, declared: _Declared) -> Tool[Any]:
        def refuse(error: RecoilError, given: Mapping[str, Any]) -> Reply:
            status = error.status if isinstance(error, JobFailed) else Status.ERROR
            body = self.failure(name, str(error).strip(), given)
            return self._reply(body, Result(status, code=error.code))

        async def handle(call: ToolContext, arguments: Arguments) -> Reply:
            try:
                answer = await declared.method(self, call, arguments)
            except JobFailed as failure:
                return refuse(failure, arguments.model_dump(by_alias=True))
            return self._reply(*answer if isinstance(answer, tuple) else (answer, Result()))

        describe = partial(declared.description.format, self=self)
        arguments = declared.method.__annotations__["arguments"]
        return with_wording(Tool(name, describe, arguments, handle, refuse), self.wording)

    def _reply(self, body: Body, result: Result) -> Reply:
        return Reply([json.dumps(self.runtime.masker.mask_data(body), ensure_ascii=False)], result)
