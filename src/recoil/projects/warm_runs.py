"""The processes of test runs. A rerun of pytest forks from a template that has its imports."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from recoil.base.bounded import BoundedDict
from recoil.base.tasks import TaskScope
from recoil.errors import RecoilError
from recoil.output.transcript import Transcript
from recoil.processes.channel import Message
from recoil.processes.launch import Completed, InterpreterSpec, RecordedImport, Script
from recoil.processes.launcher import Launcher
from recoil.processes.process import Process

_MAX_IMPORTS = 1000
_MAX_PROJECTS = 64
# Leaving an import out can show that another, which needs it, is unsafe too.
_MAX_TEMPLATE_STARTS = 6
# One cold restart is an edit of the set-up. A second in a row would be one of many.
_MAX_RESTARTS = 2
_RECORDED = TypeAdapter(tuple[RecordedImport, ...])


@dataclass
class _Learned:
    """What the runs so far have shown about one project in one environment."""

    launch: InterpreterSpec
    imports: tuple[RecordedImport, ...] = ()
    left_out: set[str] = field(default_factory=set)
    restarts: int = 0
    preparing: asyncio.Task[None] | None = None

    def add(self, recorded: tuple[RecordedImport, ...] = ()) -> None:
        by_name = {each.module: each for each in (*recorded, *self.imports)}
        order = dict.fromkeys(each.module for each in (*self.imports, *recorded))
        self.imports = tuple(by_name[n] for n in order if n not in self.left_out)[:_MAX_IMPORTS]


class TestProcesses:
    """Starts test runs, and learns which imports each project's template can preload."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._learned = BoundedDict[tuple[Path, Path], _Learned](_MAX_PROJECTS)
        self._tasks = TaskScope()

    def using(self, launcher: Launcher) -> "TestProcesses":
        """The same templates and the same knowledge, for a fork's launcher."""
        processes = TestProcesses(launcher)
        processes._learned = self._learned
        return processes

    async def run(
        self, launch: InterpreterSpec, script: Script, transcript: Transcript, *, warm: bool
    ) -> tuple[Completed, int]:
        """Run the tests. Returns how the run ended, and how many tests pytest collected."""
        key = (launch.python, launch.cwd)
        learned = self._learned[key] = self._learned.pop(key, _Learned(launch))
        if learned.launch != launch:  # An install, say, which may have mended what was unsafe.
            self._launcher.retire_template(learned.launch, learned.imports)
            learned.launch, learned.left_out, learned.preparing = launch, set(), None
        before = learned.imports
        completed, said = await self._run(
            launch, replace(script, imports=before if warm else ()), transcript
        )
        if differing := said.get("module"):
            logging.getLogger("recoil").debug("The tests start again cold, for %.200s", differing)
            completed, said = await self._run(launch, script, transcript)
        recorded: tuple[RecordedImport, ...] = ()
        with suppress(ValidationError):
            recorded = _RECORDED.validate_python(said.get("imports"))
        learned.restarts = learned.restarts + 1 if differing else 0
        if differing:
            learned.imports = ()
        if learned.restarts >= _MAX_RESTARTS:
            names = [each.module for each in before]
            learned.left_out.update(names[names.index(differing) if differing in names else 0 :])
        if warm:
            learned.add(recorded)
        if learned.imports != before or not learned.preparing:
            if learned.preparing:
                learned.preparing.cancel()
            if learned.imports != before:
                self._launcher.retire_template(launch, before)
            learned.preparing = self._tasks.start(self._prepare(launch, learned))
        collected = said.get("collected")
        return completed, collected if isinstance(collected, int) else 0

    async def _run(
        self, launch: InterpreterSpec, script: Script, transcript: Transcript
    ) -> tuple[Completed, Message]:
        said: Message = {}

        def on_message(process: Process, message: Message) -> None:
            if message["op"] == "input":
                process.drain_output()
                answer = {"op": "answer", "cell": 0}
                transcript.ask(lambda text: process.channel.send({**answer, "text": text}))
            elif message["op"] in ("tested", "differs"):
                said.update(message)

        done = await self._launcher.run_script(launch, script, transcript.write_text, on_message)
        return done, said

    async def _prepare(self, launch: InterpreterSpec, learned: _Learned) -> None:
        """Start the template while the agent reads the reply."""
        with suppress(RecoilError):
            for _ in range(_MAX_TEMPLATE_STARTS):
                unsafe = await self._launcher.warm(launch, learned.imports)
                if not isinstance(unsafe, dict):
                    return
                logging.getLogger("recoil").debug("Tests must import these anew: %s", unsafe)
                learned.left_out.update(map(str, unsafe))
                learned.add()
