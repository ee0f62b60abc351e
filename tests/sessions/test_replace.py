"""Replacing a cell, and running cells again after a restart."""

import asyncio

import pytest
from support.notices import tells

import recoil
from recoil.model.notices import replay


async def run_all(session, *cells):
    for code in cells:
        assert (await session.run(code)).status == "ok"


async def test_a_replace_shows_only_the_outputs_that_changed(client):
    for code in ("rate = 2", "print('same')", "total = rate * 10", "total", "print('last')"):
        await client.ok(code)
    reply = await client.python("rate = 3; print('mended')", replace=1)
    assert (reply.status, reply.cell) == ("ok", 6)
    assert reply.text.splitlines() == [
        "mended",
        "[recoil] Cell 9 (was 4) now shows:",
        "30",
        "[recoil] Went back to before cell 1; redo takes this replace back.",
        "[recoil] Ran cells 1-5 as cells 6-10. 1 other output changed.",
    ]
    history = await client.do("history")
    assert "rate = 3" in history
    assert "rate = 2" not in history
    await client.do("redo")
    assert await client.ok("total") == "20"


async def test_the_cells_files_go_back_first_and_edits_and_jobs_stay(client, project):
    await client.ok("word = 'wrong'")
    await client.ok("open('log.txt', 'a').write(word); open(f'{word}.txt', 'w').close()")
    await client.call("files", action="write", path="notes.md", content="mine")
    await client.call("script", code="open('job.txt', 'w').write('job')")
    reply = await client.python("word = 'right'", replace=1)
    assert reply.status == "ok", reply.text
    assert reply.meta["files"]["removed"] == ["wrong.txt"]
    assert "Removed wrong.txt." in reply.text
    names = {"log.txt", "right.txt", "wrong.txt", "notes.md", "job.txt"}
    assert {name for name in names if (project / name).exists()} == names - {"wrong.txt"}
    assert (project / "log.txt").read_text() == "right"

    await client.do("redo")
    assert {name for name in names if (project / name).exists()} == names - {"right.txt"}
    assert (project / "log.txt").read_text() == "wrong"


async def test_a_replace_stops_at_a_failure_and_goes_on_once_that_is_mended(session):
    await run_all(session, "d = {'a': 1}", "x = d['a']", "y = x + 1", "y")
    result = await session.run("d = {'b': 5}", replace=1)
    assert (result.status, result.cell, result.error.type) == ("error", 6, "KeyError")
    stop = replay.stopped_at(session=session.name, cell=6, was=2, later=[3, 4], can_go_on=True)
    assert tells(result, stop)
    await session.run("list(d)")
    assert (await session.run("x = d['b']", replace=6)).status == "ok"
    assert await session.get("y") == 6
    assert [entry.code for entry in await session.history()] == [
        *("d = {'b': 5}", "x = d['b']", "list(d)", "y = x + 1", "y")
    ]
    await session.run("x = 0", replace=8)
    assert len(await session.history()) == 5


@pytest.mark.parametrize("skips", [False, True])
async def test_a_replace_stops_before_a_cell_that_read_input(session, skips):
    await session.run("name = 'none'; n = 1")
    await session.run("name = input()", stdin="Ada")
    await session.run("both = name * n")
    result = await session.run("name = 'none'; n = 2", replace=1)
    assert result.status == "ok"
    assert tells(result, replay.stopped_before)
    if skips:
        await session.run("", replace=3)
    else:
        assert (await session.run("", replace=2)).status == "input"
        assert (await session.poll(stdin="Bo")).status == "ok"
    assert await session.get("both") == ("nonenone" if skips else "BoBo")
    await session.redo()
    assert await session.get("both") == "Ada"


async def test_a_replace_calls_no_host_function_again(session):
    calls = []
    session.functions["charge"] = lambda amount: calls.append(amount)
    await run_all(session, "price = 1", "charge(price)")
    assert tells(await session.run("price = 2", replace=1), replay.stopped_before)
    assert calls == [1]


async def test_values_from_the_host_are_not_skipped_in_silence(session):
    await session.run("a = 1")
    await session.set(b=2)
    await session.run("c = a + b")
    assert tells(await session.run("a = 5", replace=1), replay.stopped_before)
    with pytest.raises(recoil.RecoilError, match="no code to run again"):
        await session.run("", replace=2)
    await session.set(b=2)
    await session.run("", replace=3)
    assert await session.get("c") == 7


