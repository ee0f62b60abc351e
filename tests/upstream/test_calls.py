"""What a call sends, what it returns, and where it can be made from."""

import asyncio
import json
from contextlib import nullcontext

import pytest
from support.client import until
from support.pythons import find_python

from recoil.upstream.arguments import checked
from recoil.upstream.failures import CallError
from recoil.upstream.tools import catalogue

IMAGE = {"type": "image", "data": "aGk=", "mimeType": "image/png"}
BOOK = {
    "name": "book-room",
    "inputSchema": {
        "type": "object",
        "properties": {
            "dry-run": {"type": "boolean", "default": False},
            "from": {"type": "string", "pattern": "^(a+)+$"},
            "guests": {"type": "array", "items": {"$ref": "#/$defs/guest"}},
        },
        "required": ["from"],
        "additionalProperties": False,
        "$defs": {"guest": {"properties": {"age": {"type": "integer", "minimum": 0}}}},
    },
}


def texts(*each):
    return [{"type": "text", "text": text} for text in each]


async def test_a_result_is_structured_content_parsed_json_or_text(cell):
    cases = [
        ({"content": texts("plain é")}, "plain é"),
        ({"content": texts(' {"a": [1, null]}\n')}, {"a": [1, None]}),
        (
            {"content": texts("{broken", '"open', "[1] and more")},
            ["{broken", '"open', "[1] and more"],
        ),
        ({"content": texts("42", "true", "1.10", "007", "NaN")}, [42, True, "1.10", "007", "NaN"]),
        ({"content": texts("")}, ""),
        ({"content": texts("half \ud83d")}, "half \ud83d"),
        ({"content": []}, None),
        ({"content": [*texts("see"), IMAGE]}, ["see", IMAGE]),
        ({"content": texts('{"a": null}'), "structuredContent": {"a": None}}, {"a": None}),
        ({"content": texts("https://me:hunter2@example.com")}, "https://me:hunter2@example.com"),
    ]
    for result, expected in cases:
        call = f"mcp_tools.lab.answer(result={json.dumps(result)!r})"
        assert (await cell(f"got = {call}\ngot == {expected!r} or [got]")) == "True"


async def test_what_comes_beside_structured_content_is_kept(cell):
    result = {"content": [*texts("a warning"), IMAGE], "structuredContent": {"n": 1}}
    await cell(f"arguments = dict(result={json.dumps(result)!r})")
    assert await cell("got = mcp_tools.lab.answer(**arguments); got") == "{'n': 1}"
    assert await cell(f"got.content == ['a warning', {IMAGE}]") == "True"
    assert (
        await cell(f"mcp_tools.call_raw('mcp__lab__answer', None, arguments) == {result}") == "True"
    )


async def test_an_error_result_raises_and_keeps_its_content(cell):
    result = {"content": [*texts("no such row"), IMAGE], "isError": True}
    code = (
        f"try: mcp_tools.lab.answer(result={json.dumps(result)!r})\n"
        f"except mcp_tools.ToolError as error: print(error, error.result == {result})"
    )
    assert await cell(code) == "lab.answer failed: no such row True"


@pytest.mark.slow
async def test_megabytes_pass_both_ways_and_more_is_refused(cell):
    await cell("big = 'é' * 2_000_000")
    assert await cell("mcp_tools.lab.echo(text=big)['text'] == big") == "True"
    assert await cell("(await mcp_tools.aio.lab.echo(text=big))['text'] == big") == "True"
    assert "Send them in parts" in await cell("failure(mcp_tools.lab.echo, text=big * 5)")


async def test_arguments_take_pythons_spelling_and_types(cell, lab):
    lab.offer(BOOK)
    assert (
        await cell("mcp_tools.lab.book_room('a', dry_run=True)") == "{'from': 'a', 'dry-run': True}"
    )
    await cell("import datetime, pathlib")
    sent = await cell("mcp_tools.lab.echo(self=pathlib.Path('a'), on=datetime.date(2020, 1, 2))")
    assert sent == "{'self': 'a', 'on': '2020-01-02'}"


async def test_bad_arguments_are_not_sent_and_the_error_shows_the_signature(cell, lab):
    lab.offer(BOOK)
    cases = {
        "": "'from' is a required property",
        "from_=3": "from: 3 is not of type 'string'",
        "'a' * 50 + 'b'": "does not match",
        "'a', guests=[{'age': -1}]": "guests.0.age: -1 is less than the minimum of 0",
        "'a', pets=2": "'pets' was unexpected",
        "'a', from_='a'": "'from' is given twice",
        "'a', True, [], 4": "it takes 3, but 4 were given",
    }
    for arguments, problem in cases.items():
        text = await cell(f"print(failure(mcp_tools.lab.book_room, {arguments}))")
        assert text.startswith("arguments:")
        assert problem in text
        assert text.endswith(
            "lab.book_room(from_: str, dry_run: bool = False, guests: list[dict] = ...)"
        )
    for value in ("object()", "float('nan')", "chr(0xd800)"):
        assert "cannot be sent as JSON" in await cell(f"failure(mcp_tools.lab.book_room, {value})")
    assert lab.count("call book-room") == 0


