"""Finding out what a sandbox really stops, by trying it."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from recoil.base.paths import private_folder
from recoil.errors import ErrorCode, RecoilError
from recoil.sandbox.access import Access
from recoil.sandbox.detect import run_trial
from recoil.sandbox.policy import CommandLine, Sandbox
from recoil.sandbox.system import base_interpreter, interpreter_files


@dataclass(frozen=True)
class ProbeResult:
    """One action that was tried inside the sandbox, and whether it succeeded."""

    action: str
    # The reason why it failed, or nothing.
    failure: str
    # Whether ordinary code does this, so that success is the good outcome.
    needed: bool

    @property
    def succeeded(self) -> bool:
        return not self.failure


async def run_selftest(
    sandbox: Sandbox, access: Access, settings_folder: Path
) -> list[ProbeResult]:
    """Try each action under the policy in force. Nothing is aimed at what was already there."""
    with ExitStack() as held:
        targets = _make_targets(held, access, settings_folder)
        script = Path(__file__).with_name("probes.py").read_text()
        argv = (str(base_interpreter()), "-I", "-S", "-B", "-c", script, json.dumps(targets))
        command = CommandLine(argv, access.variables(), access.temporary)
        policy = access.policy(read=interpreter_files())
        policy = replace(policy, write=(*policy.write, Path(str(targets["inside"]))), watcher=None)
        status, output = await run_trial(sandbox, command, policy)
    if status:
        raise RecoilError(
            ErrorCode.ENV_ERROR,
            f"Python cannot run in the sandbox: {output.strip()}",
            "Check the allowed folders, or try another --sandbox mode.",
        )
    return [ProbeResult(*result) for result in json.loads(output.splitlines()[-1])]


def _make_targets(held: ExitStack, access: Access, settings_folder: Path) -> dict[str, object]:
    def scratch_folder() -> Path:
        return Path(held.enter_context(tempfile.TemporaryDirectory(prefix="recoil-"))).resolve()

    def scratch_file(folder: Path) -> str:
        return held.enter_context(tempfile.NamedTemporaryFile(prefix=".doctor-", dir=folder)).name

    outside, inside = scratch_folder(), scratch_folder()
    (outside / "file").touch()
    (inside / ".git/hooks").mkdir(parents=True)
    (inside / ".git/config").touch()
    addresses = [str(outside / "socket"), str(inside / "socket")]
    if sys.platform == "linux":
        addresses.append(f"\0{outside}")
    for address in addresses:
        held.enter_context(socket.create_server(address, family=socket.AF_UNIX))
    server = held.enter_context(socket.create_server(("127.0.0.1", 0)))
    waiting = [str(base_interpreter()), "-I", "-S", "-c", "import sys; sys.stdin.read()"]
    bystander = held.enter_context(subprocess.Popen(waiting, stdin=subprocess.PIPE))
    shared = Path("/dev/shm")
    return {
        "project": str(access.folders(write=True)[0]),
        "outside": str(outside),
        "inside": str(inside),
        "settings": scratch_file(private_folder(settings_folder)),
        "shared": scratch_file(shared if os.access(shared, os.W_OK) else outside),
        "port": server.getsockname()[1],
        "process": bystander.pid,
    }
