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

    def greet(self, version="2025-11-25"):
        client = {"name": "test", "version": "1"}
        self.send("initialize", protocolVersion=version, capabilities={}, clientInfo=client)
        assert self.receive()["result"]["protocolVersion"] == version
        self.write({"method": "notifications/initialized"})


@contextmanager
def raw_server(project, *flags, version="2025-11-25", greet=True, **options):
    options |= {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with RawServer(serve_command(project, *flags), env=server_variables(), **options) as server:
        try:
            if greet:
                server.greet(version)
            yield server
        finally:
            server.terminate()
