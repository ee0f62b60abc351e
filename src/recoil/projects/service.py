"""The actions of the `project` tool. Each command runs in the sandbox, and ends if cancelled."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from recoil.environments.find.interpreters import server_python
from recoil.environments.installed.distributions import versions
from recoil.environments.resolver import EnvironmentResolver, ResolvedEnvironment
from recoil.environments.services import EnvironmentServices
from recoil.masking import Masker
from recoil.model.notices import projects as project_notices
from recoil.output.transcript import Transcript
from recoil.processes.launch import InterpreterSpec
from recoil.processes.launcher import Launcher
from recoil.projects import analysis, info
from recoil.projects.linting import LintTools
from recoil.projects.testing import TestRun
from recoil.projects.tool_runner import ProjectRequest, ToolOutcome, ToolRunner
from recoil.projects.typechecking import typecheck
from recoil.projects.warm_runs import TestProcesses
from recoil.sandbox.access import Access
from recoil.workspace.files import Files
from recoil.workspace.workspace import Workspace


@dataclass(frozen=True)
class Projects:
    """Runs the `project` tool's actions for one runtime."""

    access: Access
    launcher: Launcher
    resolver: EnvironmentResolver
    masker: Masker
    files: Files
    # For a fork's: the runtime's own, whose warm test runs it shares.
    origin: "Projects | None" = None

    def using(
        self, workspace: Workspace, launcher: Launcher, resolver: EnvironmentResolver
    ) -> "Projects":
        """The same actions, on the files of a session."""
        return Projects(workspace.access, launcher, resolver, self.masker, workspace.files, self)

    async def run(
        self, action: str, prepared: ResolvedEnvironment, request: ProjectRequest, log: Transcript
    ) -> ToolOutcome:
        """Run any action but `analyze`. `prepared` names both the project and its environment."""
        installed = versions(prepared.environment)
        tools = ToolRunner(self._services, prepared.launch, installed, request)
        match action:
            case "info":
                return ToolOutcome(True, info.describe(prepared, tools), prepared.notices)
            case "typecheck":
                return await typecheck(tools)
            case "test":
                outcome = await self._test(prepared, tools, log)
            case "lint":
                outcome = await LintTools(tools).lint()
            case _:
                outcome = await LintTools(tools).format()
        advice = None if outcome.ok else self.access.diagnose(outcome.text, tools.project)
        return replace(outcome, notices=(*outcome.notices, advice)) if advice else outcome

    async def analyze(self, project: Path, request: ProjectRequest) -> analysis.Analysis:
        """Analyse code. This needs no environment, since the code is not run."""
        self.resolver.learn_secrets(project)
        variables = tuple(self.access.variables().items())
        launch = InterpreterSpec(server_python(), project, variables, self.access.policy())
        tools = ToolRunner(self._services, launch, {}, request)
        return await analysis.analyze(tools, self.files)

    @property
    def _services(self) -> EnvironmentServices:
        return replace(self.resolver.services, access=self.access, launcher=self.launcher)

    @cached_property
    def _test_processes(self) -> TestProcesses:
        if self.origin:
            return self.origin._test_processes.using(self.launcher)
        return TestProcesses(self.launcher)

    async def _test(
        self, prepared: ResolvedEnvironment, tools: ToolRunner, log: Transcript
    ) -> ToolOutcome:
        # With `.env` loaded, a test's `os.environ.setdefault("DATABASE_URL", ...)` would leave it
        # working on the development database.
        gets_dotenv = tools.services.settings.dotenv == "on"
        launch = _with_python_path(
            prepared.launch if gets_dotenv else prepared.launch_without_dotenv
        )
        run = TestRun(replace(tools, launch=launch), self._test_processes, log)
        outcome = await run.run()
        notices = [*outcome.notices]
        if names := list(prepared.dotenv.at_launch.variables):
            if gets_dotenv:
                notices.append(project_notices.tests_dotenv(given=names, withheld=[]))
            elif not outcome.ok:
                notices.append(project_notices.tests_dotenv(given=[], withheld=names))
        if run.runner.kind == "unittest" and not prepared.needs_sync:
            notices.append(project_notices.pytest_missing())
        # The choice of environment can be why an import failed.
        about = prepared.notices if prepared.needs_sync or not outcome.ok else prepared.ignored
        unrelated = () if gets_dotenv else prepared.dotenv.at_launch.notices
        notices += [notice for notice in about if notice not in unrelated]
        return replace(outcome, notices=tuple(notices))


def _with_python_path(launch: InterpreterSpec) -> InterpreterSpec:
    """Move the import paths to PYTHONPATH, so that the tests' child processes get them."""
    search = filter(None, [dict(launch.variables).get("PYTHONPATH"), *launch.import_paths])
    path = os.pathsep.join(map(str, search))
    return replace(launch, import_paths=()).with_variables({"PYTHONPATH": path} if path else {})
