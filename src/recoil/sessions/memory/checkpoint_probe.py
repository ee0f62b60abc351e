"""Finding out, by trying, which kind of checkpoint a session with threads would get."""

import os

from recoil.processes.channel import Message
from recoil.processes.launch import InterpreterSpec
from recoil.processes.launcher import Launcher
from recoil.processes.process import Streams

_START_THREAD = "import threading; threading.Thread(target=threading.Event().wait).start()"


async def describe_checkpoints(launcher: Launcher, launch: InterpreterSpec) -> tuple[bool, str]:
    """Whether they keep threads, and a sentence that says what that means, or why they do not."""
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
            return False, "None: this interpreter cannot fork."
        cell = {"op": "run", "cell": 1, "code": _START_THREAD, "preamble": ""}
        await process.channel.request(cell)
        reply = await process.channel.request({"op": "freeze"})
    finally:
        process.close()
    if not frozen:
        return False, f"None: {reply['obstacle']}."
    if why := frozen.get("why_not_traced"):
        lossy = "Threads are lost, and with polars, duckdb and the like, variables are pickled"
        return False, f"Plain forks. {lossy}, since {why}."
    return True, "Exact: they keep threads, so nothing is pickled."
