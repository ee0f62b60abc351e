"""The words for saving and resuming variables."""

from collections.abc import Sequence

from recoil.base.text import counted
from recoil.model.notices import saves as kinds
from recoil.model.results import call_text
from recoil.render.notices import Wording

_LISTED_NAMES = 40


def _resumed(name: str, names: Sequence[str]) -> str:
    listed = ": " + ", ".join(names[:_LISTED_NAMES]) if names else ""
    return f"Resumed {counted(len(names), 'variable')} from {name!r}{listed}."


def _in_save(name: str, save: str, session: str) -> str:
    resume = call_text("session", action="resume", session=session, name=save)
    return f"Save {save!r} has `{name}`: {resume}."


WORDING: Wording = {
    kinds.saved: lambda name, count, size: (
        f"Saved {counted(count, 'variable')} as {name!r} ({size:,} bytes)."
    ),
    kinds.save_replaced: lambda previous: (
        f"It replaced an earlier save, which is kept as {previous!r} until this one is replaced."
    ),
    kinds.resumed: _resumed,
    kinds.name_in_save: _in_save,
}
