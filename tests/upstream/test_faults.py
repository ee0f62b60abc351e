"""A slow, dead or babbling server costs only its own calls."""

import asyncio
import os
import signal
import sys

import psutil
import pytest
from support.client import until

from recoil.upstream import connection, service


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_a_call_that_times_out_is_cancelled_and_not_repeated(use, lab):
    cell = await use({"lab": lab.entry(timeoutSeconds=0.2)})
    text = await cell("failure(mcp_tools.lab.hold)")
    assert "timeout: lab.hold timed out after 0.2 s. The call may have run" in text
    assert await cell("mcp_tools.call('lab', 'echo', timeout=60)") == "{}"
    assert [lab.count(event) for event in ("start", "call hold", "cancelled")] == [1, 1, 1]


async def test_a_server_that_dies_in_a_call_is_started_again_but_not_asked_again(cell, lab):
    text = await cell("failure(mcp_tools.lab.crash)")
    assert "exited with code 3, after writing: fatal: out of cheese. The call may have run" in text
    assert await cell("mcp_tools.lab.echo()") == "{}"
    assert (lab.count("start"), lab.count("call crash")) == (2, 1)


async def test_a_server_that_cannot_start_is_tried_less_and_less(use, lab):
    cell = await use({"lab": lab.entry("dead")})
    text = await cell("[failure(mcp_tools.lab.echo) for _ in range(20)][-1]")
    assert "no licence" in text
    assert "It can be tried again in" in text
    assert 2 <= lab.count("start") <= 5


async def test_broken_entries_cost_only_themselves(use, lab):
    cell = await use(
        {
            "lab": lab.entry(),
            "missing": {"command": "no-such-program"},
            "nowhere": lab.entry(cwd="no-such-folder"),
            "unset": lab.entry(env={"A": "env:NO_SUCH_VARIABLE"}),
        }
    )
    text = await cell("mcp_tools.search('echo')")
    assert text.startswith("lab.echo()")
    for cause in ("Cannot run no-such-program", "no-such-folder", "NO_SUCH_VARIABLE"):
        assert cause in text
    await cell.runtime._core.upstreams.connect(patience=30)
    assert cell.runtime._core.upstreams.health()[:2] == (4, 1)


async def test_a_server_that_never_greets_holds_up_no_other(use, lab, other):
    cell = await use({"lab": lab.entry(), "mute": other.entry("mute")})
    await cell("waiting = asyncio.create_task(mcp_tools.aio.mute.echo()); await asyncio.sleep(0)")
    await until(lambda: other.count("start"))
    assert await cell("await mcp_tools.aio.lab.echo(), waiting.done()") == "({}, False)"
    assert "Nothing was sent" in await cell("failure(mcp_tools.call, 'mute.echo', timeout=0.1)")


async def test_a_server_that_stops_answering_is_replaced(cell, lab, monkeypatch):
    monkeypatch.setattr(connection, "_STUCK_SECONDS", 0.2)
    await cell("pid, _ = mcp_tools.lab.dig_in()")
    os.kill(int(await cell("pid")), signal.SIGSTOP)
    assert "timed out" in await cell("failure(mcp_tools.call, 'lab.hold', timeout=0.1)")
    assert await cell("mcp_tools.lab.echo()") == "{}"
    assert lab.count("start") == 2


async def test_a_full_pool_queues_then_refuses_and_other_servers_go_on(start, lab, other):
    servers = {"lab": lab.entry(), "other": other.entry()}
    cell = await start(servers, max_concurrent_tool_calls=2, max_queued_tool_calls=1)
    await cell("async def hold(): return await asyncio.gather(*[aio.lab.hold() for _ in range(3)])")
    await cell(
        "from mcp_tools import aio; held = asyncio.create_task(hold()); await asyncio.sleep(0)"
    )
    health = cell.runtime._core.upstreams.health
    await until(lambda: lab.count("call hold") == 2 and health().waiting)
    assert health() == (2, 1, 2, 1, 2)
    assert "busy: The limit on concurrent calls to lab (2)" in await cell(
        "failure(mcp_tools.lab.echo)"
    )
    assert await cell("mcp_tools.other.echo()") == "{}"
    lab.release()
    assert await cell("len(await held)") == "3"
    assert health().active == 0


async def test_a_flood_of_calls_is_refused_and_still_audited(start, lab, monkeypatch):
    monkeypatch.setattr(service, "_SPARE_REQUESTS", 0)
    cell = await start(max_concurrent_tool_calls=1, max_queued_tool_calls=1)
    await cell(
        "echo = mcp_tools.lab.echo\n"
        "held = [asyncio.create_task(mcp_tools.aio.lab.hold()) for _ in range(2)]\n"
        "await asyncio.sleep(0)"
    )
    assert "already has 2 requests open" in await cell("failure(echo)")
    assert [(entry["tool"], entry["status"]) for entry in cell.audited()] == [
        ("lab.echo", "rejected")
    ]


async def test_noise_on_stdout_and_stderr_is_passed_over(use, lab, other, caplog):
    cell = await use({"lab": lab.entry(), "other": other.entry()})
    await cell("mcp_tools.lab.babble()")
    assert (
        await cell("mcp_tools.other.echo(n=1), mcp_tools.lab.echo(n=2)") == "({'n': 1}, {'n': 2})"
    )
    assert not caplog.records


async def test_a_protocol_error_or_a_malformed_answer_fails_its_own_call_only(cell, lab):
    assert "it answered error -32602: answer() missing" in await cell(
        "failure(mcp_tools.lab.answer)"
    )
    for result in ("7", '{"content": [{"type": "text"}]}'):
        assert "lab.answer failed" in await cell(
            f"failure(mcp_tools.lab.answer, result={result!r})"
        )
    assert await cell("mcp_tools.lab.echo()") == "{}"
    assert lab.count("start") == 1


async def test_a_message_without_end_is_cut_off(cell):
    assert "it sent a message over 64 MiB" in await cell("failure(mcp_tools.lab.endless)")
    assert await cell("mcp_tools.lab.echo()") == "{}"


async def test_no_upstream_process_outlives_its_runtime(start):
    cell = await start()
    server, daemon = map(int, (await cell("print(*mcp_tools.lab.dig_in())")).split())
    await cell.runtime.close()
    await until(lambda: is_gone(server) and is_gone(daemon))


@pytest.mark.slow
async def test_no_upstream_process_outlives_a_recoil_that_is_killed(project, write_servers, lab):
    program = (
        "import asyncio, sys, recoil\n"
        "async def main():\n"
        "    settings = dict(python=sys.executable, mcp_config=sys.argv[2], allow_tool='*')\n"
        "    async with recoil.open_runtime(sys.argv[1], **settings) as runtime:\n"
        "        code = 'import mcp_tools; print(*mcp_tools.lab.dig_in())'\n"
        "        print((await runtime.session().run(code)).output, flush=True)\n"
        "        sys.stdin.read()\n"
        "asyncio.run(main())"
    )
    arguments = (sys.executable, "-c", program, project, write_servers({"lab": lab.entry()}))
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*arguments, stdin=pipe, stdout=pipe)
    server, daemon = map(int, (await process.stdout.readline()).split())
    process.kill()
    await process.communicate(b"\n")
    await until(lambda: is_gone(server) and is_gone(daemon))
