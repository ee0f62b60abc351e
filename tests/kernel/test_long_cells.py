import asyncio
from contextlib import nullcontext

import pytest
from support.client import until
from support.pythons import find_python

GATE = "import os, time\nprint('before')\nwhile not os.path.exists('go'): time.sleep(0.01)\n"
FOREVER = "open('started', 'w').close()\nimport time\nwhile True: time.sleep(0.01)"


async def test_a_poll_returns_only_new_output(client, project):
    await client.ok("pass")
    first = await client.python(GATE + "print('after')", wait=1)
    assert (first.status, first.cell, first.raw.is_error) == ("running", 2, False)
    assert first.text.startswith("before\n[recoil] Cell 2 is still running, with a deadline in")
    (project / "go").touch()
    second = await client.python()
    assert (second.status, second.cell, second.text) == ("ok", 2, "after")
    assert "no new output" in (await client.python()).text


async def test_code_sent_to_a_busy_session_waits_its_turn(client, project):
    await client.python(GATE + "order = [1]", wait=0)
    queued = await client.python("order.append(2); order", wait=0.1, timeout=5)
    assert queued.status == "running"
    assert "waits for its turn" in queued.text
    await client.do("create", name="other")
    assert await client.ok("6 * 7", session="other") == "42"
    assert "default: running" in await client.do("list")
    (project / "go").touch()
    assert (await client.python(cell=2)).text == "[1, 2]"
    assert (await client.python(cell=1)).text == "before"


async def test_a_poll_can_set_a_new_timeout(client):
    await client.python(FOREVER, wait=0, timeout=0)
    reply = await client.python(timeout=0.2)
    assert (reply.status, reply.code) == ("timeout", "EXECUTION_ERROR")


async def test_interrupt_stops_the_running_cell_and_the_queue(client, project):
    await client.python("kept = 1\n" + FOREVER, wait=0)
    await client.python("kept = 2", wait=0)
    await client.python("kept += 10", wait=0)
    await until((project / "started").exists)
    assert (await client.session("interrupt", cell=2)).status == "interrupted"
    reply = await client.session("interrupt")
    assert (reply.status, reply.raw.is_error) == ("interrupted", False)
    assert "cell 3" in reply.text
    assert "KeyboardInterrupt" in (await client.python(cell=1)).text
    assert await client.ok("kept") == "1"
    assert "Nothing is running" in await client.do("interrupt")


async def test_an_interrupt_never_misses_its_cell_or_hits_the_next(session):
    for _ in range(30):
        await session.run("while True: pass", wait=0)
        await asyncio.sleep(0)
        assert "killed" not in (await session.interrupt()).text
        assert (await session.run("sum(range(20_000))")).text == "199990000"


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_cancelling_a_call_interrupts_its_cell_but_cancelling_a_poll_does_not(
    client, serve, project, mode
):
    async with nullcontext(client) if mode == "auto" else serve(mode=mode) as client:
        call = asyncio.create_task(client.python(FOREVER))
        await until((project / "started").exists)
        call.cancel()
        assert (await client.python(cell=1)).status == "interrupted"

        await client.python(GATE + "'done'", wait=0)
        waiting = asyncio.Event()

        async def progress(*_):
            waiting.set()

        poll = asyncio.create_task(client.python(progress=progress))
        await waiting.wait()
        poll.cancel()
        await client.do("list")
        (project / "go").touch()
        assert (await client.python()).text.endswith("'done'")


async def test_progress_notifications_carry_the_last_line(client, project):
    seen = []

    async def progress(amount, total, message):
        seen.append((amount, message))
        if [message for _, message in seen].count("before") == 2:
            (project / "go").touch()

    assert (await client.python(GATE, progress=progress)).status == "ok"
    assert seen[-2][0] < seen[-1][0]


async def test_the_pictures_of_a_reply_fit_in_a_megabyte(client):
    code = "import os, PIL.Image as I; noise = I.frombytes('RGB', (400, 400), os.urandom(1 << 19))"
    reply = await client.python(code + "\nfor _ in range(9): noise.show()", wait=100)
    assert len(reply.images) == 8 and "first 8 images" in reply.text
    assert len(reply.raw.model_dump_json()) < 1_000_000


async def test_time_at_a_prompt_does_not_count(client):
    reply = await client.python("print('Hello', input('Name? '))")
    assert reply.status == "input"
    assert reply.text.startswith("Name? \n[recoil] ")
    assert (await client.python(timeout=1)).status == "input"
    await asyncio.sleep(1.2)
    assert (await client.python(timeout=600)).status == "input"
    reply = await client.python(stdin="Zoë")
    assert (reply.status, reply.text) == ("ok", "Hello Zoë")
    assert (await client.python(stdin="late")).code == "INVALID_ARGUMENT"


@pytest.mark.parametrize("version", [None, "3.9", "3.14"])
async def test_a_breakpoint_can_be_answered(client, serve, version):
    async with serve(python=find_python(version)) if version else nullcontext(client) as client:
        code = "def f(n):\n    breakpoint()\n    return n + 1\nf(41)"
        assert "(Pdb)" in (await client.python(code)).text
        assert (await client.python(stdin="p n * 2")).text.startswith("82\n(Pdb)")
        reply = await client.python(stdin="c")
        assert (reply.status, reply.text) == ("ok", "42")

        reply = await client.python("breakpoint()\nx = 1\nx")
        for _ in range(8):
            assert "recoil/kernel" not in reply.text
            reply = await client.python(stdin="n") if reply.status == "input" else reply
        assert reply.status == "ok"
        assert await client.ok("x") == "1"

        await client.python(code)
        assert "killed" not in (await client.session("interrupt")).text
        assert await client.ok("x") == "1"


async def test_a_thread_left_at_a_prompt_gets_end_of_file(session, project):
    await session.run("import os, sys, threading, time; got = []")
    await session.run("reader = threading.Thread(target=lambda: got.append(sys.stdin.readline()))")
    code = "reader.start()\nwhile not os.path.exists('go'): time.sleep(0.01)"
    assert (await session.run(code)).status == "input"
    (project / "go").touch()
    while (await session.poll()).status == "input":
        await asyncio.sleep(0.02)
    assert (await session.run("reader.join(); got")).output == "['']"
