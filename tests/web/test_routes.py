"""The page over plain HTTP: who may ask, and what a past session gives."""

import socket
import subprocess
import sys
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest
from support.client import server_variables
from support.page import serve_page

import recoil
from recoil.web.app import ROUTES


@pytest.fixture(scope="module")
async def past(tmp_path_factory):
    """A client of the page, whose default arguments name a session that has ended."""
    home, project = tmp_path_factory.mktemp("recoil"), tmp_path_factory.mktemp("project")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RECOIL_HOME", str(home))
        async with recoil.open_runtime(project, python=sys.executable) as runtime:
            session = await runtime.create_session("work")
            for number in range(1, 71):
                await session.run(f"value_{number} = {number}")
            await session.undo()
    (log,) = home.glob("data/history/*/*/session-1.jsonl")
    with serve_page(env={"RECOIL_HOME": str(home)}) as address:
        token = parse_qs(urlsplit(address).query)["token"][0]
        arguments = {"token": token, "log": f"{log.parent.name}-session-1"}
        base = address.partition("/?")[0]
        with httpx.Client(base_url=base, params=arguments, timeout=60, trust_env=False) as client:
            yield client


@pytest.mark.parametrize(("method", "path"), [*ROUTES, ("GET", "/no-such-route")])
async def test_every_route_checks_token_host_and_origin(past, method, path):
    def status(token=past.params["token"], **headers):
        return past.request(method, path, params={"token": token}, headers=headers).status_code

    assert status(token="") == status(token="é") == 401
    assert status(host="attacker.example") == status(host="localhost:1@attacker.example") == 421
    assert status(origin="null") == status(origin="http://127.0.0.1:1") == 403


async def test_a_link_opens_an_early_cell(past):
    assert 'id="cell-3"' not in past.get("/").text
    text = past.get("/", params={"at": "cell-3"}).text
    assert 'id="cell-3"' in text and "Show later" in text


@pytest.mark.parametrize("suffix", ["py", "ipynb", "html"])
async def test_a_past_session_exports_what_led_to_its_state(past, suffix):
    text = past.get("/export", params={"suffix": suffix}).text
    assert "value_1" in text and "value_69" in text and "value_70" not in text
    assert past.params["token"] not in text


@pytest.mark.parametrize(
    ("method", "path", "arguments", "cause"),
    [
        ("POST", "/run", {"code": "1"}, "has ended"),
        ("POST", "/confirm-undo", {"cell": "nan"}, "must be a number"),
        ("POST", "/confirm-undo", {"cell": "70"}, "has not led to the present state"),
        ("POST", "/revert", {"ids": "abc"}, "no longer on record"),
        ("GET", "/changes", {"since": "-1"}, "neither a step nor"),
        ("GET", "/changes", {"fork": "x"}, "fork is no longer on record"),
        ("GET", "/", {"log": "../../x"}, "no longer on record"),
        ("GET", "/diff", {"ids": "../x", "path": "/etc/passwd"}, "not among those changes"),
        ("GET", "/export", {"suffix": "pdf"}, "no export format"),
        ("POST", "/allow", {"kind": "read", "value": "/"}, "cannot be allowed from here"),
    ],
)
async def test_a_refusal_names_its_cause(past, method, path, arguments, cause):
    reply = past.request(method, path, params=arguments)
    assert reply.status_code == 400 and cause in reply.text


def test_a_taken_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        command = [sys.executable, "-m", "recoil", "ui", "--no-open", "--port", port]
        ended = subprocess.run(command, env=server_variables(), capture_output=True, text=True)
    assert ended.returncode == 1 and f"Cannot listen on port {port}" in ended.stderr
