"""The actions of the `project` tool. Each command runs in the sandbox, and ends if cancelled."""

import asyncio
import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from recoil.config import Settings
from recoil.environments.installed.distributions import versions
from recoil.environments.resolver import EnvironmentResolver, ResolvedEnvironment
from recoil.errors import ErrorCode, RecoilError
from recoil.masking import Masker
from recoil.model.notices import notice
from recoil.output.transcript import Transcript
from recoil.processes.launcher import Launcher
from recoil.projects import analysis, info
from recoil.projects.files import Files
from recoil.projects.linting import LintTools
from recoil.projects.own_defaults import with_own_default
from recoil.projects.settings_files import SettingsFiles
from recoil.projects.testing import Runner, TestRun
from recoil.projects.tool_runner import Outcome, ProjectRequest, ToolRunner
from recoil.projects.typechecking import typecheck
from recoil.projects.warm_runs import TestProcesses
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

    @cached_property
    def _test_processes(self) -> TestProcesses:
        return TestProcesses(self.launcher)

    def info(self, prepared: ResolvedEnvironment) -> Outcome:
        installed = versions(prepared.environment)
        files = SettingsFiles.of(prepared.launch.cwd, self.access)
        runner = Runner.choose(self._settings.test_command, files, installed)
        text = info.describe(prepared, installed, runner, files, self.launcher.sandbox.name)
        return Outcome(True, text, prepared.notices)

    async def test(
        self, prepared: ResolvedEnvironment, request: ProjectRequest, transcript: Transcript
    ) -> Outcome:
        names = prepared.dotenv_names
        withheld, said = set(names), []
        if self._settings.dotenv == "on":
            withheld = await asyncio.to_thread(with_own_default, prepared.launch.cwd, names)
            given = [name for name in names if name not in withheld]
            said = [notice("tests_dotenv", given=given, withheld=sorted(withheld))] if names else []
        bench = self._runner(prepared.without_dotenv(withheld), request)
        installed = versions(prepared.environment)
        runner = Runner.choose(self._settings.test_command, bench.settings, installed)
        # PYTHONPATH has the import paths, so that the tests' child processes get them too.
        launch = replace(prepared.launch, variables=tuple(bench.variables.items()), import_paths=())
        run = TestRun(bench, runner, launch, self._test_processes, transcript)
        outcome = await run.run(self.masker.mask)
        if runner.kind == "unittest" and not prepared.needs_sync:
            said.append(notice("pytest_missing"))
        # What there is to say of the environment can be why an import failed.
        is_suspect = prepared.needs_sync or not outcome.ok
        about = prepared.notices if is_suspect else prepared.ignored
        return self._advised(replace(outcome, notices=(*outcome.notices, *said, *about)), prepared)

    async def lint(self, prepared: ResolvedEnvironment, request: ProjectRequest) -> Outcome:
        bench = self._runner(prepared, request)
        return self._advised(await _lint_tools(prepared, bench).lint(bench), prepared)

    async def format(self, prepared: ResolvedEnvironment, request: ProjectRequest) -> Outcome:
        bench = self._runner(prepared, request)
        return self._advised(await _lint_tools(prepared, bench).format(bench), prepared)

    async def typecheck(self, prepared: ResolvedEnvironment, request: ProjectRequest) -> Outcome:
        bench, installed = self._runner(prepared, request), versions(prepared.environment)
        # With src on PYTHONPATH, a checker takes the project for an installed library.
        bench = replace(bench, variables=dict(prepared.launch.variables))
        return await typecheck(bench, prepared.launch.python, installed)

    async def analyze(self, project: Path, request: ProjectRequest) -> analysis.Analysis:
        """Needs no environment, since the code is not run."""
        self.resolver.learn_secrets(project)
        policy, variables = self.access.policy(), self.access.variables()
        bench = ToolRunner(self.launcher, self.access, project, policy, variables, request)
        return await analysis.analyze(bench, self.files)

    @property
    def _settings(self) -> Settings:
        return self.resolver.services.configuration.settings

    def _advised(self, outcome: Outcome, prepared: ResolvedEnvironment) -> Outcome:
        if outcome.ok:
            return outcome
        advice = filter(None, [self.access.diagnose(outcome.text, prepared.launch.cwd)])
        return replace(outcome, notices=(*outcome.notices, *advice))

    def _runner(self, prepared: ResolvedEnvironment, request: ProjectRequest) -> ToolRunner:
        launch = prepared.launch
        variables = dict(launch.variables)
        # Tests import what a session imports, whether or not the project is installed.
        search = [*filter(None, [variables.get("PYTHONPATH")]), *map(str, launch.import_paths)]
        if search:
            variables["PYTHONPATH"] = os.pathsep.join(search)
        return ToolRunner(self.launcher, self.access, launch.cwd, launch.policy, variables, request)


def _lint_tools(prepared: ResolvedEnvironment, bench: ToolRunner) -> LintTools:
    return LintTools(bench.settings, prepared.launch.python, versions(prepared.environment))
