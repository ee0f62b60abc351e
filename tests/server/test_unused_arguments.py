"""An action that changes something refuses an argument that it would ignore."""

import pytest


@pytest.mark.parametrize(
    ("tool", "arguments", "unused"),
    [
        ("packages", {"action": "sync"}, {"packages": ["pandas"]}),
        ("packages", {"action": "sync"}, {"save": True}),
        ("environments", {"action": "create", "name": "a"}, {"confirm": True}),
        ("environments", {"action": "delete", "name": "a"}, {"python": "3.12"}),
        ("environments", {"action": "describe", "name": "a"}, {"kind": "conda"}),
        ("project", {"action": "test"}, {"fix": True}),
    ],
)
async def test_an_unused_argument_is_refused(client, project, tool, arguments, unused):
    reply = await client.call(tool, **arguments, **unused)
    assert (reply.code, f"`{next(iter(unused))}`" in reply.text) == ("INVALID_ARGUMENT", True)
    assert not any(project.iterdir())


async def test_empty_and_default_arguments_are_accepted(client):
    filled = {"python": "", "kind": "venv", "description": "", "confirm": False}
    reply = await client.call("environments", action="delete", name="absent", **filled)
    assert reply.code == "ENV_ERROR"


async def test_an_action_that_only_reads_ignores_them(client):
    assert (await client.call("packages", action="list", save=True)).status == "ok"
