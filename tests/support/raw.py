"""A server on bare pipes, for tests that signal it or write to it what no client would."""

import itertools
import json
import subprocess
from contextlib import contextmanager

from support.client import serve_command, server_variables


class RawServer(subprocess.Popen):
    ids = itertools.count()

    def send(self, method, **params):
        self.write({"id": next(self.ids), "method": method, "params": params})

    def write(self, message):
        self.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.stdin.flush()

    def receive(self):
        return json.loads(self.stdout.readline())

    def call(self, tool, **arguments):
        self.send("tools/call", name=tool, arguments=arguments)
        return self.receive()["result"]["content"][0]["text"]

    def python(self, code, **arguments):
        return self.call("python", code=code, **arguments)


@contextmanager
def raw_server(project, *flags, version="2025-11-25"):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with RawServer(serve_command(project, *flags), env=server_variables(), **pipes) as server:
        try:
            client = {"name": "test", "version": "1"}
            server.send("initialize", protocolVersion=version, capabilities={}, clientInfo=client)
            assert server.receive()["result"]["protocolVersion"] == version
            server.write({"method": "notifications/initialized"})
            yield server
        finally:
            server.terminate()
