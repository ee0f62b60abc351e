"""What happens when a client gives up on a call, or on a question."""

import asyncio

import pytest
from support.client import until
from support.in_process import open_in_process
from support.notices import tells

import recoil
from recoil.model.notices import cells
from recoil.server import connection, protocol

SLEEPS = "import time; open('started', 'w').close(); time.sleep(1000)"


async def cancel_once_started(call, project):
    task = asyncio.create_task(call)
    await until((project / "started").exists)
    task.cancel()
    await asyncio.wait([task])


async def test_the_next_reply_says_once_that_a_cancelled_cell_was_interrupted(client, project):
    await cancel_once_started(client.python(SLEEPS), project)
    assert tells(await client.ok("1"), cells.call_cancelled(cell=1))
    assert await client.ok("1") == "1"


async def test_the_next_reply_says_that_a_cancelled_script_was_stopped(client, project):
    await cancel_once_started(client.call("script", code=SLEEPS), project)
    assert tells(await client.ok("1"), cells.job_cancelled(job="script-1"))


@pytest.mark.parametrize("ending", ["cancelled", "timeout", "stateless timeout"])
async def test_a_question_that_got_no_answer_is_asked_again(tmp_path, home, monkeypatch, ending):
    (secret := home / "data.csv").touch()
    (project := tmp_path / "project").mkdir()
    monkeypatch.setattr(connection, "ASK_SECONDS", 120 if ending == "cancelled" else 0.01)
    sent, offered = asyncio.Queue(), {"elicitation": {}}
    params = {"name": "python", "arguments": {"code": f"open({str(secret)!r})"}}
    async with open_in_process(project) as client:
        peer = connection.Connection(client.dispatcher)

        def send(method, params, **id):
            return peer.receive({"method": method, "params": params, **id}, sent.put_nowait)

        if ending == "stateless timeout":
            version = protocol.STATELESS_VERSIONS[0]
            params["_meta"] = {protocol.VERSION_KEY: version, protocol.CAPABILITIES_KEY: offered}
        else:
            hello = {"protocolVersion": "2025-11-25", "capabilities": offered, "clientInfo": {}}
            send("initialize", hello, id=0)
        for id in (1, 2):
            while not sent.empty():
                sent.get_nowait()
            call = send("tools/call", params, id=id)
            assert "elicitation/create" in str(await sent.get())
            if ending == "cancelled":
                send("notifications/cancelled", {"requestId": id})
            await asyncio.wait([call])
        assert not peer.has_open_calls


async def test_a_long_wait_is_answered_before_the_client_would_give_up(serve):
    async with serve("--max-wait-seconds", 0.1) as client:
        for tool, arguments in [
            ("python", {"code": SLEEPS}),
            ("python", {}),
            ("script", {"code": SLEEPS}),
        ]:
            assert (await client.call(tool, wait=3000, **arguments)).status == "running"


async def test_the_library_waits_as_long_as_it_is_told_to(project):
    async with recoil.open_runtime(project, max_wait_seconds=0.001) as runtime:
        assert (
            await runtime.session().run("import time; time.sleep(0.1)", wait=100)
        ).status == "ok"
