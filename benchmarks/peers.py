"""The peers that Recoil is measured beside, in the same environment."""

import os
import subprocess
import sys

from jupyter_client.manager import KernelManager

from benchmarks.harness import BIN, StdioServer, variables

# `_Fork` runs no fork handler. A copy sleeps until its stderr, a pipe, closes.
FORKING_LOOP = """
import ctypes, os, signal, sys
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
fork, copies = ctypes.PyDLL(None)._Fork, []
for line in sys.stdin:
    exec(line, {})
    os.write(1, b".\\n")
    if not (pid := fork()):
        os.read(2, 1)
        os._exit(0)
    copies.append(pid)
    if len(copies) > 8:
        os.kill(copies.pop(0), signal.SIGKILL)
"""


class Console(StdioServer):
    def __init__(self, scratch):
        options = ["--no-config", "-c", f"python={sys.prefix}"]
        super().__init__([BIN / "mcp-console", "serve", *options], scratch)

    def python(self, code, expect=None):
        return self.call("send", expect, python=code)


class ForkingLoop(subprocess.Popen):
    """The least that a checkpoint after each cell can cost: no MCP, no server and no sandbox."""

    def __init__(self):
        waiting, self._open_end = os.pipe()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": waiting}
        super().__init__([sys.executable, "-u", "-c", FORKING_LOOP], **pipes)
        os.close(waiting)

    def python(self, code):
        os.write(self.stdin.fileno(), f"{code}\n".encode())
        while (line := self.stdout.readline()) != b".\n":
            if not line:
                raise RuntimeError("the loop has ended")

    def __exit__(self, *details):
        os.close(self._open_end)
        super().__exit__(*details)


class Jupyter:
    """ipykernel through its own client, with no MCP server in front of it."""

    def __init__(self, scratch):
        self._manager = KernelManager(transport="ipc", ip=str(scratch / f"kernel-{id(self)}"))
        self._manager.start_kernel(env=variables(scratch), stderr=subprocess.DEVNULL)
        self._client = self._manager.blocking_client()
        self._client.start_channels()
        self._client.wait_for_ready(60)
        self.pid = self._manager.provisioner.pid

    def python(self, code):
        reply = self._client.execute_interactive(code, output_hook=lambda message: None)
        if reply["content"]["status"] != "ok":
            raise RuntimeError(reply["content"])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._client.stop_channels()
        self._manager.shutdown_kernel(now=True)


def plain_python(scratch, file):
    command = [sys.executable, file]
    options = {"cwd": scratch / "project", "env": variables(scratch)}
    subprocess.run(command, capture_output=True, check=True, **options)
