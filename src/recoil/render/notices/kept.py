"""The words for sessions that outlive their client."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from recoil.base.text import counted, shorten_list
from recoil.model.notices import calls as call_notices
from recoil.model.notices import cells as cell_notices
from recoil.model.notices import kept as kinds
from recoil.model.notices import saves as save_notices
from recoil.model.results import call_text
from recoil.render.notices import Wording, word

_LISTED_NAMES = 8


def _names(sessions: Sequence[str]) -> str:
    return shorten_list(map(repr, sessions), _LISTED_NAMES)


def _continued(sessions: Sequence[str], went_on: Mapping[str, int], shell: bool) -> str:
    said = [f"Continuing the kept sessions of an earlier connection: {_names(sessions)}."]
    for session, cell in list(went_on.items())[:_LISTED_NAMES]:
        poll = (
            "`recoil run` with no code"
            if shell
            else call_text("python", session=session, cell=cell)
        )
        said.append(f"Cell {cell} went on meanwhile: {poll} has its output.")
    clean = "recoil stop" if shell else call_text("session", action="restart")
    return " ".join([*said, f"To start clean: {clean}."])


def _save(
    session: str, name: str = "", days: int = 0, remarks: Sequence[str] = (), failure: str = ""
) -> str:
    if failure:
        return f"The variables of {session!r} could not be saved: {failure}"
    resume = word(call_notices.resume_call(name=name))
    saved = f"The variables of {session!r} are saved for {counted(days, 'day')}: {resume}."
    return " ".join([saved, *remarks])


def _ended(reason: str, saves: Mapping[str, Mapping[str, Any]]) -> str:
    each = [_save(session, **save) for session, save in list(saves.items())[:_LISTED_NAMES]]
    if len(saves) > _LISTED_NAMES:
        each.append(f"{call_text('session', action='list')} has the other saves.")
    return " ".join([f"Earlier sessions have ended, since {reason}.", *each])


# For those who have `recoil run`, and no tools.
SHELL_WORDING: Wording = {
    call_notices.resume_call: "`recoil run --resume {name}`",
    save_notices.name_in_save: lambda name, save, session: (
        f"A save has `{name}`: `recoil run --resume {shlex.quote(save)}`."
    ),
    cell_notices.waits_for_input: "",
}


WORDING: Wording = {
    kinds.kept_continued: _continued,
    kinds.kept_save: _save,
    kinds.kept_ended: _ended,
    kinds.kept_lost: lambda sessions: (
        f"The process that kept {_names(sessions)} was killed, and the variables are gone."
    ),
}
