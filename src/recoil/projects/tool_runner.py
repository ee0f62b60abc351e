"""What the actions of `project` share: a sandboxed command, its paths and its report."""

import os
import re
import secrets
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from recoil.base.safe_files import open_parent
from recoil.environments.services import EnvironmentServices
from recoil.errors import ErrorCode, RecoilError
from recoil.model.notices import Notice
from recoil.processes.launch import Completed, InterpreterSpec
from recoil.projects.settings_files import SettingsFiles
from recoil.sandbox.policy import Policy

# Room for the results of some 150,000 tests.
MAX_REPORT_BYTES = 32 * 1024 * 1024


@dataclass(frozen=True)
class ProjectRequest:
    """What to work on: `paths`, else the snippet `code`, else the whole project."""

    paths: Sequence[str] = ()
    args: Sequence[str] = ()
    code: str | None = None
    fix: bool | None = None
    on_output: Callable[[str], None] | None = None


@dataclass(frozen=True)
class ToolOutcome:
    """Whether an action succeeded, and the text and notices of its reply."""

    ok: bool
    text: str
    notices: tuple[Notice, ...] = ()


@dataclass(frozen=True)
class ToolProgram:
    """A linter, formatter, type checker or test runner, and how to start it."""

    label: str
    command: tuple[str, ...]
    # Options that stop its search for a settings file.
    isolating: tuple[str, ...] = ()
    # What the sandbox must let it read, beside the environment.
    read: tuple[Path, ...] = ()
    # Runs the command line under the policy, where that takes more than starting it.
    start: Callable[[Sequence[str], Policy], Awaitable[Completed]] | None = None


@dataclass(frozen=True)
class ToolRunner:
    """Runs the tools for one request. `installed` maps the environment's packages to versions."""

    services: EnvironmentServices
    launch: InterpreterSpec
    installed: Mapping[str, str]
    request: ProjectRequest

    @property
    def project(self) -> Path:
        return self.launch.cwd

    @cached_property
    def settings(self) -> SettingsFiles:
        return SettingsFiles(self.project, self.services.access)

    async def run(self, program: ToolProgram, arguments: Sequence[str]) -> Completed:
        """Run `program` in the project, with the request's snippet on stdin."""
        readable = (*self.launch.policy.read, *program.read, *self.settings.of_workspace())
        start, policy = program.start or self._start, replace(self.launch.policy, read=readable)
        completed = await start([*program.command, *arguments], policy)
        if program.isolating and self._was_denied_settings(completed):
            return await start([*program.command, *program.isolating, *arguments], policy)
        return completed

    def _was_denied_settings(self, completed: Completed) -> bool:
        """Whether the tool stopped at a settings file above the project.

        Tools look for settings above the project, where Landlock shows files that it denies.

        They stop there, before doing anything, so it is safe to run them again.
        """
        if completed.exit_code <= 0 or completed.stdout or "denied" not in completed.stderr:
            return False
        above = "|".join(re.escape(os.path.join(folder, "")) for folder in self.project.parents)
        return bool(re.search(rf"[\s'`](?:{above})[\w.]+\.(?:toml|ini|cfg)", completed.stderr))

    async def _start(self, argv: Sequence[str], policy: Policy) -> Completed:
        return await self.services.launcher.run(
            argv,
            policy=policy,
            variables=dict(self.launch.variables),
            cwd=self.project,
            stdin=(self.request.code or "").encode(errors="backslashreplace"),
            on_output=self.request.on_output,
        )

    def targets(self, *, write: bool = False) -> list[str]:
        """The request's paths as arguments that no tool takes for an option. `::name` is kept."""
        return [self._target(path, write) for path in self.request.paths]

    def _target(self, given: str, write: bool) -> str:
        name, separator, inner = given.partition("::")
        real = self.services.access.resolve(self.project / name, write=write)
        if not os.path.exists(self.services.access.locate(real)):
            raise RecoilError(
                ErrorCode.FILE_ERROR,
                f"There is no {name!r} in {self.project}.",
                "Give files or folders in `paths`, and options in `args`.",
            )
        path = str(relative(real, self.project))
        prefix = f".{os.sep}" if path.startswith(("-", "@")) else ""
        return f"{prefix}{path}{separator}{inner}"

    @contextmanager
    def report_path(self) -> Iterator[Path]:
        """Where a command may write a report, out of the project's way."""
        access, name = self.services.access, f"report-{secrets.token_hex(8)}"
        try:
            yield access.temporary.resolve() / name
        finally:
            with suppress(OSError):
                (access.temporary_for_server / name).unlink()

    def read_report(self, path: Path) -> bytes | None:
        """The report, or None unless the command has left a regular file of a sane size."""
        with (
            suppress(OSError),
            open_parent(path, root=self.services.access.root) as place,
            open(place.open(os.O_RDONLY), "rb") as file,
        ):
            size = os.fstat(file.fileno()).st_size
            return file.read(size) if size <= MAX_REPORT_BYTES else None
        return None

    def has(self, name: str) -> bool:
        """Whether the project has a file or folder of that name."""
        return os.path.exists(self.services.access.locate(self.project / name))


def relative(path: Path, project: Path) -> Path:
    return path.relative_to(project) if path.is_relative_to(project) else path


def printed(completed: Completed) -> str:
    return "\n".join(filter(None, (completed.stdout.strip("\n"), completed.stderr.strip("\n"))))
