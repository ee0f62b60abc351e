"""Planning `setup --remove`: undoing what the record holds, without losing later edits."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from recoil.cli.setup.changes import Action, EntryChange
from recoil.cli.setup.clients import Client, ConfigFile, known_clients
from recoil.cli.setup.dialog import Dialog
from recoil.cli.setup.entries import Entry, EntryLocation, starts_recoil
from recoil.cli.setup.hooks import read_entry
from recoil.cli.setup.record import EntryRecord, SetupRecord
from recoil.config.documents import Document
from recoil.errors import RecoilError

# Clients add other fields by themselves, such as the tools that the user has approved.
_LAUNCH_FIELDS = ("command", "args", "env")


def recorded_slots(
    record: SetupRecord, clients: Sequence[Client], project: Path | None
) -> Iterator[tuple[EntryLocation, EntryRecord]]:
    """Yield the recorded entries in the files of `clients`, or all if no client is named."""
    known = {client.name: client for client in known_clients()}
    places = [place for c in clients for place in (*c.user_places, *c.places_in(project))]
    files = {os.path.realpath(place.path) for place in places}
    for file in record.files:
        for noted in file.entries:
            client = known.get(noted.client)
            if client and (
                not clients or client in clients or os.path.realpath(file.path) in files
            ):
                place = ConfigFile(file.path, noted.keys[:-1], noted.project)
                yield EntryLocation(client, place, noted.keys[-1]), noted


def plan_removal(
    dialog: Dialog, recorded: Sequence[tuple[EntryLocation, EntryRecord]]
) -> tuple[list[EntryChange], list[EntryLocation]]:
    """The changes, and the slots that no longer start Recoil and need only be forgotten."""
    changes, gone = [], []
    for slot, noted in recorded:
        try:
            entry = read_entry(Document.read(slot.place.path, slot.place.inside), slot)
        except RecoilError as error:
            dialog.fail(f"{slot.client.title} was left alone. {error}")
            continue
        if slot.is_hooks and entry:
            changes.append(EntryChange(Action.REMOVE, slot, entry, None))
        elif not (isinstance(entry, dict) and starts_recoil(entry)):
            gone.append(slot)
        elif _was_edited(entry, noted) and not dialog.confirm(
            f"{slot} was edited after setup wrote it. Undo it all the same?", default=False
        ):
            dialog.fail(
                f"{slot} was edited after setup wrote it, so it was left alone."
                " To undo it all the same, run recoil setup --remove without --yes."
            )
        elif noted.before is None:
            changes.append(EntryChange(Action.REMOVE, slot, entry, None))
        else:
            restored = {k: v for k, v in (entry | noted.before).items() if v is not None}
            changes.append(EntryChange(Action.RESTORE, slot, entry, restored))
    return changes, gone


def _was_edited(entry: Entry, noted: EntryRecord) -> bool:
    """Whether undoing would overwrite something that setup did not write."""
    fields = _LAUNCH_FIELDS if noted.before is None else noted.after
    return any((entry.get(key) or None) != (noted.after.get(key) or None) for key in fields)
