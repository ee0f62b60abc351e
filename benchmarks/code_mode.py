"""Calling other MCP servers from cells, against calling them directly."""

import json
import re
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import BIN, Recoil, Row, StdioServer, interleave, variables

LAB = Path(__file__).parents[1] / "tests/upstream/servers/lab.py"
COMMITS = 30
UPSTREAM_TOOLS = 1000
CALLS_PER_CELL = 20

MOST_ADDED = f"""import re
log = mcp_tools.git.git_log(".", {COMMITS})
commits = re.findall("[0-9a-f]{{40}}", log)
max(commits, key=lambda commit: mcp_tools.git.git_show(".", commit).count("\\n+"))
"""
TIMED = f"""times = []
for _ in range({CALLS_PER_CELL}):
    began = time.perf_counter()
    mcp_tools.time.get_current_time(timezone="UTC")
    times.append(time.perf_counter() - began)
statistics.median(times)
"""


def run(scratch):
    yield context(scratch)
    yield tool_list(scratch)
    yield overhead(scratch)


def with_upstream(scratch, name, *command):
    entry = {"command": str(command[0]), "args": [str(word) for word in command[1:]]}
    (scratch / "servers.json").write_text(json.dumps({"mcpServers": {name: entry}}))
    return Recoil(scratch, "--mcp-config", scratch / "servers.json", "--allow-tool", "*")


def size(value):
    return len(json.dumps(value, separators=(",", ":")).encode())


class Meter:
    """Counts what a model would see of a server: its tool list, each call and each answer."""

    def __init__(self, server):
        self._server = server
        self.bytes = size(server.request("tools/list"))

    def call(self, tool, **arguments):
        text = self._server.call(tool, **arguments)
        self.bytes += size([tool, arguments]) + len(text.encode())
        return text


def make_history(scratch):
    """Each commit adds a module of 10 to 100 lines."""
    (project := scratch / "project").mkdir(exist_ok=True)

    def git(*words):
        author = ["-c", "user.name=Bench", "-c", "user.email=bench@example.invalid"]
        subprocess.run(["git", *author, *words], cwd=project, env=variables(scratch), check=True)

    git("init", "-q")
    for number in range(COMMITS):
        lines = (
            f"limit_{line} = compute({number}, {line})\n" for line in range(10 + number * 37 % 91)
        )
        (project / f"module_{number}.py").write_text("".join(lines))
        git("add", ".")
        git("commit", "-qm", f"Add module {number}")


def context(scratch):
    make_history(scratch)
    with StdioServer([BIN / "mcp-server-git"], scratch) as server:
        direct = Meter(server)
        log = direct.call("git_log", repo_path=".", max_count=COMMITS)
        shown = {
            commit: direct.call("git_show", repo_path=".", revision=commit)
            for commit in re.findall("[0-9a-f]{40}", log)
        }
    expected = max(shown, key=lambda commit: shown[commit].count("\n+"))
    with with_upstream(scratch, "git", BIN / "mcp-server-git") as recoil:
        ours = Meter(recoil)
        ours.call("python", code="import mcp_tools; mcp_tools.search('show commit log')")
        if expected not in ours.call("python", code=MOST_ADDED):
            raise RuntimeError("The two ways disagree.")
    work = f"Context used to find which of {COMMITS} commits added the most lines"
    return Row(work, ours.bytes / 1000, "kB", "direct calls", direct.bytes / 1000)


def tool_list(scratch):
    tools = [{"name": f"report_{n}", "description": "A report."} for n in range(UPSTREAM_TOOLS)]
    (scratch / "tools.json").write_text(json.dumps(tools))
    with with_upstream(scratch, "lab", sys.executable, LAB, scratch) as recoil:
        recoil.python("import mcp_tools; dir(mcp_tools.lab)", expect="report_999")
        listed = size(recoil.request("tools/list"))
    return Row(f"Tool list with {UPSTREAM_TOOLS:,} upstream tools", listed, "bytes")


def overhead(scratch):
    """The direct call is raw JSON, with no client library to slow it."""
    with (
        StdioServer([BIN / "mcp-server-time"], scratch) as server,
        with_upstream(scratch, "time", BIN / "mcp-server-time") as recoil,
    ):

        def direct():
            call = {"call": lambda: server.call("get_current_time", timezone="UTC")}
            return interleave(call, CALLS_PER_CELL)["call"] / 1000

        def from_cell():
            return float(recoil.python(TIMED).splitlines()[0])

        recoil.python("import mcp_tools, statistics, time")
        ms = interleave({"direct": direct, "cell": from_cell}, rounds=30)
    return Row("What a call from a cell adds to a direct one", ms["cell"] - ms["direct"])
