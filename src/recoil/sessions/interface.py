"""The library's sessions and jobs. Each method sends one command, and words the answer."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from recoil.errors import ErrorCode, RecoilError
from recoil.file_undo.steps import Position, StepOwner
from recoil.model import commands
from recoil.model.command_result import CommandResult
from recoil.model.commands import DEFAULT_TIMEOUT_SECONDS, Answer, Command
from recoil.model.results import Entry, Progress, Result, SessionInfo, Variables
from recoil.model.validation import check_name, check_variables
from recoil.model.values import Opaque
from recoil.render.replies import to_result
from recoil.sessions.auditing import audited
from recoil.sessions.services import Services
from recoil.sessions.user_actions import describe_user_action


@dataclass(frozen=True)
class SessionSpec:
    """What a session is made from."""

    name: str
    project: Path
    environment: str | None
    env: Mapping[str, str]
    # Gets the error stream, which is otherwise part of the output.
    on_stderr: Callable[[bytes], None] | None
    step_owner: StepOwner


@dataclass(frozen=True)
class RunningJob:
    """A job of a session that has not finished yet."""

    began_at: Position
    # Interrupts the job, and waits for its end.
    stop: Callable[[], Awaitable[object]]


class Pollable(ABC):
    """A session, or a script or other job."""

    def __init__(self, services: Services, name: str) -> None:
        self.name = name
        self.closed = False
        self.services = services

    @property
    @abstractmethod
    def busy(self) -> bool: ...

    @property
    @abstractmethod
    def last_used(self) -> float:
        """By `time.monotonic`: now, if it is at work. A prompt that nobody answers is no work."""

    @abstractmethod
    async def _carry_out(
        self, command: Command[Answer], on_progress: Progress | None
    ) -> Answer: ...

    async def send(self, command: Command[Answer], on_progress: Progress | None = None) -> Answer:
        """Carry out a command and audit it. Every caller's commands pass through here.

        The agent's next reply tells of a command that the user has sent.
        """
        if self.closed and not isinstance(command, commands.Describe):
            raise self._closed_error()
        answer = await audited(
            self.services, self.name, command, lambda: self._carry_out(command, on_progress)
        )
        if command.actor == "user" and (said := describe_user_action(self.name, command, answer)):
            self.services.announce(said, self.name)
        return answer

    async def info(self) -> SessionInfo:
        return await self.send(commands.Describe())

    async def poll(
        self,
        cell: int | None = None,
        *,
        wait: float | None = None,
        timeout: float | None = None,
        stdin: str | None = None,
        on_progress: Progress | None = None,
    ) -> Result:
        """Wait again for `cell`, or else the current one, and return what is new."""
        return await self.request(commands.Poll(cell, wait, timeout, stdin), on_progress)

    async def interrupt(self, cell: int | None = None) -> Result:
        """Stop `cell`, or else the running cell and the queue."""
        return await self.request(commands.Interrupt(cell))

    async def output(self, cell: int | None = None, offset: int = 0) -> Result:
        """A page of the full output of `cell`, or else of the current one."""
        return await self.request(commands.ReadOutput(cell, offset))

    async def close(self) -> None:
        """End all its processes. Closing twice does no harm."""
        if not self.closed:
            self.closed = True
            await self._carry_out(commands.Close(), None)

    async def request(
        self, command: Command[CommandResult], progress: Progress | None = None
    ) -> Result:
        """`send`, with the answer in words."""
        report = await self.send(command, progress)
        return to_result(report, self.services.settings.max_output_chars)

    def _closed_error(self) -> RecoilError:
        return RecoilError(
            ErrorCode.SESSION_ERROR, f"Session {self.name!r} is closed.", "Create another."
        )


class Session(Pollable):
    """Get one from `Runtime.create_session`. Every refusal is a `RecoilError`."""

    def __init__(self, services: Services, registry: "SessionDirectory", spec: SessionSpec) -> None:
        check_name(spec.name, "session")
        check_variables(spec.env)
        super().__init__(services, spec.name)
        # Those of this program that cells can call by name.
        self.functions: dict[str, Callable[..., Any]] = {}
        self.step_owner = spec.step_owner
        self.running_jobs: dict[str, RunningJob] = {}
        # Whether its files are a fork's on a cluster's node, which this process cannot reach.
        self.has_remote_files = False
        self._registry = registry
        self._allowed_tools: Callable[[str, str], bool] | None = None
        registry.add(self)

    @property
    @abstractmethod
    def environment_prefix(self) -> Path | None: ...

    @property
    def allowed_tools(self) -> Callable[[str, str], bool] | None:
        """Decides which upstream tools the cells to come may call, in place of the settings."""
        return self._allowed_tools

    @allowed_tools.setter
    def allowed_tools(self, allowed: Callable[[str, str], bool] | None) -> None:
        self._allowed_tools = allowed
        self._on_allowed_tools()

    @abstractmethod
    def _on_allowed_tools(self) -> None: ...

    async def start(self) -> None:
        """Start the interpreter now, rather than with the first cell."""
        await self.send(commands.Start())

    async def run(
        self,
        code: str,
        *,
        wait: float | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        stdin: str | None = None,
        replace: int | None = None,
        on_progress: Progress | None = None,
    ) -> Result:
        """Run a cell. Returns when it ends or prompts, or after `wait`. Cancelling stops it.

        With `replace`, the code takes that cell's place, and the later cells run again.
        """
        command = commands.Run(code, wait, timeout, stdin, wants_value=True)
        if replace is not None:
            command = commands.Replace(code, wait, timeout, stdin, wants_value=True, cell=replace)
        return await self.request(command, on_progress)

    async def set(self, /, **values: Any) -> None:
        """Copy plain data, bytes, arrays or frames into variables. Can be undone."""
        await self.send(commands.SetValues(values))

    async def get(self, name: str) -> Any:
        """A copy of a variable's value. Nothing is unpickled."""
        value = await asyncio.to_thread((await self.send(commands.GetValue(name))).unpack)
        if isinstance(value, Opaque):
            cause = f"Cannot get {name}: {value.reason}."
            raise RecoilError(ErrorCode.INVALID_ARGUMENT, cause, "Make it plain data in a cell.")
        return value

    async def news(self) -> Result:
        """What Recoil would otherwise say with the next cell."""
        return await self.request(commands.TakeNotices())

    async def history(self) -> list[Entry]:
        """The cells that led to the present state, oldest first."""
        return await self.send(commands.ReadHistory(with_output=True))

    async def variables(self, name: str | None = None) -> Variables:
        """Each variable in brief, or the one called `name` in detail."""
        return await self.send(commands.ListVariables(name))

    async def set_env(self, variables: Mapping[str, str]) -> Result:
        """Set environment variables, now and after a restart."""
        return await self.request(commands.SetEnv(dict(variables)))

    async def restart(self, replay: Sequence[int] = (), *, wait: float | None = None) -> Result:
        """Start empty in the interpreter that is found now, then run `replay`'s cells again."""
        return await self.request(commands.Restart(tuple(replay), wait))

    async def reload(self, *, wait: float | None = None) -> Result:
        """Bring edited project modules up to date in place. It is a cell, so it can be undone."""
        return await self.request(commands.Reload(wait))

    async def undo(self, steps: int = 1, *, cell: int | None = None, files: bool = False) -> Result:
        """Go back to before the last `steps` cells, or to before `cell` began.

        With `files`, what the session's cells, jobs and edits have done to files goes back too.
        """
        return await self.request(commands.Undo(steps, cell, files))

    async def redo(self) -> Result:
        """Return to what the last `undo`, `restore`, replace or `adopt` left."""
        return await self.request(commands.Redo())

    async def checkpoint(self, name: str) -> Result:
        """Keep the present state under `name`."""
        return await self.request(commands.NameCheckpoint(name))

    async def restore(self, name: str, *, files: bool = False) -> Result:
        """Return to the checkpoint called `name`. With `files`, files go back too."""
        return await self.request(commands.Restore(name, files))

    async def changes(
        self,
        cell: int | None = None,
        *,
        since: int | None = None,
        name: str | None = None,
        path: str | None = None,
        offset: int = 0,
    ) -> Result:
        """List what `cell`, or else the latest step, did to files. With `path`, show a diff.

        `since` gives the net change since that cell began, and `name` since that checkpoint.
        """
        return await self.request(commands.ListChanges(cell, path, offset, since=since, name=name))

    async def revert(
        self,
        cell: int | None = None,
        *,
        since: int | None = None,
        name: str | None = None,
        path: str | None = None,
    ) -> Result:
        """Put back the files that `changes` lists, or just `path`. Memory stays."""
        return await self.request(commands.Revert(cell, path, since=since, name=name))

    async def adopt(self, name: str, *, path: str | None = None) -> Result:
        """Take the memory and files of the fork `name`, and close it. It can be undone.

        With `path`, or from a fork that has ended, take only files.
        """
        return await self.request(commands.Adopt(name, path))

    async def fork(self, name: str | None = None, *, files: bool | None = None) -> "Session":
        """A new session with a copy of the present state, and its own files where it can have them.

        `files=True` refuses where it cannot, and `files=False` shares this session's files.
        What did not survive the copy is in its first result, or in its `news`.
        """
        return self._registry.session(await self.send(commands.Fork(name, files)))

    async def save(self, name: str) -> Result:
        """Write the variables to disk under `name`."""
        return await self.request(commands.Save(name))

    async def resume(self, name: str) -> Result:
        """Load the variables saved under `name`, over those of the same names. Can be undone."""
        return await self.request(commands.Resume(name))

    async def export(self, path: str | Path) -> Result:
        """Write the history as a notebook (`.ipynb`), a script (`.py`) or a report (`.html`)."""
        return await self.request(commands.Export(str(path)))


class SessionDirectory(Protocol):
    """The names of one runtime's sessions."""

    def add(self, session: Session) -> None: ...

    def session(self, name: str) -> Session: ...

    def sessions(self) -> list[Session]: ...

    def unique_name(self) -> str: ...


class Placement(Protocol):
    """Where one runtime's sessions run."""

    def add_session(self, spec: SessionSpec) -> Session: ...

    async def close(self) -> None: ...
