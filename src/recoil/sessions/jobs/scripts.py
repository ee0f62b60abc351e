"""Running a program in a fresh process, as `python FILE` would."""

import os
import secrets
import shlex
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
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

# Takes a script's text, the project and a progress callback; gives its PEP 723 environment.
PrepareInline = Callable[[str, Path, Callable[[str], None]], Awaitable[ResolvedEnvironment | None]]


@dataclass(frozen=True)
class Program:
    """Exactly one of `path`, `module` and `code`."""

    path: str | Path | None = None
    module: str | None = None
    code: str | None = None
    args: Sequence[str] = ()
    stdin: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if [self.path, self.module, self.code].count(None) != 2:
            raise RecoilError(
                ErrorCode.INVALID_ARGUMENT,
                "A script needs exactly one of path, module and code.",
                "Give one of them.",
            )
        check_sizes(self.code, self.stdin)
        check_variables(self.env)

    def __str__(self) -> str:
        """Its code, or the command that it stands for."""
        target = ["-m", self.module] if self.module else [str(self.path)]
        return shlex.join(["python", *target, *self.args]) if self.code is None else self.code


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
        with self._locate(program) as script:
            prepared = await self._prepare(script, environment, stdout)
            process, raised = await self._execute(program, script, prepared, name, stdout, stderr)
        code = process.ended.result()
        if process.exceeded:
            ending = cell_notices.script_ended(how=f"was ended because {process.exceeded}")
            return Outcome(Status.CRASHED, None, [ending], ErrorCode.LIMIT_ERROR, code)
        error = read_error(raised, self._services.masker) if raised else None
        output, advice = stderr or stdout, None
        if code != 0 or looks_blocked(output):
            advice = advise(self._services, prepared, output, script.source, error, raised)
        if code == 0:
            return Outcome(notices=[*prepared.ignored, *filter(None, [advice])], value=code)
        ending = cell_notices.script_ended(how=describe_exit(code))
        status = Status.ERROR if code and code > 0 else Status.CRASHED
        notices = [*prepared.notices, *filter(None, [advice]), ending]
        return Outcome(status, None, notices, ErrorCode.EXECUTION_ERROR, code, error)

    async def _prepare(
        self, script: Script, environment: ResolvedEnvironment | str | None, progress: Transcript
    ) -> ResolvedEnvironment:
        if isinstance(environment, ResolvedEnvironment):
            return environment
        project, inline = self._services.settings.project, None
        if environment is None and has_metadata(script.source):
            inline = await self._prepare_inline(script.source, project, progress.show_progress)
        return inline or await self._services.resolver.prepare(project, environment)

    async def _execute(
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
        if program.env:
            services.masker.learn(program.env)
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

        streams = Streams(
            stdout.write,
            stderr.write if stderr else None,
            (program.stdin or "").encode(errors="replace"),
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
