"""Recoil as DSPy's interpreter: `dspy.RLM(signature, interpreter_factory=RecoilInterpreter)`."""

import dataclasses
import enum
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from dspy.primitives.code_interpreter import CodeExecutionError, CodeInterpreterError, FinalOutput
from pydantic import BaseModel

from recoil.blocking import BlockingRuntime
from recoil.errors import RecoilError
from recoil.integrations.agent_session import AgentSession
from recoil.model.commands import DEFAULT_TIMEOUT_SECONDS
from recoil.model.results import Status


class RecoilInterpreter:
    """DSPy's `CodeInterpreter`: code runs in a sandboxed session, and tools in this process.

    `settings` are those of `recoil.connect`. Interpreters that are given one `runtime` share it.
    """

    execution_instructions = (
        "Code runs in CPython, with the project's packages and files. Variables persist. "
        "Tools and SUBMIT are global functions."
    )

    def __init__(
        self,
        tools: dict[str, Callable[..., Any]] | None = None,
        output_fields: list[dict[str, Any]] | None = None,
        *,
        runtime: BlockingRuntime | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        **settings: Any,
    ) -> None:
        self.tools = dict(tools or {})
        self.output_fields = output_fields
        self._session = AgentSession(runtime, timeout, settings)

    @classmethod
    def factory(cls, **settings: Any) -> Callable[..., "RecoilInterpreter"]:
        """An `interpreter_factory` that has these settings, and the prompt's instructions."""
        make = partial(cls, **settings)
        vars(make)["execution_instructions"] = cls.execution_instructions
        return make

    def start(self) -> None:
        with _as_interpreter_error():
            self._session.open()

    def execute(self, code: str, variables: dict[str, Any] | None = None) -> Any:
        with _as_interpreter_error():
            if variables:
                self._session.open().set(**_plain(variables))
            tools = {name: partial(_call_plainly, tool) for name, tool in self.tools.items()}
            tools["SUBMIT"] = partial(self._outputs)
            result, answers = self._session.run(code, tools, "SUBMIT")
        if answers:
            return FinalOutput(answers[0])
        if result.status is Status.OK:
            return result.text or None
        is_invalid = result.error and result.error.type in ("SyntaxError", "IndentationError")
        raise (SyntaxError if is_invalid else CodeExecutionError)(result.text)

    def shutdown(self) -> None:
        self._session.close()

    def _outputs(self, /, *positional: Any, **named: Any) -> dict[str, Any]:
        names = [field["name"] for field in self.output_fields or [{"name": "output"}]]
        outputs = dict(zip(names, positional, strict=False), **named)
        if outputs.keys() != set(names) or len(positional) + len(named) != len(names):
            raise TypeError(f"write SUBMIT({', '.join(f'{name}=...' for name in names)})")
        return outputs


def _call_plainly(tool: Callable[..., Any], /, *positional: Any, **named: Any) -> Any:
    result = tool(*positional, **named)
    return _await_plainly(result) if inspect.isawaitable(result) else _plain(result)


async def _await_plainly(result: Any) -> Any:
    return _plain(await result)


def _plain(value: Any) -> Any:
    """Turn models, dataclasses and named tuples into dicts, as DSPy's own interpreter does."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if isinstance(value, enum.Enum):
        return _plain(value.value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {each.name: _plain(getattr(value, each.name)) for each in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return _plain(value._asdict())
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_plain, value))
    return value


@contextmanager
def _as_interpreter_error() -> Iterator[None]:
    try:
        yield
    except RecoilError as error:
        raise CodeInterpreterError(str(error)) from error
