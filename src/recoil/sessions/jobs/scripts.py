"""Running a program in a fresh process: Python, as `python FILE` would, or a shell command."""

import os
import secrets
import shlex
import shutil
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from recoil.audit.calls import current_correlation_id
from recoil.base.tool_calls import Caller
from recoil.environments.manifest.inline import has_metadata
from recoil.environments.resolver import ResolvedEnvironment
from recoil.errors import ErrorCode, RecoilError
from recoil.model.notices import cells as cell_notices
from recoil.model.results import Status
from recoil.model.validation import MAX_CODE_CHARS, check_sizes, check_variables
from recoil.output.transcript import Transcript
from recoil.processes.channel import Message
from recoil.processes.launch import Script
from recoil.processes.process import Process, Streams, describe_exit
from recoil.sessions.cells.advice import advise, looks_blocked, read_error
from recoil.sessions.jobs.job import Outcome
from recoil.sessions.services import Services

# Linux refuses to start a program with an argument of more than 128 KiB.
MAX_COMMAND_BYTES = 100_000

# Takes a script's text, the project and a progress callback; gives its PEP 723 environment.
PrepareInline = Callable[[str, Path, Callable[[str], None]], Awaitable[ResolvedEnvironment | None]]


@dataclass(frozen=True)
class Program:
    """What a script job runs: exactly one of `path`, `module`, `code` and the shell's `command`."""

    path: str | Path | None = None
    module: str | None = None
    code: str | None = None
    args: Sequence[str] = ()
    stdin: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    command: str | None = None

    def __post_init__(self) -> None:
        if [self.path, self.module, self.code, self.command].count(None) != 3:
            raise RecoilError(
                ErrorCode.INVALID_ARGUMENT,
                "A script needs exactly one of path, module, code and command.",
                "Give one of them.",
            )
        check_sizes(self.code, self.stdin)
        check_variables(self.env)
        if self.command is not None:
            _check_command(self.command, self.args)

    def __str__(self) -> str:
        """Its code, or the command that it stands for."""
        if self.command is not None:
            return self.command
        target = ["-m", self.module] if self.module else [str(self.path)]
        return shlex.join(["python", *target, *self.args]) if self.code is None else self.code


def _check_command(command: str, args: Sequence[str]) -> None:
    if args:
        cause = "A command takes no `args`, so nothing was run."
        raise RecoilError(ErrorCode.INVALID_ARGUMENT, cause, "Write them into the command.")
    if "\0" in command:
        cause = "The command holds a NUL character, which no shell accepts."
        raise RecoilError(ErrorCode.INVALID_ARGUMENT, cause, "Remove it.")
    if (size := len(command.encode(errors="replace"))) > MAX_COMMAND_BYTES:
        raise RecoilError(
            ErrorCode.LIMIT_ERROR,
            f"The command has {size:,} bytes; the limit is {MAX_COMMAND_BYTES:,}.",
            "Give the data as `stdin`, or put it in a file.",
        )


def _in_shell(command: str, variables: Mapping[str, str]) -> list[str]:
    """Models write for Bash, so it is preferred to the system's `sh`."""
    if os.name == "nt":
        return [os.environ.get("COMSPEC", "cmd.exe"), "/c", command]
    return [shutil.which("bash", path=variables.get("PATH")) or "/bin/sh", "-c", "--", command]


