"""A change to one entry, and how it is shown."""

import difflib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from recoil.cli.setup.dialog import Dialog
from recoil.cli.setup.entries import NAME, Entry, EntryLocation, flags_of, variables_of
from recoil.cli.setup.legacy import variables_in_arguments
from recoil.config.documents import syntax_of
from recoil.masking import Masker

_COLOURS = {"+": "green", "-": "red"}


class Action(StrEnum):
    """What a change does. SWITCH replaces an older server with Recoil, and RESTORE undoes that."""

    ADD = "add"
    UPDATE = "update"
    SWITCH = "switch"
    REMOVE = "remove"
    RESTORE = "restore"


@dataclass(frozen=True)
class EntryChange:
    """One entry before and after a change. None means that there is no entry."""

    action: Action
    slot: EntryLocation
    before: Entry | None
    after: Entry | None

    @property
    def undoes(self) -> bool:
        return self.action in (Action.REMOVE, Action.RESTORE)


def show(dialog: Dialog, change: EntryChange) -> None:
    """Print a change as a diff of the entry alone, since the lines around it may hold secrets."""
    slot = change.slot
    dialog.say(f"\n{slot.client.title}: {change.action} {slot}")
    before, after = (_lines(slot, entry) for entry in (change.before, change.after))
    for line in difflib.ndiff(before, after):
        if not line.startswith("?"):
            dialog.say(f"  {line}", _COLOURS.get(line[0]))


def explain(change: EntryChange) -> Iterator[str]:
    """Yield the effects of a change that its diff does not show."""
    if change.slot.is_hooks and not change.undoes:
        yield (
            "The hooks keep a copy of each project that you open, and record what the client's own"
            " commands and edits change. See `recoil changes` and `recoil revert`."
        )
        yield from filter(None, [change.slot.client.hook_advice])
    if change.undoes or change.slot.name != NAME:
        return
    if seconds := flags_of(change.after or {}).get("keep_seconds"):
        yield (
            f"With --keep-seconds, sessions and their cells go on for {seconds:.0f} seconds after "
            "the client closes. `recoil sessions` lists them, and `recoil stop` ends them."
        )
    if advice := change.slot.client.advice:
        yield advice


def masker_for(entry: Entry) -> Masker:
    masker = Masker()
    masker.learn(os.environ)
    masker.learn(variables_in_arguments(entry))
    masker.learn({name: str(value) for name, value in variables_of(entry).items()})
    return masker


def _lines(slot: EntryLocation, entry: Entry | None) -> list[str]:
    if entry is None:
        return []
    text = syntax_of(slot.place.path).render(slot.keys, entry)
    return masker_for(entry).mask(text).splitlines()
