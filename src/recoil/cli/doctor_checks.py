"""The features that `recoil doctor` tries, because some machines lack them.

To add one, write a function like those below, and give it a row in `CHECKS`.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from recoil.cli.doctor_report import Limit
from recoil.config import Configuration
from recoil.file_undo.watch import FileWatch
from recoil.processes.channel import ChannelClosed
from recoil.processes.launch import InterpreterSpec
from recoil.processes.launcher import Launcher
from recoil.sandbox.access import Access
from recoil.sandbox.policy import Sandbox
from recoil.sessions.memory.checkpoint_probe import try_checkpoint

# Long enough for a cold disk; an interpreter that hangs must not hang the diagnosis.
START_TIMEOUT_SECONDS = 60

_YAMA_REMEDY = "Run `sudo sysctl kernel.yama.ptrace_scope=1`. At 3, set that in /etc and reboot."
_REPORT_IT = "Run `recoil doctor --self-test`, and post its report on Recoil's bug tracker."
# By a part of the cause that the kernel process gives.
_THREAD_REMEDIES = {
    "ptrace": "Detach any debugger, and let the container or security profile allow ptrace.",
    "Linux": "Use Linux 5.13 or later on x86-64 or ARM64, with a Python that has ctypes.",
    "glibc": "Use a distribution or an image with glibc, such as Debian, in place of Alpine.",
    "shadow stacks": "Take the setting that turns them on out of GLIBC_TUNABLES.",
}


@dataclass(frozen=True)
class Setup:
    """The parts of Recoil that a check can use, made from the user's settings."""

    configuration: Configuration
    access: Access
    sandbox: Sandbox
    launcher: Launcher
    interpreter: InterpreterSpec
    watch: FileWatch


async def _checkpoints(setup: Setup) -> str | Limit:
    none = "There are no checkpoints, so no undo and no forks, and a crash loses the variables."
    try:
        async with asyncio.timeout(START_TIMEOUT_SECONDS):
            trial = await try_checkpoint(setup.launcher, setup.interpreter)
    except (TimeoutError, ChannelClosed):
        return Limit(none, "The interpreter hung or ended while it was being copied.", _REPORT_IT)
    if not trial.obstacle:
        return "Exact: they keep threads, so nothing is pickled."
    cause = f"{trial.obstacle[0].upper()}{trial.obstacle[1:]}."
    if not trial.made:
        return Limit(none, cause, "Use CPython on Linux, WSL 2 or macOS.")
    effect = (
        "Checkpoints are plain forks: threads are lost,"
        " and with polars, duckdb and the like, variables are pickled."
    )
    if "ptrace" in trial.obstacle and (scope := _ptrace_scope()) > 1:
        return Limit(effect, f"Yama's ptrace_scope is {scope}, which denies ptrace.", _YAMA_REMEDY)
    remedies = (remedy for part, remedy in _THREAD_REMEDIES.items() if part in trial.obstacle)
    return Limit(effect, cause, next(remedies, _REPORT_IT))


async def _file_undo(setup: Setup) -> str | Limit:
    if not setup.watch.history.enabled:
        return "Off, by your settings."
    if reason := setup.watch.history.compares_because:
        return f"By comparison with a copy of the project, since {reason}."
    return "Full: it sees the writes of C libraries and other programs too."


async def _forks(setup: Setup) -> str | Limit:
    from recoil.forks import support

    watch = setup.watch
    obstacle = support.obstacle(
        setup.sandbox.name, is_recorded=watch.history.enabled and not watch.history.compares_because
    )
    if obstacle is None:
        obstacle = await support.try_overlays(
            setup.launcher, setup.interpreter, setup.access, setup.configuration.paths
        )
    if obstacle:
        cause = f"{obstacle.cause[0].upper()}{obstacle.cause[1:]}."
        return Limit("A fork shares its parent's files.", cause, obstacle.remedy)
    return "Each has its own files, until it is adopted."


def _ptrace_scope() -> int:
    with suppress(OSError):
        return int(Path("/proc/sys/kernel/yama/ptrace_scope").read_text())
    return 0


# Each check returns a sentence that says what works, or else the limit that it met.
CHECKS: dict[str, Callable[[Setup], Awaitable[str | Limit]]] = {
    "Checkpoints": _checkpoints,
    "File undo": _file_undo,
    "Forks": _forks,
}
