"""Tools that reply with one text block of JSON."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import ConfigDict
from pydantic.alias_generators import to_camel

from recoil.compat import advice
from recoil.compat.jobs import JobFailed
from recoil.errors import RecoilError
from recoil.model.results import Result, Status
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

    def explained(self, text: str, notices: Sequence[str]) -> str:
        """The `text` of a failure, followed by `notices` and any news of the settings."""
        said = (*notices, *self.runtime.configuration.take_notices())
        install = f'{self.installer}(packages=["{{}}"])'
        return Result(output=text, notices=advice.installing_with(install, said)).text

    def _reply(self, body: Body, result: Result) -> Reply:
        return Reply([json.dumps(self._masked(body), ensure_ascii=False)], result)

    def _masked(self, value: object) -> object:
        """Before encoding, which would change how a secret is spelled."""
        if isinstance(value, dict):
            return {self._masked(key): self._masked(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._masked(item) for item in value]
        return self.runtime.masker.mask(value) if isinstance(value, str) else value
