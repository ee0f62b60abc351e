"""The actions of the `project` tool. Each command runs in the sandbox, and ends if cancelled."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from recoil.environments.installed import versions
from recoil.environments.launches import Launches, Prepared
from recoil.errors import ErrorCode, RecoilError
from recoil.masking import Masker
from recoil.processes.launcher import Launcher
from recoil.projects import analysis, info, testing
from recoil.projects.files import Files
from recoil.projects.tidying import Tidier
from recoil.projects.workbench import Outcome, Request, Workbench
from recoil.sandbox.access import Access


@dataclass(frozen=True)
class Projects:
    """Where a method takes `prepared`, that names both the project and its environment."""

    access: Access
    launcher: Launcher
    launches: Launches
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

    def info(self, prepared: Prepared) -> Outcome:
        installed = versions(prepared.environment)
        text = info.describe(prepared, installed, self.access, self.launcher.sandbox.name)
        return Outcome(True, text, prepared.notices)

    async def test(self, prepared: Prepared, request: Request) -> Outcome:
        outcome = await testing.run_tests(
            self._workbench(prepared, request),
            prepared.launch.python,
            has_pytest="pytest" in versions(prepared.environment),
            mask=self.masker.mask,
        )
        # What there is to say of the environment can be why an import failed.
        return self._advised(outcome, prepared, *prepared.notices)

    async def lint(self, prepared: Prepared, request: Request) -> Outcome:
        outcome = await _tidier(prepared).lint(self._workbench(prepared, request))
        return self._advised(outcome, prepared)

    async def format(self, prepared: Prepared, request: Request) -> Outcome:
        outcome = await _tidier(prepared).format(self._workbench(prepared, request))
        return self._advised(outcome, prepared)

    async def analyze(self, project: Path, request: Request) -> analysis.Analysis:
        """Needs no environment, since the code is not run."""
        self.launches.learn_secrets(project)
        policy, variables = self.access.policy(), self.access.variables()
        bench = Workbench(self.launcher, self.access, project, policy, variables, request)
        return await analysis.analyze(bench, self.files)

    def _advised(self, outcome: Outcome, prepared: Prepared, *notices: str) -> Outcome:
        if outcome.ok:
            return outcome
        advice = filter(None, [self.access.explain(outcome.text, prepared.launch.cwd)])
        return replace(outcome, notices=(*outcome.notices, *notices, *advice))

    def _workbench(self, prepared: Prepared, request: Request) -> Workbench:
        launch = prepared.launch
        variables = dict(launch.variables)
        # Tests import what a session imports, whether or not the project is installed.
        search = [*filter(None, [variables.get("PYTHONPATH")]), *map(str, launch.import_paths)]
        if search:
            variables["PYTHONPATH"] = os.pathsep.join(search)
        return Workbench(self.launcher, self.access, launch.cwd, launch.policy, variables, request)


def _tidier(prepared: Prepared) -> Tidier:
    return Tidier(prepared.launch.cwd, prepared.launch.python, versions(prepared.environment))
