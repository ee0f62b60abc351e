"""Starting an interpreter inside the sandbox. Every process of the user's descends from one."""

import asyncio
import importlib.util
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import recoil.kernel
from recoil.base.tasks import TaskScope
from recoil.errors import ErrorCode, RecoilError
from recoil.kernel.system import PORTABLE_VARIABLE
from recoil.processes.channel import close_all
from recoil.processes.launch import InterpreterSpec
from recoil.processes.pipes import Capture, OutputPipe
from recoil.sandbox.policy import CommandLine, Sandbox
from recoil.sandbox.running import RunningSandbox

_KERNEL_FOLDER = Path(recoil.kernel.__file__).parent
_START_OUTPUT_BYTES = 4000
# The kernel loads Recoil's copy, so that the user's environment needs nothing.
_cloudpickle = importlib.util.find_spec("cloudpickle")
assert _cloudpickle and _cloudpickle.origin
CLOUDPICKLE = Path(_cloudpickle.origin).with_name("cloudpickle.py")


class Interpreter:
    """An interpreter that runs the kernel package in `role`. Takes ownership of `descriptors`."""

    def __init__(
        self, sandbox: Sandbox, launch: InterpreterSpec, role: str, descriptors: Sequence[int]
    ) -> None:
        self.launch = launch
        self.pid = 0
        self.sandbox = RunningSandbox()
        self._output = Capture(_START_OUTPUT_BYTES)
        self._pipe = OutputPipe(self._output)
        self._failure: Exception | None = None
        self._process: asyncio.subprocess.Process | None = None
        # The work that belongs to this interpreter. All of it ends when the process does.
        self.tasks = TaskScope()
        self.lifetime = self.tasks.start(self._live(sandbox, role, list(descriptors)))

    @property
    def output(self) -> str:
        """What the interpreter has printed to its own stdout and stderr."""
        self._pipe.drain()
        return self._output.text

    def kill(self) -> None:
        if self._process:
            with suppress(ProcessLookupError):
                self._process.kill()

    def failure(self) -> RecoilError:
        """The error that explains why the interpreter never answered."""
        if isinstance(self._failure, RecoilError):
            return self._failure
        detail = str(self._failure or self.output.strip() or "it gave no answer")
        return RecoilError(
            ErrorCode.ENV_ERROR,
            f"The interpreter {self.launch.python} did not start: {detail.rstrip('.')}.",
            "Recoil needs a working Python 3.9 or later; `recoil doctor` shows which it uses.",
        )

    async def _live(self, sandbox: Sandbox, role: str, descriptors: list[int]) -> int | None:
        launch = self.launch
        numbers = [_inheritable(fd) for fd in descriptors]
        flags = ("-I", "-S") if launch.bare else ()
        argv = (str(launch.python), "-u", *flags, str(_KERNEL_FOLDER / "boot.py"), role)
        variables = dict(launch.variables)
        if os.environ.get(PORTABLE_VARIABLE):
            variables[PORTABLE_VARIABLE] = "1"
        command = CommandLine((*argv, *map(str, numbers)), variables, launch.cwd, tuple(numbers))
        readable = (*launch.policy.read, _KERNEL_FOLDER, CLOUDPICKLE.parent)
        descriptors.append(self._pipe.write_fd)
        try:
            async with sandbox.confine(command, replace(launch.policy, read=readable)) as confined:
                self.sandbox = confined.running
                self._process = await asyncio.create_subprocess_exec(
                    *confined.argv,
                    env=confined.variables,
                    cwd=confined.cwd,
                    stdin=subprocess.DEVNULL,
                    stdout=self._pipe.write_fd,
                    stderr=subprocess.STDOUT,
                    **_detached(confined.pass_fds),
                )
                self.pid = self._process.pid
                close_all(descriptors)
                descriptors.clear()
                return await self._process.wait()
        except (OSError, ValueError, RecoilError) as error:
            self._failure = error
            return None
        finally:
            close_all(descriptors)
            self._pipe.close()


def _inheritable(fd: int) -> int:
    if sys.platform == "win32":
        import msvcrt

        handle = msvcrt.get_osfhandle(fd)
        os.set_handle_inheritable(handle, True)
        return handle
    return fd


def _detached(inherited: Sequence[int]) -> dict[str, Any]:
    """Options that pass on `inherited` alone, and keep the terminal's Ctrl-C away."""
    if sys.platform == "win32":
        return {
            "startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": inherited}),
            "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP,
        }
    return {"pass_fds": inherited, "start_new_session": True}
