"""The actions of the `project` tool. Each command runs in the sandbox, and ends if cancelled."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from recoil.environments.installed.distributions import versions
from recoil.environments.resolver import EnvironmentResolver, ResolvedEnvironment
from recoil.errors import ErrorCode, RecoilError
from recoil.masking import Masker
from recoil.processes.launcher import Launcher
from recoil.projects import analysis, info, testing
from recoil.projects.files import Files
from recoil.projects.linting import LintTools
from recoil.projects.tool_runner import Outcome, ProjectRequest, ToolRunner
from recoil.sandbox.access import Access


@dataclass(frozen=True)
class Projects:
    """Where a method takes `prepared`, that names both the project and its environment."""

    access: Access
    launcher: Launcher
    resolver: EnvironmentResolver
    masker: Masker
    files: Files

    def folder(self, path: str | Path) -> Path:
        """The project that a tool's argument names."""
        folder = self.access.resolve(path)
        if not os.path.isdir(folder):
            raise RecoilError(
                ErrorCode.FILE_ERROR, f"{folder} is not a folder.", "Name the project's folder."
            )
        return folder

    def info(self, prepared: ResolvedEnvironment) -> Outcome:
        installed = versions(prepared.environment)
        text = info.describe(prepared, installed, self.access, self.launcher.sandbox.name)
        return Outcome(True, text, prepared.notices)

    async def test(self, prepared: ResolvedEnvironment, request: ProjectRequest) -> Outcome:
        outcome = await testing.run_tests(
            self._runner(prepared, request),
            prepared.launch.python,
            has_pytest="pytest" in versions(prepared.environment),
            mask=self.masker.mask,
        )
        # What there is to say of the environment can be why an import failed.
        return self._advised(outcome, prepared, *prepared.notices)

    async def lint(self, prepared: ResolvedEnvironment, request: ProjectRequest) -> Outcome:
        outcome = await _lint_tools(prepared).lint(self._runner(prepared, request))
        return self._advised(outcome, prepared)

    async def format(self, prepared: ResolvedEnvironment, request: ProjectRequest) -> Outcome:
        outcome = await _lint_tools(prepared).format(self._runner(prepared, request))
        return self._advised(outcome, prepared)

    async def analyze(self, project: Path, request: ProjectRequest) -> analysis.Analysis:
        """Needs no environment, since the code is not run."""
        self.resolver.learn_secrets(project)
        policy, variables = self.access.policy(), self.access.variables()
        bench = ToolRunner(self.launcher, self.access, project, policy, variables, request)
        return await analysis.analyze(bench, self.files)

    def _advised(self, outcome: Outcome, prepared: ResolvedEnvironment, *notices: str) -> Outcome:
        if outcome.ok:
            return outcome
        advice = filter(None, [self.access.explain(outcome.text, prepared.launch.cwd)])
        return replace(outcome, notices=(*outcome.notices, *notices, *advice))

    def _runner(self, prepared: ResolvedEnvironment, request: ProjectRequest) -> ToolRunner:
        launch = prepared.launch
        variables = dict(launch.variables)
        # Tests import what a session imports, whether or not the project is installed.
        search = [*filter(None, [variables.get("PYTHONPATH")]), *map(str, launch.import_paths)]
        if search:
            variables["PYTHONPATH"] = os.pathsep.join(search)
        return ToolRunner(self.launcher, self.access, launch.cwd, launch.policy, variables, request)


def _lint_tools(prepared: ResolvedEnvironment) -> LintTools:
    return LintTools(prepared.launch.cwd, prepared.launch.python, versions(prepared.environment))
