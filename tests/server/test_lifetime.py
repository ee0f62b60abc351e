import signal
import subprocess

import psutil
import pytest
from support.client import serve_command, server_variables, until
from support.raw import raw_server

DAEMONS = """
import os, signal, subprocess, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
subprocess.Popen(["sleep", "1000"])
subprocess.run(["setsid", "--fork", "sleep", "1000"])
"""


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("ending", "sandbox"),
    [
        (None, "auto"),
        (signal.SIGTERM, "auto"),
        (signal.SIGKILL, "auto"),
        (None, "off"),
        (signal.SIGINT, "off"),
        (signal.SIGKILL, "off"),
    ],
)
async def test_no_process_outlives_the_server(project, ending, sandbox):
    with raw_server(project, "--sandbox", sandbox) as server:
        server.python(DAEMONS)
        server.call("session", action="fork", name="copy")
        server.python("sum(range(10**13))", wait=0.1)
        server.call("script", code=DAEMONS + "time.sleep(1000)", wait=0.3)
        tree = psutil.Process(server.pid).children(recursive=True)
        assert len(tree) >= 8
        if ending:
            server.send_signal(ending)
        else:
            server.stdin.close()
        assert server.wait(30) == (-9 if ending == signal.SIGKILL else 0)
        await until(lambda: all(map(is_gone, tree)))


@pytest.mark.slow
async def test_sigterm_answers_the_calls_that_are_open(project):
    with raw_server(project) as server:
        server.python("import os, time")
        code = "open('started', 'w').close(); time.sleep(0.5); 'finished'"
        server.send("tools/call", name="python", arguments={"code": code})
        server.send("tools/call", name="python", arguments={"code": "time.sleep(1000)"})
        await until((project / "started").exists)
        server.terminate()
        statuses = [server.receive()["result"]["_meta"]["recoil"]["status"] for _ in range(2)]
        assert statuses == ["ok", "interrupted"]
        assert server.wait(30) == 0


def test_closing_stdin_flushes_files_and_runs_exit_handlers(project):
    with raw_server(project) as server:
        server.python(
            "import atexit; f = open('a', 'w'); f.write('kept'); atexit.register(open, 'b', 'w')"
        )
        server.stdin.close()
        server.wait(30)
    assert (project / "a").read_text() == "kept"
    assert (project / "b").exists()


def test_a_file_as_stdin_is_served_too(project):
    request = project / "request"
    request.write_text('{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
    with request.open() as stdin:
        command = serve_command(project)
        done = subprocess.run(command, stdin=stdin, capture_output=True, env=server_variables())
    assert done.returncode == 0
    assert b'"id":1' in done.stdout
