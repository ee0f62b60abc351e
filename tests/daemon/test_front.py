import json
import os
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from support.client import serve_command, server_variables
from support.raw import raw_server

from recoil.base.own_folders import own_folder
from recoil.base.paths import Paths
from recoil.daemon import greeter, link
from recoil.server import answers
from recoil.server.dispatch import Dispatcher


async def test_the_fronts_listing_is_the_real_one(runtime):
    real, path = answers.listing(Dispatcher(runtime._core)), Path(greeter.LISTING)
    if os.environ.get("WRITE_LISTING"):
        path.write_text(json.dumps(real, indent=1) + "\n")
    assert json.loads(path.read_text()) == real, "Run this test once with WRITE_LISTING=1."


def test_the_front_answers_before_anything_heavy_is_loaded(project):
    script = (
        "import sys, time; from recoil.daemon.front import Front; Front(['serve'])\n"
        "print(*sys.modules, file=sys.stderr, flush=True); time.sleep(1000)"
    )
    meta = {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}
    meta["io.modelcontextprotocol/clientCapabilities"] = {}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": {"_meta": meta}}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script], cwd=project, text=True, **pipes) as front:
        try:
            print(json.dumps(request), file=front.stdin, flush=True)
            assert len(json.loads(front.stdout.readline())["result"]["tools"]) == 7
            loaded = set(front.stderr.readline().split())
        finally:
            front.kill()
    assert not loaded & {"click", "pydantic", "asyncio", "dataclasses", "platformdirs"}


def test_a_toolset_in_a_settings_file_is_not_answered_for(project, home):
    (home / "recoil/config").mkdir(parents=True)
    (home / "recoil/config/recoil.toml").write_text('toolset = "py3repl"\n')
    with raw_server(project) as server:
        server.send("tools/list")
        assert "python_execute" in [tool["name"] for tool in server.receive()["result"]["tools"]]


@pytest.mark.parametrize("xdg", [None, "", "relative", "/some/where"])
@pytest.mark.parametrize("own", ["", "~/own"])
def test_the_front_finds_recoils_folders(monkeypatch, xdg, own):
    monkeypatch.setenv("RECOIL_HOME", own)
    for kind in ("config", "data"):
        if xdg is not None:
            monkeypatch.setenv(f"XDG_{kind.upper()}_HOME", xdg)
        assert own_folder(kind) == str(getattr(Paths.locate(), kind))


def test_the_released_entry_point_still_serves(project):
    command = [sys.executable, "-c", "from recoil.cli.main import main; main()"]
    ping = '{"jsonrpc":"2.0","id":1,"method":"ping"}'
    done = subprocess.run(
        command + serve_command(project)[3:],
        input=ping.encode(),
        capture_output=True,
        env=server_variables(),
    )
    assert (done.returncode, json.loads(done.stdout)["result"]) == (0, {})


def test_a_runtime_that_does_not_answer_counts_as_one_that_declined():
    ours, theirs = socket.socketpair()
    with theirs, closing(link.Link(ours)) as runtime:
        assert runtime.receive(0.01) == {"declined": True}


def test_a_settings_file_that_is_a_link_to_stdin_takes_none_of_the_clients_input(project):
    (project / "recoil.toml").symlink_to("/dev/stdin")
    script = "import sys; from recoil.daemon import greeter; greeter.has_usual_listing(sys.argv)"
    command = [sys.executable, "-c", script + "; print(input())"]
    assert subprocess.check_output(command, cwd=project, input=b"hello\n") == b"hello\n"
