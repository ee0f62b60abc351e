"""What to do about a failure, where Recoil knows better than the error says."""

import asyncio
from contextlib import suppress
from itertools import islice

from recoil.environments.resolver import ResolvedEnvironment
from recoil.errors import RecoilError
from recoil.masking import Masker
from recoil.model.notices import Notice
from recoil.model.notices import environments as environment_notices
from recoil.model.notices import saves as save_notices
from recoil.model.results import CellError
from recoil.output.transcript import Transcript
from recoil.sessions.cells.cell import Cell
from recoil.sessions.memory.timeline import Timeline
from recoil.sessions.services import Services

_EXAMINED_CHARS = 8000
_NEW_SESSION_CELLS = 10
# Code that went well may have printed the error of a program that it started. Its output is read
# only if it has one of these. A regex would be slower.
_SIGNS = (
    *("denied", "read-only file", "no such file", "not a git repo", "recoil sandbox"),
    *("resol", "unreachable", "connect", "not known", "dns error", "eai_again", "dial tcp"),
    *("not found", "config file", "bad system call", "sigsys"),
)


def read_error(sent: object, masker: Masker) -> CellError:
    """The exception that a kernel or a script has reported, masked. Code can forge the report."""
    found = sent if isinstance(sent, dict) else {}
    line, name = found.get("line"), found.get("name")
    return CellError(
        masker.mask(str(found.get("type"))),
        masker.mask_preview(str(found.get("message"))),
        line if isinstance(line, int) else None,
        masker.mask(name) if isinstance(name, str) else None,
    )


async def advise_cell(
    services: Services, timeline: Timeline, cell: Cell, sent: object
) -> Notice | None:
    """A notice that explains why a cell failed, if Recoil knows.

    `sent` is the kernel's report of the cell's exception, if it raised one.
    """
    if cell.error is None and not looks_blocked(cell.transcript):
        return None
    assert timeline.origin
    prepared, error = timeline.origin.prepared, cell.error
    missing = error.name if error and error.type == "NameError" else None
    if missing and (save := await _save_with(missing, services, timeline, cell.session)):
        return save
    advice = advise(services, prepared, cell.transcript, cell.command.code, error, sent)
    if advice and advice.is_a(environment_notices.missing_import):
        with suppress(RecoilError):
            old, new = prepared.environment, (await timeline.find_environment()).environment
            if new.prefix != old.prefix:
                return environment_notices.environment_moved(old=old.name, new=new.name)
    return advice


def looks_blocked(output: Transcript) -> bool:
    output.finish()
    return any(map(output.tail(_EXAMINED_CHARS).lower().__contains__, _SIGNS))


def advise(
    services: Services,
    prepared: ResolvedEnvironment,
    output: Transcript,
    code: str,
    error: CellError | None,
    sent: object,
) -> Notice | None:
    """A notice that explains why a cell or a script failed, if Recoil knows.

    `sent` is the raw report of `error`. A script can fail without one.
    """
    if error and error.type == "ModuleNotFoundError" and error.name:
        from recoil.environments.installed.missing_imports import missing_import_advice

        return missing_import_advice(error.name, prepared.environment)
    output.finish()
    end, details = output.log.length, None
    if isinstance(sent, dict):
        with suppress(RecursionError):
            details = services.masker.mask_data(sent.get("details"))
        end = end if output.result_start is None else output.result_start
    printed = output.log.read(max(0, end - _EXAMINED_CHARS), end)
    return services.access.diagnose(printed, prepared.launch.cwd, code, raised=details)


async def _save_with(
    name: str, services: Services, timeline: Timeline, session: str
) -> Notice | None:
    """A notice of a save that has the missing variable, for a session that is still new."""
    if next(islice(timeline.state.cells(), _NEW_SESSION_CELLS, None), None):
        return None
    saves = await asyncio.to_thread(services.saves.listing)
    found = [save.name for save in saves if name in save.variables]
    found.sort(key=lambda save: f"-{session}-" not in save)  # Its own kept save comes first.
    return save_notices.name_in_save(name=name, save=found[0], session=session) if found else None
