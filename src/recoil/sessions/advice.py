"""What to do about a failure, where Recoil knows better than the error says."""

import asyncio
import re
from contextlib import suppress
from itertools import islice

from recoil.environments.environment import Environment
from recoil.environments.resolver import ResolvedEnvironment
from recoil.errors import RecoilError
from recoil.model.notices import Notice, notice
from recoil.output.transcript import Transcript
from recoil.sessions.cell import Cell
from recoil.sessions.services import Services
from recoil.sessions.timeline import Timeline

_EXAMINED_CHARS = 8000
_NEW_SESSION_CELLS = 10
# As the interpreter itself says it, after `python FILE` or `python -m MODULE`.
_MISSING_MODULE = re.compile(r"No module named '?([\w.]+)'?\s*\Z")


async def advise_cell(
    services: Services, timeline: Timeline, cell: Cell, destination: str
) -> Notice | str | None:
    """`destination` is where a failed connection was going, which socket errors do not say."""
    assert timeline.origin
    prepared, error = timeline.origin.prepared, cell.error
    if error and error.type == "ModuleNotFoundError" and error.name:
        advice = _about_import(error.name, prepared.environment)
        with suppress(RecoilError):
            old, new = prepared.environment, (await timeline.find_environment()).environment
            if advice and new.prefix != old.prefix:
                return notice("environment_moved", old=old.name, new=new.name)
        return advice
    if save := await _save_with_missing_name(services, timeline, cell):
        return save
    text = f"{_end_of(cell.transcript)}\n{destination}"
    return services.access.diagnose(
        text, prepared.launch.cwd, cell.command.code, failed=bool(error)
    )


def advise_script(
    services: Services, prepared: ResolvedEnvironment, stderr: Transcript, code: str, failed: bool
) -> Notice | str | None:
    text = _end_of(stderr)
    if failed and (missing := _MISSING_MODULE.search(text)):
        return _about_import(missing[1], prepared.environment)
    return services.access.diagnose(text, prepared.launch.cwd, code, failed=failed)


async def _save_with_missing_name(
    services: Services, timeline: Timeline, cell: Cell
) -> Notice | None:
    """In a new session, a missing name may be one that was there before a restart."""
    name = cell.error.name if cell.error and cell.error.type == "NameError" else None
    if not name or next(islice(timeline.state.cells(), _NEW_SESSION_CELLS, None), None):
        return None
    saves = await asyncio.to_thread(services.saves.listing)
    found = [save.name for save in saves if name in save.variables]
    found.sort(key=lambda save: f"-{cell.session}-" not in save)  # Its own kept save comes first.
    return notice("name_in_save", name=name, save=found[0], session=cell.session) if found else None


def _about_import(module: str, environment: Environment) -> Notice | None:
    from recoil.environments.installed.missing_imports import missing_import_advice

    return missing_import_advice(module, environment)


def _end_of(transcript: Transcript) -> str:
    transcript.finish()
    return transcript.tail(_EXAMINED_CHARS)
