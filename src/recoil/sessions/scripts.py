"""Running a program in a fresh process, as `python FILE` would."""

import os
import secrets
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from recoil.base.tool_calls import Caller
from recoil.environments.manifest.inline import has_metadata
from recoil.environments.resolver import ResolvedEnvironment
from recoil.errors import ErrorCode, RecoilError
from recoil.model.results import Status
from recoil.output.transcript import Transcript
from recoil.processes.launch import Script
from recoil.processes.process import Process, Streams, describe_exit
from recoil.sessions.advice import advise
from recoil.sessions.cell import current_correlation_id
from recoil.sessions.jobs import Outcome
from recoil.sessions.services import Services
from recoil.sessions.validation import MAX_CODE_CHARS, check_sizes, check_variables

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


class Scripts:
    """`open_file` opens a file in the allowed folders for reading."""

    def __init__(
        self,
        services: Services,
        open_file: Callable[[Path], AbstractContextManager[IO[bytes]]],
        prepare_inline: PrepareInline,
    ) -> None:
        self._services = services
        self._open_file = open_file
        self._prepare_inline = prepare_inline

    async def run(
        self, program: Program, environment: str | None, name: str, transcript: Transcript
    ) -> Outcome:
        """The work of the `script` tool."""
        project = self._services.settings.project
        with self.locate(program) as script:
            prepared = None
            if environment is None and has_metadata(script.source):
                prepared = await self._prepare_inline(
                    script.source, project, transcript.show_progress
                )
            prepared = prepared or await self._services.resolver.prepare(project, environment)
            process = await self.execute(program, script, prepared, name, transcript)
        code = process.ended.result()
        if process.exceeded:
            notices = (f"The script was ended because {process.exceeded}.",)
            return Outcome(Status.CRASHED, notices=notices, code=ErrorCode.LIMIT_ERROR)
        if code == 0:
            return Outcome()
        for notice in prepared.notices:
            transcript.notice(notice)
        await advise(self._services, prepared, transcript, script.source)
        status = Status.ERROR if code and code > 0 else Status.CRASHED
        return Outcome(status, notices=(f"The script {describe_exit(code)}.",))

    async def execute(
        self,
        program: Program,
        script: Script,
        prepared: ResolvedEnvironment,
        name: str,
        stdout: Transcript,
        stderr: Transcript | None = None,
    ) -> Process:
        """Run it to its end. Cancelling interrupts it, then kills it."""
        services, launch = self._services, prepared.launch.with_variables(program.env)
        if program.env:
            services.masker.learn(program.env)
        caller = Caller(name, stdout.calls.append, correlation_id=current_correlation_id.get())
        streams = Streams(
            stdout.write,
            stderr.write if stderr else None,
            (program.stdin or "").encode(errors="replace"),
            stdout.record,
            lambda fd: services.serve_tool_call(fd, caller),
        )
        process = await services.launcher.start_script(launch, script, streams)
        await process.wait()
        return process

    @contextmanager
    def locate(self, program: Program) -> Iterator[Script]:
        """Code gets a real file, which `multiprocessing`, `inspect` and tracebacks all need."""
        args = tuple(program.args)
        if program.path is not None:
            path = self._services.access.resolve(program.path)
            yield Script(path, None, args, str(program.path), source=self._read(path))
        elif program.code is not None:
            path = self._services.access.temporary / f"script_{secrets.token_hex(4)}.py"
            try:
                with open(path, "xb") as file:
                    file.write(program.code.encode(errors="backslashreplace"))
                yield Script(path, None, args, in_working_folder=True, source=program.code)
            finally:
                with suppress(OSError):
                    os.unlink(path)
        else:
            yield Script(None, program.module, args)

    def _read(self, path: Path) -> str:
        """Only its imports and its inline metadata matter here; the interpreter reads it again."""
        if path.is_dir():
            return ""
        with self._open_file(path) as file:
            return file.read(MAX_CODE_CHARS).decode("utf-8-sig", errors="replace")
