"""Tools that reply with one text block of JSON."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import ConfigDict
from pydantic.alias_generators import to_camel

from recoil.compat.jobs import JobFailed
from recoil.errors import RecoilError
from recoil.model.notices import Notice
from recoil.model.results import Result, Status
from recoil.render.notices import word_all, worded_with
from recoil.runtime import Runtime
from recoil.server.tool import Arguments, Call, Reply, Tool

Body = dict[str, Any]
# Takes the message, and the arguments as they came.
WordFailure = Callable[[str, Mapping[str, Any]], Body]

_Arguments = TypeVar("_Arguments", bound=Arguments)


class CamelArguments(Arguments):
    model_config = ConfigDict(alias_generator=to_camel)


@dataclass(frozen=True)
class Answer:
    """A body with the result that sets `isError`. A body alone is a success."""

    body: Body
    result: Result


@dataclass(frozen=True)
class JsonTools:
    """Declares one toolset's tools. `installer` names the one that installs packages."""

    runtime: Runtime
    word_failure: WordFailure
    installer: str

    def tool(
        self,
        name: str,
        description: str | Callable[[], str],
        arguments: type[_Arguments],
        handler: Callable[[Call, _Arguments], Awaitable[Body | Answer]],
        word_failure: WordFailure | None = None,
    ) -> Tool[_Arguments]:
        word = word_failure or self.word_failure

        def refuse(error: RecoilError, given: Mapping[str, Any]) -> Reply:
            status = error.status if isinstance(error, JobFailed) else Status.ERROR
            return self._reply(word(str(error).strip(), given), Result(status, code=error.code))

        async def handle(call: Call, parsed: _Arguments) -> Reply:
            try:
                answer = await handler(call, parsed)
            except JobFailed as failure:
                return refuse(failure, parsed.model_dump(by_alias=True))
            if isinstance(answer, Answer):
                return self._reply(answer.body, answer.result)
            return self._reply(answer, Result())

        return Tool(name, description, arguments, handle, refuse)

    def explained(self, text: str, notices: Sequence[Notice | str]) -> str:
        """The `text` of a failure, followed by `notices` and any news of the settings."""
        with worded_with({"install_call": f'{self.installer}(packages=["{{package}}"])'}):
            return Result(output=text, notices=word_all(notices) + self.runtime.take_notices()).text

    def _reply(self, body: Body, result: Result) -> Reply:
        return Reply([json.dumps(self.runtime.masker.mask_data(body), ensure_ascii=False)], result)
