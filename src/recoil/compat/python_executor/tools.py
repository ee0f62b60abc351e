"""The eleven tools of the `python-executor` toolset."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from recoil.compat.jobs import ProgramRun, TimeLimit, complete, run_program
from recoil.compat.json_tools import Answer, Body, JsonToolset, json_tool
from recoil.compat.python_executor import schemas
from recoil.compat.wording import own_words
from recoil.core import RuntimeCore
from recoil.environments.environment import Environment
from recoil.environments.installed.distributions import versions
from recoil.environments.managed.store import ConfirmationRequired, EnvironmentStore, is_valid_name
from recoil.errors import ErrorCode, RecoilError
from recoil.model.results import Status
from recoil.render.notices import word_all
from recoil.server.tool import Arguments, ToolContext
from recoil.sessions.jobs.scripts import Program

# What Python exits with after an exception, or after `sys.exit("a message")`.
_EXIT_AFTER_EXCEPTION = 1

_logger = logging.getLogger(__name__)


@dataclass
class PythonExecutor(JsonToolset):
    """The tools, with their store of venvs and their limits."""

    runtime: RuntimeCore
    store: EnvironmentStore
    run_limit: TimeLimit
    install_limit: TimeLimit
    output_folder: Path | None
    active: int = 0
    wording = own_words(runner="execute_python", installer="install_packages")

    @property
    def how_it_runs(self) -> str:
        saving = " Save files in os.environ['OUTPUT_PATH']." if self.output_folder else ""
        return f"in a fresh process, for up to {self.run_limit.seconds:g} s.{saving}"

    def failure(self, tool: str, message: str, given: Mapping[str, Any]) -> Body:
        name = str(given.get("venvName") or self.store.default_name)
        return _told("error", message, name[:200])

    @json_tool("Run Python code {self.how_it_runs}")
    async def execute_python(self, call: ToolContext, arguments: schemas.Code) -> Answer:
        code, path = arguments.code, arguments.script_path
        if (code and path) or (code is None and not path):
            cause = "execute_python needs exactly one of code and scriptPath."
            raise RecoilError(ErrorCode.INVALID_ARGUMENT, cause, "Give one of them.")
        return await self._run(call, arguments, path or None, None if path else code)

    @json_tool("Run a file {self.how_it_runs}")
    async def execute_python_file(self, call: ToolContext, arguments: schemas.File) -> Answer:
        return await self._run(call, arguments, arguments.file_path, None)

    @json_tool("Show the state of the server and, given its name, of a venv.")
    async def health_check(self, _: ToolContext, arguments: schemas.InVenv) -> Body:
        body: Body = {"status": "ok", "server": "recoil", "venvManager": "initialized"}
        body["activeExecutions"] = self.active
        if name := arguments.venv_name:
            body["venv"] = {
                "name": name,
                "exists": self.store.exists(name),
                "path": str(self.store.place(name).path),
                "packageCount": await self._count_packages(name),
            }
        return body

    @json_tool("Install packages in a venv, which is created if it is missing.")
    async def install_packages(
        self, call: ToolContext, arguments: schemas.RequirementsArguments
    ) -> Body:
        venv = await self.store.create(self._name(arguments), exist_ok=True)
        install = partial(self.runtime.packages.install, venv, arguments.packages)
        report = await complete(call, "install", install, self.install_limit)
        summary = f"New or changed in {venv.name}: {', '.join(report.installed) or 'nothing'}."
        body = _told("success", " ".join([summary, *word_all(report.notices)]), venv.name)
        body["installedPackages"] = report.installed
        return body | {"stdout": report.stdout, "stderr": report.stderr}

    @json_tool("Remove packages from a venv.")
    async def uninstall_packages(
        self, call: ToolContext, arguments: schemas.RequirementsArguments
    ) -> Body:
        from recoil.environments.manifest.requirements import parse_names

        wanted, venv = parse_names(arguments.packages), await self._open(arguments)
        uninstall = partial(self.runtime.packages.uninstall, venv, wanted)
        report = await complete(call, "uninstall", uninstall, self.install_limit)
        failed = [package for package in wanted if package not in report.removed]
        summary = f"Removed from {venv.name}: {', '.join(report.removed) or 'nothing'}."
        message = " ".join([summary, *word_all(report.notices)])
        return _told("partial" if failed else "success", message, venv.name) | {
            "uninstalledPackages": [package for package in wanted if package in report.removed],
            "failedPackages": failed,
            "stdout": report.stdout,
            "stderr": report.stderr,
        }

    @json_tool("List the packages of a venv.")
    async def list_packages(self, _: ToolContext, arguments: schemas.InVenv) -> Body:
        venv = await self._open(arguments)
        return {"status": "success", "packages": versions(venv), "venvName": venv.name}

    @json_tool("List the virtual environments.")
    async def list_venvs(self, _: ToolContext, arguments: Arguments) -> Body:
        venvs = [
            {
                "name": name,
                "path": str(self.store.base / name),
                "isDefault": name == self.store.default_name,
                "packages": await self._count_packages(name),
                "description": description,
            }
            for name, description in self.store.list().items()
        ]
        return {"status": "success", "venvs": venvs}

    @json_tool("Create a virtual environment.")
    async def create_venv(self, call: ToolContext, arguments: schemas.Create) -> Body:
        name, python = arguments.venv_name, arguments.python_version
        happened = "already exists" if self.store.exists(name) else "was created"
        about = arguments.description or None
        create = partial(self.store.create, name, python=python, description=about, exist_ok=True)
        venv = await complete(call, "creation", create)
        message = f"The venv {name} {happened}, with Python {venv.version}."
        return _told("created", message, name) | {
            "path": str(self.store.base / name),
            "description": self.store.list()[name],
            "pythonVersion": python or "system default",
        }

    @json_tool("Delete a virtual environment.")
    async def delete_venv(self, _: ToolContext, arguments: schemas.Delete) -> Body:
        name, in_use = arguments.venv_name, self.runtime.sessions_using
        try:
            await self.store.delete(name, confirm=arguments.confirm, in_use=in_use)
        except ConfirmationRequired as error:
            return _told("confirmation_required", str(error), name)
        except RecoilError:
            if self.store.exists(name) or not is_valid_name(name):
                raise
        return _told("deleted", f"The venv {name} is gone.", name)

    @json_tool("Record what a virtual environment is for.")
    async def set_venv_description(
        self, _: ToolContext, arguments: schemas.DescribeArguments
    ) -> Body:
        await self.store.describe(name := arguments.venv_name, arguments.description)
        body = _told("updated", f"The description of {name} was set.", name)
        return body | {"description": arguments.description}

    @json_tool("Check code for security risks, style and complexity, without running it.")
    async def analyze_code(self, call: ToolContext, arguments: schemas.Analyze) -> Body:
        from recoil.compat.python_executor.analysis import analyze

        return await analyze(call, arguments)

    async def _run(
        self, call: ToolContext, arguments: schemas.RunArguments, path: str | None, code: str | None
    ) -> Answer:
        place = self.store.place(name := self._name(arguments))
        stdin = "".join(f"{line}\n" for line in arguments.input_data)
        env = {"OUTPUT_PATH": str(self.output_folder)} if self.output_folder else {}
        program = Program(path, code=code, stdin=stdin, env=env)
        self.active += 1
        try:
            if not self.store.exists(name):
                await self.store.create(name, exist_ok=True)
            prepared = await self.runtime.resolver.prepare(self.runtime.settings.project, place)
            run = await run_program(call, program, prepared, self.run_limit)
        finally:
            self.active -= 1
        _logger.info("A run in the venv %s ended: %s.", name, run.result.status)
        failed = run.result.status is not Status.OK
        return {
            "stdout": run.stdout,
            "stderr": self.explained(run.stderr, run.advice) if failed else run.stderr,
            "venvName": name,
            "error": _error(run) if failed else None,
            "hasError": failed,
        }, run.result

    def _name(self, arguments: schemas.InVenv) -> str:
        return arguments.venv_name or self.store.default_name

    async def _open(self, arguments: schemas.InVenv) -> Environment:
        """Open the named venv. The default one is created on first use."""
        if (name := self._name(arguments)) == self.store.default_name:
            return await self.store.create(name, exist_ok=True)
        return await self.store.open(name)

    async def _count_packages(self, name: str) -> int:
        try:
            return len(versions(await self.store.open(name)))
        except RecoilError:  # A broken venv must not hide the others.
            return 0


def _told(status: str, message: str, venv: str) -> Body:
    return {"status": status, "message": message, "venvName": venv}


def _error(run: ProgramRun) -> str:
    last_line = run.stderr.rstrip().rpartition("\n")[2]
    raised = run.exit_code == _EXIT_AFTER_EXCEPTION and last_line
    return last_line if raised else run.how_it_ended
