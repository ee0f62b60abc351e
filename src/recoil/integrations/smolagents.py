"""Recoil as the executor of smolagents: `CodeAgent(tools, model, executor=RecoilExecutor())`."""

from typing import Any

from smolagents.local_python_executor import CodeOutput, InterpreterError, PythonExecutor

from recoil.blocking import BlockingRuntime
from recoil.integrations.agent_session import AgentSession
from recoil.model.commands import DEFAULT_TIMEOUT_SECONDS
from recoil.model.results import Status


class RecoilExecutor(PythonExecutor):  # type: ignore[misc]
    """Runs an agent's code in a sandboxed session, and its tools in this process.

    `settings` are those of `recoil.connect`. Executors that are given one `runtime` share it.
    """

    def __init__(
        self,
        *,
        runtime: BlockingRuntime | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        **settings: Any,
    ) -> None:
        self._session = AgentSession(runtime, timeout, settings)
        self._tools: dict[str, Any] = {"final_answer": lambda answer: answer}

    def send_tools(self, tools: dict[str, Any]) -> None:
        self._tools = {"final_answer": self._tools["final_answer"], **tools}

    def send_variables(self, variables: dict[str, Any]) -> None:
        if variables:
            self._session.open().set(**variables)

    def __call__(self, code_action: str) -> CodeOutput:
        result, answers = self._session.run(code_action, self._tools, "final_answer")
        if answers:
            return CodeOutput(answers[0], result.text, True)
        if result.status is not Status.OK:
            raise InterpreterError(result.text)
        # The model reads the value too, so one that holds a secret stays masked in the logs.
        if "[masked:" in result.output:
            return CodeOutput(None, result.text, False)
        logs = result.text.removesuffix("" if result.value is None else repr(result.value))
        return CodeOutput(result.value, logs, False)

    def cleanup(self) -> None:
        self._session.close()
