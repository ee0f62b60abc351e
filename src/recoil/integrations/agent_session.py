"""What the adapters share: a session for one agent, with its tools and its final answer."""

from collections.abc import Callable, Mapping
from contextvars import Context, copy_context
from functools import partial
from typing import Any

from recoil.base.tool_calls import StopCell
from recoil.blocking import BlockingRuntime, BlockingSession, connect
from recoil.model.commands import Run
from recoil.model.results import Result

Functions = Mapping[str, Callable[..., Any]]


class AgentSession:
    """One agent's session. It starts on first use, in `runtime` or else in one with `settings`."""

    def __init__(
        self, runtime: BlockingRuntime | None, timeout: float, settings: dict[str, Any]
    ) -> None:
        self._runtime, self._timeout, self._settings = runtime, timeout, settings
        self._own_runtime: BlockingRuntime | None = None
        self._session: BlockingSession | None = None

    def open(self) -> BlockingSession:
        if self._session is None:
            if not (runtime := self._runtime or self._own_runtime):
                runtime = self._own_runtime = connect(**self._settings)
            self._session = runtime.create_session()
        return self._session

    def run(self, code: str, tools: Functions, final: str) -> tuple[Result, list[Any]]:
        """Run one step. Returns its result, and the final answer in a list if there is one.

        A call of the tool named `final` gives that answer, and ends the cell.
        """
        session, answers = self.open(), list[Any]()

        def finish(*positional: Any, **named: Any) -> None:
            answers.append(tools[final](*positional, **named))
            raise StopCell

        # Frameworks keep their settings in context variables, and tools run in other threads.
        context = copy_context()
        session.functions.clear()
        for name, tool in {**tools, final: finish}.items():
            session.functions[name] = partial(_call_in, context, tool)
        command = Run(code, timeout=self._timeout, interactive=False, wants_value=True)
        return session.request(command), answers

    def close(self) -> None:
        if owned := self._own_runtime or self._session:
            owned.close()
        self._own_runtime = self._session = None


def _call_in(context: Context, tool: Callable[..., Any], /, *positional: Any, **named: Any) -> Any:
    return context.copy().run(tool, *positional, **named)
