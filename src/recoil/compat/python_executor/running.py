"""Running code and files, and reporting how many are running."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from recoil.compat.jobs import ProgramRun, TimeLimit, run_program
from recoil.compat.json_tools import Answer, Body, JsonTools
from recoil.compat.python_executor.venvs import InVenvArguments, Venvs
from recoil.errors import ErrorCode, RecoilError
from recoil.model.results import Status
from recoil.render.notices import word
from recoil.server.tool import Call, Tool
from recoil.sessions.scripts import Program

# What Python exits with after an exception, or after `sys.exit("a message")`.
_EXIT_AFTER_EXCEPTION = 1

_logger = logging.getLogger(__name__)


def _listed(value: object) -> object:
    return value.splitlines() if isinstance(value, str) else value


class RunArguments(InVenvArguments):
    input_data: Annotated[
        list[Annotated[str, Field(coerce_numbers_to_str=True)]], BeforeValidator(_listed)
    ] = Field(default_factory=list, description="Lines of stdin")


class CodeArguments(RunArguments):
    code: str | None = None
    script_path: str = Field("", description="A file to run, in place of code")


class FileArguments(RunArguments):
    file_path: str


@dataclass
class Running:
    declare: JsonTools
    venvs: Venvs
    limit: TimeLimit
    output_folder: Path | None
    active: int = 0

    def tools(self) -> list[Tool[Any]]:
        tool = self.declare.tool
        saving = " Save files in os.environ['OUTPUT_PATH']." if self.output_folder else ""
        details = f"in a fresh process, for up to {self.limit.seconds:g} s.{saving}"
        return [
            tool("execute_python", f"Run Python code {details}", CodeArguments, self._run_code),
            tool("execute_python_file", f"Run a file {details}", FileArguments, self._run_file),
            tool(
                "health_check",
                "Show the state of the server and, given its name, of a venv.",
                InVenvArguments,
                self._report_health,
            ),
        ]

    async def _run_code(self, call: Call, arguments: CodeArguments) -> Answer:
        code, path = arguments.code, arguments.script_path
        if (code and path) or (code is None and not path):
            raise RecoilError(
                ErrorCode.INVALID_ARGUMENT,
                "execute_python needs exactly one of code and scriptPath.",
                "Give one of them.",
            )
        return await self._run(call, arguments, path or None, None if path else code)

    async def _run_file(self, call: Call, arguments: FileArguments) -> Answer:
        return await self._run(call, arguments, arguments.file_path, None)

    async def _run(
        self, call: Call, arguments: RunArguments, path: str | None, code: str | None
    ) -> Answer:
        name = self.venvs.name_in(arguments)
        stdin = "".join(f"{line}\n" for line in arguments.input_data)
        env = {"OUTPUT_PATH": str(self.output_folder)} if self.output_folder else {}
        program = Program(path, code=code, stdin=stdin, env=env)
        self.active += 1
        try:
            run = await run_program(call, program, await self.venvs.prepare(name), self.limit)
        finally:
            self.active -= 1
        _logger.info("A run in the venv %s ended: %s.", name, run.result.status)
        failed = run.result.status is not Status.OK
        body = {
            "stdout": run.stdout,
            "stderr": self.declare.explained(run.stderr, run.advice) if failed else run.stderr,
            "venvName": name,
            "error": _error(run) if failed else None,
            "hasError": failed,
        }
        return Answer(body, run.result)

    async def _report_health(self, _: Call, arguments: InVenvArguments) -> Body:
        body: Body = {
            "status": "ok",
            "server": "recoil",
            "venvManager": "initialized",
            "activeExecutions": self.active,
        }
        if name := arguments.venv_name:
            body["venv"] = {
                "name": name,
                "exists": self.venvs.store.exists(name),
                "path": str(self.venvs.store.place(name).path),
                "packageCount": await self.venvs.count_packages(name),
            }
        return body


def _error(run: ProgramRun) -> str:
    last_line = run.stderr.rstrip().rpartition("\n")[2]
    raised = run.exit_code == _EXIT_AFTER_EXCEPTION and last_line
    return last_line if raised else word(run.ending)
