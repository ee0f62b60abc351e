"""Chooses the sandbox mechanism, by a trial run of each."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from recoil.errors import ErrorCode, RecoilError
from recoil.sandbox.policy import CommandLine, Policy, Sandbox

# A trial takes some 20 ms; this is for a mechanism that hangs.
TRIAL_TIMEOUT_SECONDS = 20.0


class Unconfined:
    """The `off` mode, which runs commands as they are."""

    name = "off"
    description = "none: code runs with all your own rights"

    @asynccontextmanager
    async def confine(self, command: CommandLine, policy: Policy) -> AsyncIterator[CommandLine]:
        if policy.watcher:
            policy.watcher.unwatched("the sandbox is off")
        yield command


async def choose_sandbox(mode: str, writable: Sequence[Path] = ()) -> Sandbox:
    """The sandbox for `mode`, or ENV_ERROR. `auto` never falls to `off`.

    The first of the `writable` folders is the project. No program is taken from any of them, since
    code could have planted it there.
    """
    if mode == "off":
        return Unconfined()
    if sys.platform == "linux" and mode != "seatbelt":
        return await _choose_on_linux(mode, writable)
    if sys.platform == "darwin" and mode in ("auto", "seatbelt"):
        from recoil.sandbox.seatbelt import Seatbelt

        if failure := await _trial_failure(Seatbelt()):
            raise _unavailable(f"Seatbelt failed ({failure})", "Start Recoil outside any sandbox,")
        return Seatbelt()
    if mode == "auto":
        raise _unavailable(f"Recoil has none for {sys.platform}", "Run it under WSL 2 or Linux,")
    raise _unavailable(f"{mode} does not exist on {sys.platform}", "Pass --sandbox auto,")


async def _choose_on_linux(mode: str, writable: Sequence[Path]) -> Sandbox:
    from recoil.sandbox.linux import bubblewrap, landlock, seccomp
    from recoil.sandbox.linux.sandbox import LinuxSandbox

    if (machine := os.uname().machine) not in seccomp.ARCHITECTURES or sys.maxsize < 2**32:
        cause = f"Recoil has no system call filter for this Python on {machine}"
        raise _unavailable(cause, "Use a 64-bit Python on x86-64 or ARM,")
    abi = landlock.available_abi()
    causes, remedies = [], []
    if mode != "landlock":
        if (bwrap := bubblewrap.find_bubblewrap(writable)) is None:
            causes.append("bubblewrap is not installed")
            remedies.append("install bubblewrap (apt install bubblewrap)")
        elif failure := await _trial_failure(sandbox := LinuxSandbox(abi, bwrap)):
            causes.append(f"bubblewrap cannot start: {failure}")
            remedies.append("let bubblewrap create user namespaces")
        elif abi and (obstacle := await _shared_disk_obstacle(sandbox, writable)):
            return LinuxSandbox(0, bwrap, caveat=obstacle)  # Mounts confine the files without it.
        else:
            return sandbox
    if mode != "bwrap":
        sandbox = LinuxSandbox(abi, caveat="".join(causes))
        remedy = "boot Linux 5.13 or later with landlock in its lsm= list"
        if not abi:
            cap = landlock.ABI_VARIABLE
            capped = f" ({cap} is set)" if cap in os.environ else ""
            causes.append(f"this kernel offers no Landlock{capped}")
        elif failure := await _trial_failure(sandbox):
            causes.append(f"Landlock cannot start: {failure}")
        elif obstacle := await _shared_disk_obstacle(sandbox, writable):
            causes.append(obstacle)
            remedy = "move the project to a Linux disk (a Docker volume, or your home in WSL)"
        else:
            return sandbox
        remedies.append(remedy)
    if mode != "auto":
        remedies.append("try --sandbox auto")
    remedy = ", or ".join(remedies)
    raise _unavailable(", and ".join(causes), f"{remedy[0].upper()}{remedy[1:]},")


async def _shared_disk_obstacle(sandbox: Sandbox, writable: Sequence[Path]) -> str | None:
    """Say so if the project is on a shared disk, and Landlock's rule for it does not hold."""
    from recoil.sandbox.linux.shared_disks import shared_disk_of

    kind = shared_disk_of(writable[0]) if writable else None
    if kind and await _trial_failure(sandbox, writable[0]):
        return f"Landlock's rules do not hold on the project's {kind} file system"
    return None


async def _trial_failure(sandbox: Sandbox, folder: Path | None = None) -> str | None:
    """Start the sandbox with no command, have it list `folder`, and return why that fails."""
    command = CommandLine((), {}, folder or Path("/"))
    try:
        status, output = await run_trial(sandbox, command, Policy(read=(folder,) if folder else ()))
    except OSError as error:
        return str(error) or "it did not answer"
    return (output.strip().rpartition("\n")[2] or f"exit status {status}") if status else None


async def run_trial(sandbox: Sandbox, command: CommandLine, policy: Policy) -> tuple[int, str]:
    """The exit status and output of a command that runs none of the user's code."""
    async with sandbox.confine(command, policy) as confined:
        process = await asyncio.create_subprocess_exec(
            *confined.argv,
            env=confined.variables,
            cwd=confined.cwd,
            pass_fds=confined.pass_fds,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            output, _ = await asyncio.wait_for(process.communicate(), TRIAL_TIMEOUT_SECONDS)
        finally:
            if process.returncode is None:
                process.kill()
        return await process.wait(), output.decode(errors="replace")


def _unavailable(cause: str, remedy: str) -> RecoilError:
    cause = f"No sandbox is available, so no code will run: {cause}."
    remedy += " or pass --sandbox off to run code with all your own rights."
    return RecoilError(ErrorCode.ENV_ERROR, cause, remedy)