class Scripts:
    """Runs programs as jobs."""

    def __init__(self, services: Services, prepare_inline: PrepareInline) -> None:
        self._services = services
        self._prepare_inline = prepare_inline

    def using(self, services: Services) -> "Scripts":
        """Scripts that run on the files of the session whose `services` these are."""
        return Scripts(services, self._prepare_inline)

    async def run(
        self,
        program: Program,
        environment: ResolvedEnvironment | str | None,
        name: str,
        stdout: Transcript,
        stderr: Transcript | None = None,
    ) -> Outcome:
        """A job's work. Its value is the exit code, and a failure's last notice is how it ended."""
        if program.env:
            self._services.masker.learn(program.env)
        if program.command is None:
            with self._locate(program) as script:
                source = script.source
                prepared = await self._prepare(source, environment, stdout)
                process, raised = await self._run_python(
                    program, script, prepared, name, stdout, stderr
                )
        else:
            source, raised = program.command, None
            prepared = self._as_in_a_shell(await self._prepare("", environment, stdout))
            process = await self._run_command(program, prepared, stdout, stderr)
        code = process.ended.result()
        if process.exceeded:
            ending = cell_notices.script_ended(how=f"was ended because {process.exceeded}")
            return Outcome(Status.CRASHED, None, [ending], ErrorCode.LIMIT_ERROR, code)
        error = read_error(raised, self._services.masker) if raised else None
        output, advice = stderr or stdout, None
        if code != 0 or looks_blocked(output):
            advice = advise(self._services, prepared, output, source, error, raised)
        if code == 0:
            return Outcome(notices=[*prepared.ignored, *filter(None, [advice])], value=code)
        ending = cell_notices.script_ended(how=describe_exit(code))
        status = Status.ERROR if code and code > 0 else Status.CRASHED
        notices = [*prepared.notices, *filter(None, [advice]), ending]
        return Outcome(status, None, notices, ErrorCode.EXECUTION_ERROR, code, error)

    async def _prepare(
        self, source: str, environment: ResolvedEnvironment | str | None, progress: Transcript
    ) -> ResolvedEnvironment:
        if isinstance(environment, ResolvedEnvironment):
            return environment
        project, inline = self._services.settings.project, None
        if environment is None and has_metadata(source):
            inline = await self._prepare_inline(source, project, progress.show_progress)
        return inline or await self._services.resolver.prepare(project, environment)

    def _as_in_a_shell(self, prepared: ResolvedEnvironment) -> ResolvedEnvironment:
        """A shell does not load `.env`, and a command such as `pytest` may rely on that."""
        if self._services.settings.dotenv == "on":
            return prepared
        about_dotenv = prepared.dotenv.at_launch.notices
        return replace(
            prepared,
            launch=prepared.launch_without_dotenv,
            notices=tuple(said for said in prepared.notices if said not in about_dotenv),
            ignored=tuple(said for said in prepared.ignored if said not in about_dotenv),
        )

    async def _run_command(
        self,
        program: Program,
        prepared: ResolvedEnvironment,
        stdout: Transcript,
        stderr: Transcript | None,
    ) -> Process:
        """Run the shell to its end. Cancelling interrupts, then kills."""
        launch = prepared.launch
        argv = _in_shell(str(program), dict(launch.variables))
        # The output is a pipe, so Python would hold back what a poll or a timeout should show.
        variables = {"PYTHONUNBUFFERED": "1", **dict(launch.variables), **program.env}
        process = await self._services.launcher.start_command(
            launch, argv, variables, launch.cwd, _streams(program, stdout, stderr)
        )
        await process.wait()
        return process

    async def _run_python(
        self,
        program: Program,
        script: Script,
        prepared: ResolvedEnvironment,
        name: str,
        stdout: Transcript,
        stderr: Transcript | None,
    ) -> tuple[Process, object]:
        """The ended process, and its report of an exception. Cancelling interrupts, then kills."""
        services, launch = self._services, prepared.launch.with_variables(program.env)
        caller = Caller(name, stdout.calls.append, correlation_id=current_correlation_id.get())
        raised = None

        def on_message(process: Process, message: Message) -> None:
            nonlocal raised
            process.drain_output()  # So that a display or a traceback keeps its place in the text.
            if message["op"] == "raised":
                raised, output = message.get("error"), stderr or stdout
                process.channel.send({"op": "answer", "question": message.get("question")})
                if message.get("printed"):
                    output.flush()
                    output.result_start = output.log.length
            else:
                stdout.record(message)

        streams = replace(
            _streams(program, stdout, stderr),
            on_tool_call=lambda fd: services.serve_tool_call(fd, caller),
        )
        process = await services.launcher.start_script(launch, script, streams, on_message)
        await process.wait()
        return process, raised

    @contextmanager
    def _locate(self, program: Program) -> Iterator[Script]:
        """Code gets a real file, which `multiprocessing`, `inspect` and tracebacks all need."""
        args = tuple(program.args)
        if program.path is not None:
            path = self._services.access.resolve(program.path)
            yield Script(path, None, args, str(program.path), source=self._read(path))
        elif program.code is not None:
            access, name = self._services.access, f"script_{secrets.token_hex(4)}.py"
            path, on_server = access.temporary / name, access.temporary_for_server / name
            try:
                with open(on_server, "xb") as file:
                    file.write(program.code.encode(errors="backslashreplace"))
                yield Script(path, None, args, in_working_folder=True, source=program.code)
            finally:
                with suppress(OSError):
                    os.unlink(on_server)
        else:
            yield Script(None, program.module, args)

    def _read(self, path: Path) -> str:
        """Only its imports and its inline metadata matter here; the interpreter reads it again."""
        if self._services.access.locate(path).is_dir():
            return ""
        with self._services.workspace.files.open(path) as file:
            return file.read(MAX_CODE_CHARS).decode("utf-8-sig", errors="replace")


def _streams(program: Program, stdout: Transcript, stderr: Transcript | None) -> Streams:
    stdin = (program.stdin or "").encode(errors="replace")
    return Streams(stdout.write, stderr.write if stderr else None, stdin)
