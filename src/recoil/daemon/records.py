"""A kept runtime's note of what it holds, and its saves, which its successor tells the agent of.

Format 1 is a JSON object with `version`, `pid`, `folder` and `sessions` (their names). A runtime
that has ended in good order adds `ended` (the reason) and `saves` (each session's, or the failure),
and may add `unheard` (notices of what the user did, which no agent has been given).
"""

import asyncio
import json
import os
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from recoil.base import atomic
from recoil.core import RuntimeCore
from recoil.daemon import link
from recoil.daemon.link import Message
from recoil.errors import RecoilError
from recoil.model import commands
from recoil.model.notices import Notice
from recoil.model.notices import kept as kept_notices
from recoil.render.notices import word_all
from recoil.sessions.interface import Session
from recoil.sessions.variables.saves import Saves

VERSION = 1
_DAY_SECONDS = 24 * 3600
_STALE_SECONDS = 30 * _DAY_SECONDS
_SAVE_NAME = re.compile(r"kept-.*-\d{8}-\d{4}-[0-9a-f]{4}")


def write(stem: str, folder: str, sessions: list[str], **end: object) -> None:
    record = {"version": VERSION, "pid": os.getpid(), "folder": folder, "sessions": sessions, **end}
    atomic.write_text(Path(stem + link.RECORD), json.dumps(record), private=True)


async def save_all(runtime: RuntimeCore) -> dict[str, Message]:
    """Stop each session's cells and save its variables. Empty sessions are left out."""
    store, days = runtime.services.saves, max(runtime.settings.history_days, 1)
    # Nobody asked for them, and each may be as large as a session's memory.
    with suppress(OSError):
        for old in store.listing():
            if _SAVE_NAME.fullmatch(old.name) and old.saved_at < time.time() - days * _DAY_SECONDS:
                store.path(old.name).unlink()
    sessions = runtime.registry.sessions()
    saves = await asyncio.gather(*(_save(session, store, days) for session in sessions))
    return {session.name: save for session, save in zip(sessions, saves, strict=True) if save}


async def _save(session: Session, store: Saves, days: int) -> Message | None:
    stem = re.sub(r"[^\w.-]", "_", session.name)[:30]
    name = f"kept-{stem}-{time.strftime('%Y%m%d-%H%M')}-{secrets.token_hex(2)}"
    remarks = ["Its running cell was interrupted first."] if session.busy else []
    try:
        await session.send(commands.Interrupt())
        if not (await session.info()).cells:
            return None
        saved, *losses = (await session.send(commands.Save(name))).notices
        if not saved.fields["count"] and not losses:
            store.path(name).unlink()
            return None
    except Exception as error:
        return {"failure": RecoilError.wrapping(error).cause}
    return {"name": name, "days": days, "remarks": [*remarks, *word_all(losses)]}


def endings(runtimes: str, folder: str) -> Iterator[tuple[str, list[Notice]]]:
    """For each ended runtime of `folder`, the stem of its record and the notices that it left."""
    for stem in link.files_in(runtimes, link.RECORD):
        record = link.read_record(stem)
        try:
            is_stale = os.stat(stem + link.RECORD).st_mtime < time.time() - _STALE_SECONDS
            is_ours = record.get("folder") == folder and record.get("version") == VERSION
            if not (is_ours or is_stale):
                continue
            if "ended" not in record and (connection := link.connect(stem)):
                connection.close()
                continue
            if "ended" not in record and link.is_on_another_host(stem) and not is_stale:
                continue  # It may still be running there.
        except OSError:
            continue
        if not is_ours or not record["sessions"]:
            link.remove(stem + link.RECORD)
        elif "ended" in record:
            ended = kept_notices.kept_ended(reason=record["ended"], saves=record["saves"])
            yield stem, [*(Notice(**said) for said in record.get("unheard", ())), ended]
        else:
            yield stem, [kept_notices.kept_lost(sessions=record["sessions"])]
