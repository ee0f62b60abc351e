"""Finding out, by trying, which kind of checkpoint a session with threads would get."""

import os
from typing import NamedTuple

from recoil.processes.channel import Message
from recoil.processes.launch import InterpreterSpec
from recoil.processes.launcher import Launcher
from recoil.processes.process import Streams

_START_THREAD = "import threading; threading.Thread(target=threading.Event().wait).start()"


class CheckpointTrial(NamedTuple):
    """Whether a checkpoint was made, and the obstacle to one that keeps threads, if any."""

    made: bool
    obstacle: str


async def try_checkpoint(launcher: Launcher, launch: InterpreterSpec) -> CheckpointTrial:
    """Start a kernel with a second thread, and have it take a checkpoint."""
    frozen: Message = {}

    def on_message(message: Message) -> None:
        if message["op"] == "trace":
            process.keeper.trace(process.pid, message["fds"].pop())
        elif message["op"] == "frozen":
            frozen.update(message)

    streams = Streams(lambda data: None, on_message=on_message, on_tool_call=os.close)
    process = await launcher.start_kernel(launch, streams)
    try:
        if not process.keeper.can_fork:
            return CheckpointTrial(False, "this interpreter cannot fork")
        cell = {"op": "run", "cell": 1, "code": _START_THREAD, "preamble": "", "checkpoint": False}
        await process.channel.request(cell)
        reply = await process.channel.request({"op": "freeze", "reuse": False})
    finally:
        process.close()
    if not frozen:
        return CheckpointTrial(False, reply["obstacle"])
    return CheckpointTrial(True, frozen.get("why_not_traced") or "")
