"""Listing and reverting what a session's steps did to files."""

import asyncio

from recoil.model import commands
from recoil.model.command_result import CommandResult
from recoil.sessions.context import SessionContext
from recoil.sessions.file_actions import FileActions
from recoil.sessions.handlers.lifecycle import describe
from recoil.sessions.handlers.table import handles


@handles(commands.ListChanges)
@handles(commands.Revert)
async def act_on_files(
    session: SessionContext, command: commands.ListChanges | commands.Revert
) -> CommandResult:
    live = [await describe(session, commands.Describe())]
    actions = FileActions(session.services, live, session.name, command)
    return await asyncio.to_thread(actions.carry_out)