@pytest.mark.parametrize(
    ("rules", "arguments", "fits"),
    [
        ({}, {"n": 1}, True),
        ({}, {"n": True}, False),
        ({}, {"n": 1.5}, False),
        ({"required": ["n"]}, {}, False),
        ({"additionalProperties": False}, {"m": 1}, False),
        ({"allOf": [{"properties": {"n": {"maximum": 0}}}]}, {"n": 1}, False),
        ({"properties": {"n": {"type": "integer", "enum": [2]}}}, {"n": 1}, False),
    ],
)
def test_plain_values_are_held_to_every_rule(rules, arguments, fits):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, **rules}
    tool = catalogue("lab", [{"name": "count", "inputSchema": schema}])["count"]
    with nullcontext() if fits else pytest.raises(CallError):
        assert checked(tool, [], arguments) == arguments


async def test_a_remote_reference_is_not_fetched_and_the_rest_is_still_checked(cell, lab):
    visits = []
    async with await asyncio.start_server(lambda *pair: visits.append(pair), "127.0.0.1") as site:
        remote = {"$ref": f"http://127.0.0.1:{site.sockets[0].getsockname()[1]}/schema.json"}
        schema = {"type": "object", "properties": {"a": remote, "b": {"type": "integer"}}}
        lab.offer({"name": "far", "inputSchema": schema})
        assert await cell("mcp_tools.lab.far(a=1, b=2)") == "{'a': 1, 'b': 2}"
        assert "is not of type 'integer'" in await cell("failure(mcp_tools.lab.far, a=1, b='x')")
    assert not visits


async def test_calls_from_threads_tasks_and_forks_run_at_once(cell):
    await cell(
        "import multiprocessing\n"
        "from concurrent.futures import ThreadPoolExecutor\n"
        "def meet(count): return mcp_tools.lab.meet(count=count)"
    )
    assert await cell("sum(ThreadPoolExecutor(8).map(meet, [8] * 8))") == "64"
    gather = "sum(await asyncio.gather(*[mcp_tools.aio.lab.meet(count=30) for _ in range(30)]))"
    assert await cell(gather) == "900"
    forks = "with multiprocessing.get_context('fork').Pool(2) as p: print(p.map(meet, [2, 2], 1))"
    assert (await cell(forks)).endswith("[2, 2]")


async def test_each_of_many_gathered_calls_gets_its_own_answer(cell):
    await cell("got = await asyncio.gather(*[mcp_tools.aio.lab.echo(n=n) for n in range(500)])")
    assert await cell("[each['n'] for each in got] == list(range(500))") == "True"


async def test_tools_work_after_a_restore_a_fork_a_crash_and_a_resume(cell):
    await cell(
        "from mcp_tools import aio, search\n"
        "echo, server, found = aio.lab.echo, mcp_tools.lab, search('echo')\n"
        "error = mcp_tools.ToolError('lost', 'timeout')"
    )
    session, probe = cell.session, "await echo(a=1), server.echo(), len(found), error.reason"
    await session.checkpoint("kept")
    await session.save("saved")
    await session.restore("kept")
    assert (await session.run("import os; os.abort()")).status == "crashed"
    resumed = await cell.runtime.create_session("resumed")
    await resumed.resume("saved")
    for each in (session, await session.fork("forked"), resumed):
        assert (await each.run(probe)).output.strip() == "({'a': 1}, {}, 1, 'timeout')"


@pytest.mark.parametrize("call", ["mcp_tools.lab.hold()", "await mcp_tools.aio.lab.hold()"])
async def test_an_interrupt_cancels_the_call_and_undo_still_names_it(cell, lab, call):
    await cell.session.run(call, wait=0)
    await until(lambda: lab.count("call hold"))
    await cell.session.interrupt()
    await until(lambda: lab.count("cancelled") and cell.audited())
    assert (cell.audited()[0]["reason"], cell.audited()[0]["sent"]) == ("cancelled", True)
    assert "cannot be taken back: lab.hold (1 failed)." in (await cell.session.undo()).text


async def test_undo_names_a_call_that_is_still_running(cell, lab):
    await cell("lab = mcp_tools.aio.lab; task = asyncio.create_task(lab.hold()); await lab.echo()")
    await until(lambda: lab.count("call hold"))
    assert "lab.hold (1 " in (await cell.session.undo()).text


async def test_undo_names_the_calls_that_were_sent_and_no_others(start):
    cell = await start(allow_tool="lab.echo")
    result = await cell.session.run(
        "mcp_tools.lab.echo(); mcp_tools.lab.echo(); _ = failure(mcp_tools.lab.crash)"
    )
    assert result.text == "[recoil] Tool calls: lab.echo x2, lab.crash (1 failed)."
    assert (await cell.session.undo()).text.endswith("cannot be taken back: lab.echo x2.")


@pytest.mark.parametrize("version", ["3.9", "3.14"])
async def test_other_pythons_have_the_module_too(start, version):
    cell = await start(python=str(find_python(version)))
    assert await cell("mcp_tools.lab.echo(a=1), await mcp_tools.aio.lab.echo()") == "({'a': 1}, {})"
    assert "Answer with the arguments." in await cell("help(mcp_tools.lab.echo)")
    assert await cell("hasattr(mcp_tools, 'nowhere')") == "False"
