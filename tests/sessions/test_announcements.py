"""Notices that come up between calls reach the agent whose session they are about."""

from support.in_process import open_in_process
from support.notices import tells

from recoil.masking import Masker
from recoil.model import commands
from recoil.model.notices import kept, sessions
from recoil.sessions.announcements import MAX_WAITING, Announcements


async def test_another_agent_does_not_take_a_sessions_notice(project):
    async with open_in_process(project) as client:
        for name in ("mine", "theirs"):
            await client.do("create", name=name)
        await client.dispatcher.runtime.send("mine", commands.Run("x = 1", actor="user"))
        assert await client.ok("1", session="theirs") == "1"
        ran = sessions.user_ran(session="mine", cell=1, code="x = 1")
        assert tells(await client.ok("x", session="mine"), ran)


def test_a_flood_of_actions_pushes_out_no_notice_of_a_loss():
    waiting = Announcements(Masker())
    first, last = kept.kept_lost(sessions=["a"]), kept.kept_lost(sessions=["b"])
    waiting.add(first)
    for cell in range(MAX_WAITING + 9):
        waiting.add(sessions.user_ran(session="a", cell=cell, code=""))
    waiting.add(last)
    taken = waiting.take(None, [])
    assert (taken[0], *taken[-2:]) == (first, last, sessions.user_did_more(count=10))
    assert waiting.take(None, []) == []
