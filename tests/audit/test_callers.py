"""Commands are audited whichever way they come."""

import json

from support.raw import raw_server

from recoil.base.paths import Paths
from recoil.daemon import control
from recoil.model import commands


def calls():
    """The way, the tool and the action of each audited call."""
    lines = [
        line for log in Paths.locate().audit.iterdir() for line in log.read_text().splitlines()
    ]
    entries = [entry for entry in map(json.loads, lines) if entry["tool"]]
    return [(entry.get("via"), entry["tool"], entry.get("action")) for entry in entries]


async def test_the_commands_of_the_page_get_one_line_each(project):
    with raw_server(project) as server:
        server.python("x = 1")
        (runtime,) = await control.list_runtimes(Paths.locate())
        await control.send(runtime, "default", commands.Run("x = 2", actor="user"))
        await control.send(runtime, "default", commands.Undo(actor="user"))
    assert calls() == [
        (None, "python", None),
        ("page", "python", None),
        ("page", "session", "undo"),
    ]


async def test_the_calls_of_the_library_get_one_line_each(runtime):
    session = await runtime.create_session("work")
    await session.run("x = 1")
    await session.undo()
    await runtime.run_script(code="pass")
    assert calls() == [
        ("library", "session", "create"),
        ("library", "python", None),
        ("library", "session", "undo"),
        ("library", "script", None),
    ]