async def test_failed_cells_are_left_out_and_variables_are_set_again(session):
    await session.run("import os; n = 1")
    await session.run("n += 100; 1 / 0")
    await session.set_env({"MODE": "fast"})
    await session.run("seen = os.environ['MODE'] * n")
    result = await session.run("import os; n = 2", replace=1)
    assert tells(result, replay.went_back(cell=1, failed=[2]))
    assert await session.get("seen") == "fastfast"


async def test_a_crashed_cell_can_be_replaced(session):
    await session.run("n = 1")
    assert (await session.run("import os; os._exit(1)")).status == "crashed"
    await session.run("m = n + 1")
    assert (await session.run("n = 10", replace=2)).status == "ok"
    assert await session.get("m") == 11


async def test_a_long_replace_is_polled_as_one_cell(client, project):
    await client.ok("import os, time; n = 1")
    await client.ok("while n == 2 and not os.path.exists('go'): time.sleep(0.01)")
    await client.ok("n")
    reply = await client.python("import os, time; n = 2", replace=1, wait=0)
    assert reply.status == "running"
    (project / "go").touch()
    reply = await client.python(cell=reply.cell)
    assert reply.status == "ok"
    assert "(was 3) now shows:\n2\n" in reply.text


async def test_an_interrupt_stops_the_whole_replace(session):
    await run_all(session, "n = 1", "while n == 2: pass", "done = n")
    result = await session.run("n = 2", replace=1, wait=0)
    while result.cell != 5:
        result = await session.poll(wait=0.05)
    await session.interrupt()
    assert (await session.poll()).status == "interrupted"
    assert (await session.run("'done' in dir()")).value is False


async def test_a_cell_that_is_sent_meanwhile_runs_after_the_replace(session, project):
    await run_all(session, "n = 1", "m = n * 2")
    write = "open('m.txt', 'w').write(str(m))"
    _, later = await asyncio.gather(session.run("n = 5", replace=1), session.run(write))
    assert (later.cell, (project / "m.txt").read_text()) == (5, "10")


async def test_a_change_in_the_middle_of_a_long_output_is_seen(session):
    await run_all(session, "c = 'a'", "print('x' * 10**6 + c + 'x' * 10**6)")
    assert "(was 2) now shows" in (await session.run("c = 'b'", replace=1)).text
    assert "now shows" not in (await session.run("c = 'b'", replace=3)).text


async def test_many_changed_outputs_fit_in_one_reply(client):
    await client.ok("n = 1")
    for _ in range(60):
        await client.ok("print(str(n) * 2000)")
    reply = await client.python("n = 2", replace=1)
    assert "60 other outputs changed" in reply.text
    assert len(reply.text) <= 10_000


async def test_a_cell_can_be_replaced_again_by_its_first_number(session):
    await run_all(session, "n = 1", "m = n * 2")
    for n in (2, 3, 4):
        await session.run(f"n = {n}", replace=1)
    assert [entry.code for entry in await session.history()] == ["n = 4", "m = n * 2"]
    with pytest.raises(recoil.RecoilError, match="run again as cell 8"):
        await session.undo(cell=2)


async def test_a_refused_replace_changes_nothing(session):
    await run_all(session, "n = 1", "n = 2")
    await session.undo()
    for cell in (2, 7):
        with pytest.raises(recoil.RecoilError):
            await session.run("n = 9", replace=cell)
    assert await session.get("n") == 1


async def test_a_restart_reports_every_overwrite_and_stops_at_a_failure(session, project):
    for name in "ab":
        (project / name).write_text("old")
    await run_all(session, "open('a', 'w').write('1')", "open('b', 'w').write('2')")
    await run_all(session, "x = 1", "x + 1", "reached = True")
    for name in "ab":
        (project / name).write_text("the user's")
    result = await session.restart([1, 2, 4, 5])
    assert (result.status, result.cell) == ("error", 8)
    assert sum("Overwrote" in notice for notice in result.notices) == 2
    assert (await session.run("'reached' in dir()")).value is False
