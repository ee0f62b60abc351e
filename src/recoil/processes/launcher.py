"""The one way to start a process that can run the user's code. It always takes a sandbox policy."""

import asyncio
import copy
import os
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from weakref import WeakSet

from recoil.errors import ErrorCode, RecoilError
from recoil.processes.channel import Channel, ChannelClosed, Message
from recoil.processes.interpreter import CLOUDPICKLE, Interpreter
from recoil.processes.launch import Completed, ForkRoot, Imports, InterpreterSpec, Script
from recoil.processes.leading_imports import leading_imports
from recoil.processes.pipes import Capture
from recoil.processes.process import Process, Streams
from recoil.processes.templates import Template, Templates
from recoil.processes.unforked import NoForkKeeper
from recoil.sandbox.policy import Policy, Sandbox
from recoil.sandbox.running import RunningSandbox
from recoil.sandbox.system import base_interpreter

MAX_CAPTURED_BYTES = 32 << 20
_KILLED = -9
# Keepers kill with SIGKILL and wait for the dead; this allows for a large tree.
_CLOSE_SECONDS = 5
# A template can die, or turn out stale, between being chosen and being used.
_ATTEMPTS = 3


class Launcher:
    """Starts kernels, scripts and commands in the sandbox, which can read `temporary`."""

    def __init__(self, sandbox: Sandbox, temporary: Path) -> None:
        self.sandbox = sandbox
        self.processes: WeakSet[Process] = WeakSet()
        self._temporary = temporary
        self._templates = Templates(self._start_interpreter)
        self._interpreters: set[Interpreter] = set()
        self._closed = False
        # None where processes work on the real files.
        self.root: ForkRoot | None = None

    def for_fork(self, root: ForkRoot) -> "Launcher":
        """A launcher with the same templates, whose processes work on a fork's files."""
        launcher = copy.copy(self)
        launcher.root = root
        return launcher

    async def run(
        self,
        argv: Sequence[str | os.PathLike[str]],
        *,
        policy: Policy,
        variables: Mapping[str, str],
        cwd: Path,
        stdin: bytes = b"",
        timeout: float | None = None,
        on_output: Callable[[str], None] | None = None,
    ) -> Completed:
        """Run a command to its end. Cancelling or timing out interrupts it, then kills it."""
        stdout, stderr = (Capture(MAX_CAPTURED_BYTES, on_output) for _ in range(2))
        streams = Streams(stdout, stderr, stdin)
        process = await self.start_command(_bare_launch(policy), argv, variables, cwd, streams)
        return await _complete(process, Path(argv[0]).name, stdout, stderr, timeout)

    async def start_command(
        self,
        launch: InterpreterSpec,
        argv: Sequence[str | os.PathLike[str]],
        variables: Mapping[str, str],
        cwd: Path,
        streams: Streams,
    ) -> Process:
        """Start any program in the sandbox of `launch`, with `variables` as its environment."""
        start = {
            "role": "command",
            "argv": [os.fspath(argument) for argument in argv],
            "variables": dict(variables),
            "cwd": str(cwd),
        }
        return await self._start(launch, (), start, streams)

    async def run_script(
        self,
        launch: InterpreterSpec,
        script: Script,
        on_output: Callable[[str], None],
        on_message: Callable[[Process, Message], None],
    ) -> Completed:
        """Run a Python program to its end, as `run` does, and pass its messages to `on_message`."""
        stdout, stderr = (Capture(MAX_CAPTURED_BYTES, on_output) for _ in range(2))
        process = await self.start_script(launch, script, Streams(stdout, stderr), on_message)
        return await _complete(process, launch.python.name, stdout, stderr, None)

    async def start_script(
        self,
        launch: InterpreterSpec,
        script: Script,
        streams: Streams,
        on_message: Callable[[Process, Message], None],
    ) -> Process:
        """Start a Python program, from a template with its leading imports if there is one.

        `on_message` gets the process too, since a message can arrive before this returns.
        """
        connected: list[Process] = []

        def on_connect(process: Process) -> None:
            connected.append(process)
            if streams.on_connect:
                streams.on_connect(process)

        path, own_folder = script.path, launch.cwd
        if path and not script.in_working_folder:
            own_folder = path if path.is_dir() else path.parent
        folders = (own_folder, *launch.import_paths)
        start = {
            "role": "script",
            "cwd": str(launch.cwd),
            "path": [str(folder) for folder in folders],
            "file": path and str(path),
            "argv0": script.called or str(path),
            "module": script.module,
            "args": script.args,
            "tests": script.tests,
            "prompts": script.prompts,
        }
        imports = script.imports or leading_imports(script.source, folders)
        own = replace(
            streams, on_connect=on_connect, on_message=lambda sent: on_message(connected[-1], sent)
        )
        return await self._start(launch, imports, start, own)

    async def start_kernel(
        self, launch: InterpreterSpec, streams: Streams, imports: tuple[str, ...] = ()
    ) -> Process:
        start = {
            "role": "kernel",
            "cwd": str(launch.cwd),
            "path": [str(folder) for folder in (launch.cwd, *launch.import_paths)],
            "cloudpickle": str(CLOUDPICKLE),
        }
        return await self._start(launch, imports, start, streams)

    async def shares(self, launch: InterpreterSpec, imports: tuple[str, ...]) -> bool:
        """Whether a template has these imports. One is made on the second request for them."""
        key = (launch, imports)
        return self._templates.note_request(key) and bool(await self._templates.get(key))

    async def warm(self, launch: InterpreterSpec, imports: Imports = ()) -> object:
        """Have a process ready for `launch`. Returns why `imports` cannot be shared, if so."""
        if template := await self._templates.get((launch, imports)):
            template.prepare_spare()
        return self._templates.unusable.get((launch, imports))

    async def widen(self, sandbox: RunningSandbox, launch: InterpreterSpec) -> bool:
        """Give a running sandbox the paths and hosts of `launch`. False if that cannot be done."""
        model = await self.sandbox_for(launch) if sandbox.widen_like else None
        if not (model and sandbox.widen_like):
            return False
        if model is not sandbox:
            self._templates.discard_in(sandbox)
        return await sandbox.widen_like(model)

    async def sandbox_for(self, launch: InterpreterSpec) -> RunningSandbox | None:
        """The sandbox that the processes of `launch` start in. None where there is no fork."""
        template = await self._templates.get((launch, ()))
        return template.interpreter.sandbox if template else None

    def drop_templates(self) -> None:
        """End the templates to free their memory. They are made again when next needed."""
        self._templates.close()

    def retire_template(self, launch: InterpreterSpec, imports: Imports) -> None:
        if imports:
            self._templates.retire((launch, imports))

    async def close(self) -> None:
        self._closed = True
        self._templates.close()
        for process in list(self.processes):
            process.close()
        if lifetimes := [interpreter.lifetime for interpreter in self._interpreters]:
            await asyncio.wait(lifetimes, timeout=_CLOSE_SECONDS)
        for interpreter in list(self._interpreters):
            interpreter.kill()

    async def _start(
        self, launch: InterpreterSpec, imports: Imports, start: Message, streams: Streams
    ) -> Process:
        for _ in range(_ATTEMPTS):
            template = await self._templates.get((launch, imports))
            if template is None and imports:
                return await self._start(launch, (), start, streams)
            if template is None:
                return await self._start_unforked(launch, start, streams)
            process = template.take_runner()
            if launch.bare and not self._templates.note_request(template.key):
                self._templates.discard(template)  # Installers have a new policy each time.
            root = await self._root_for(process, launch.policy)
            descriptors = self._descriptors(process, streams) | root
            reply = await self._begin(process, start, descriptors, template)
            if "pid" in reply:
                return process
            if reply.get("shadowed"):
                imports = ()
            else:
                self._templates.discard(template)
        raise RecoilError(
            ErrorCode.LIMIT_ERROR,
            "The system would not start another process.",
            "Close sessions that are no longer needed, then try again.",
        )

    async def _root_for(self, process: Process, policy: Policy) -> dict[str, int]:
        """The descriptor of the fork's root for `process`, if it is to work on a fork's files.

        Installers have no private folders, and work on the real files for every session.
        """
        if not (self.root and policy.private):
            return {}
        try:
            return {"root": await self.root.open(process.keeper.sandbox)}
        except BaseException:
            process.close()
            raise

    async def _start_unforked(
        self, launch: InterpreterSpec, start: Message, streams: Streams
    ) -> Process:
        (from_runner, runners_output), (runners_input, to_runner) = os.pipe(), os.pipe()
        keeper = NoForkKeeper()
        process = Process(keeper, Channel(from_runner, to_runner))
        descriptors = self._descriptors(process, streams)
        inherited = [runners_input, runners_output, *descriptors.values()]
        keeper.interpreter = self._start_interpreter(launch, "runner", inherited)
        if "pid" not in await self._begin(process, start, descriptors, None):
            raise keeper.interpreter.failure()
        return process

    async def _begin(
        self,
        process: Process,
        start: Message,
        descriptors: dict[str, int],
        template: Template | None,
    ) -> Message:
        """Tell a waiting process what to run, and close it unless the reply has its pid."""
        reply: Message = {}
        process.active_since = time.monotonic()
        try:
            attached = list(descriptors.values()) if template else []
            reports_files = bool(process.on_file_change) and "tool_calls" in descriptors
            if process.before_unreported_start and (
                start["role"] == "command" or not reports_files
            ):
                await process.before_unreported_start()
            start = {**start, "report_files": reports_files}
            process.channel.send({**start, "streams": list(descriptors)}, attached)
            if template and not template.retired:
                template.prepare_spare()
            reply = await process.channel.next_reply()
        except ChannelClosed:
            pass
        finally:
            if "pid" not in reply:
                process.close()
        if "failure" in reply:
            raise RecoilError(
                ErrorCode.FILE_ERROR, str(reply["failure"]), "Create the folder, or name another."
            )
        if "pid" in reply:
            process.version = str(reply.get("version"))
            process.identify(int(reply["pid"]))
            self.processes.add(process)
        return reply

    def _descriptors(self, process: Process, streams: Streams) -> dict[str, int]:
        descriptors = process.connect(streams)
        if streams.stdin:
            with tempfile.TemporaryFile(dir=self._temporary) as file:
                file.write(streams.stdin)
                file.seek(0)
                descriptors["stdin"] = os.dup(file.fileno())
        return descriptors

    def _start_interpreter(
        self, launch: InterpreterSpec, role: str, fds: Sequence[int]
    ) -> Interpreter:
        if self._closed:
            raise RecoilError(
                ErrorCode.SESSION_ERROR, "Recoil is shutting down.", "Start it again."
            )
        interpreter = Interpreter(self.sandbox, launch, role, fds)
        self._interpreters.add(interpreter)
        interpreter.lifetime.add_done_callback(lambda _: self._interpreters.discard(interpreter))
        return interpreter


async def _complete(
    process: Process, name: str, stdout: Capture, stderr: Capture, timeout: float | None
) -> Completed:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout or None) as limit:
            await process.wait()
    if process.exceeded:
        raise RecoilError(
            ErrorCode.LIMIT_ERROR,
            f"{name} was ended: {process.exceeded}.",
            "Do less at once, or ask the user to raise the limit.",
        )
    code = process.ended.result()
    return Completed(_KILLED if code is None else code, stdout.text, stderr.text, limit.expired())


def _bare_launch(policy: Policy) -> InterpreterSpec:
    """The server's own Python, without its packages, as the parent of other programs."""
    python = base_interpreter()
    needed = tuple((n, os.environ[n]) for n in ("LD_LIBRARY_PATH", "SYSTEMROOT") if n in os.environ)
    policy = replace(policy, read=(*policy.read, Path(sys.base_prefix).resolve()))
    return InterpreterSpec(python, Path(python.anchor), needed, policy, bare=True)
