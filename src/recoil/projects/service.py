"""The actions of the `project` tool. Each command runs in the sandbox, and ends if cancelled."""

import asyncio
import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from recoil.environments.find.interpreters import server_python
from recoil.environments.installed.distributions import versions
from recoil.environments.resolver import EnvironmentResolver, ResolvedEnvironment
from recoil.masking import Masker
from recoil.model.notices import projects as project_notices
from recoil.output.transcript import Transcript
from recoil.processes.launch import InterpreterSpec
from recoil.processes.launcher import Launcher
from recoil.projects import analysis, info
from recoil.projects.linting import LintTools
from recoil.projects.own_defaults import with_own_default
from recoil.projects.testing import TestRun
from recoil.projects.tool_runner import ProjectRequest, ToolOutcome, ToolRunner
from recoil.projects.typechecking import typecheck
from recoil.projects.warm_runs import TestProcesses
from recoil.sandbox.access import Access
from recoil.workspace.files import Files


@dataclass(frozen=True)
class Projects:
    access: Access
    launcher: Launcher
    resolver: EnvironmentResolver
    masker: Masker
    files: Files

    async def run(
        self, action: str, prepared: ResolvedEnvironment, request: ProjectRequest, log: Transcript
    ) -> ToolOutcome:
        """Any action but `analyze`. `prepared` names both the project and its environment."""
        installed = versions(prepared.environment)
        tools = ToolRunner(self.resolver.services, prepared.launch, installed, request)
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
        """Needs no environment, since the code is not run."""
        self.resolver.learn_secrets(project)
        variables = tuple(self.access.variables().items())
        launch = InterpreterSpec(server_python(), project, variables, self.access.policy())
        tools = ToolRunner(self.resolver.services, launch, {}, request)
        return await analysis.analyze(tools, self.files)

    @cached_property
    def _test_processes(self) -> TestProcesses:
        return TestProcesses(self.launcher)

    async def _test(
        self, prepared: ResolvedEnvironment, tools: ToolRunner, log: Transcript
    ) -> ToolOutcome:
        names = prepared.dotenv_names
        withheld, said = set(names), []
        if names and tools.services.settings.dotenv == "on":
            settings = tools.settings.find("pytest")
            withheld = await asyncio.to_thread(with_own_default, tools.project, names, settings)
            given = [name for name in names if name not in withheld]
            said.append(project_notices.tests_dotenv(given=given, withheld=sorted(withheld)))
        launch = _with_python_path(prepared.without_dotenv(withheld).launch)
        run = TestRun(replace(tools, launch=launch), self._test_processes, log)
        outcome = await run.run()
        if run.runner.kind == "unittest" and not prepared.needs_sync:
            said.append(project_notices.pytest_missing())
        # What there is to say of the environment can be why an import failed.
        about = prepared.notices if prepared.needs_sync or not outcome.ok else prepared.ignored
        return replace(outcome, notices=(*outcome.notices, *said, *about))


def _with_python_path(launch: InterpreterSpec) -> InterpreterSpec:
    """With the import paths in PYTHONPATH, so that the tests' child processes get them too."""
    search = filter(None, [dict(launch.variables).get("PYTHONPATH"), *launch.import_paths])
    path = os.pathsep.join(map(str, search))
    return replace(launch, import_paths=()).with_variables({"PYTHONPATH": path} if path else {})
