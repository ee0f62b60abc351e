"""Listing, setting, saving and loading a session's variables."""

import asyncio
from contextlib import suppress
from typing import Any

from recoil.errors import ErrorCode, RecoilError
from recoil.model import codec, commands
from recoil.model.command_result import CommandResult
from recoil.model.notices import checkpoints as checkpoint_notices
from recoil.model.notices import saves as save_notices
from recoil.model.notices import sessions as session_notices
from recoil.model.results import Variable, Variables
from recoil.model.values import PackedValue
from recoil.sessions.context import SessionContext
from recoil.sessions.handlers.cells import read_history
from recoil.sessions.handlers.table import handles
from recoil.sessions.memory.checkpoints import State
from recoil.sessions.variables import library_values, transfers
from recoil.sessions.variables.inspection import inspect
from recoil.sessions.variables.transfers import name_losses

_INSPECT_SECONDS = 60
_CODE_HISTORY = commands.ReadHistory(with_resumed=True)


@handles(commands.ListVariables, between_cells=True)
async def list_variables(session: SessionContext, command: commands.ListVariables) -> Variables:
    kernel, name = await session.runner.ready(), command.name
    reply = await kernel.request_within(_INSPECT_SECONDS, {"op": "variables", "name": name})
    if name is not None and not reply["variables"]:
        raise RecoilError(
            ErrorCode.INVALID_ARGUMENT,
            f"Session {session.name!r} has no variable {name[:80]!r}.",
            "Leave out the name to list them.",
        )
    mask = session.services.masker.mask_preview
    listed = (
        Variable(*(mask(str(each[key])) for key in ("name", "type", "size", "preview")))
        for each in reply["variables"]
    )
    return Variables(tuple(listed), int(reply["total"]))


@handles(commands.Inspect)
async def inspect_variables(session: SessionContext, command: commands.Inspect) -> dict[str, Any]:
    return await inspect(session.runner, session.services.masker, command)


@handles(commands.SetValues, between_cells=True)
async def set_values(session: SessionContext, command: commands.SetValues) -> None:
    kernel = await session.runner.ready()
    state = State(session.timeline.state, None, session.timeline.state.env)
    await library_values.send(session.services, kernel, command.values, state)
    session.add_as_cell(state, f"# The host program set: {', '.join(command.values)}", command)


@handles(commands.GetValue, between_cells=True)
async def get_value(session: SessionContext, command: commands.GetValue) -> PackedValue:
    kernel = await session.runner.ready()
    return PackedValue(await library_values.fetch(session.services, kernel, command.name))


@handles(commands.SetEnv, between_cells=True)
async def set_env(session: SessionContext, command: commands.SetEnv) -> CommandResult:
    await session.update_env(command.env, checkpoint=True)
    return session.done(command, session_notices.env_set(names=list(command.env)))


@handles(commands.Save, between_cells=True)
async def save(session: SessionContext, command: commands.Save) -> CommandResult:
    name, saves = command.name, session.services.saves
    saves.check_new_name(name)
    cells = []
    with suppress(RecoilError, OSError):  # The variables matter more than a lost history.
        cells = codec.dump_answer(_CODE_HISTORY, await read_history(session, _CODE_HISTORY))
    kernel = await session.runner.ready()
    with transfers.transfer_file(session.services) as path:
        dumped = await transfers.dump(kernel, path, label=name)
        pickles = transfers.on_server(session.services, path)
        details = pickles, kernel.origin.version, session.timeline.state.env, dumped.names, cells
        size, previous = await asyncio.to_thread(saves.store, name, *details)
    saved = save_notices.saved(name=name, count=len(dumped.names), size=size)
    replaced = [save_notices.save_replaced(previous=previous)] if previous else []
    return session.done(
        command, saved, *replaced, *name_losses(checkpoint_notices.not_saved, dumped.lost)
    )


@handles(commands.Resume, between_cells=True)
async def resume(session: SessionContext, command: commands.Resume) -> CommandResult:
    name, timeline, saves = command.name, session.timeline, session.services.saves
    kernel = await session.runner.ready()
    before = timeline.state
    with transfers.transfer_file(session.services) as path:
        pickles = transfers.on_server(session.services, path)
        if env := await asyncio.to_thread(saves.fetch, name, pickles, kernel.origin.version):
            await session.update_env(env, checkpoint=False)
        cells = codec.load_answer(_CODE_HISTORY, await asyncio.to_thread(saves.cells, name))
        state = State(before, None, timeline.state.env)  # One step, for one undo.
        loaded = await transfers.load(kernel, path, state)
    session.services.masker.learn(loaded.variables)
    session.add_as_cell(state, f"# The variables saved as {name!r} were loaded here.", command)
    session.queue.archive.resumed[session.queue.archive.last_number] = cells
    resumed = save_notices.resumed(name=name, names=loaded.names)
    return session.done(command, resumed, *name_losses(checkpoint_notices.not_loaded, loaded.lost))
