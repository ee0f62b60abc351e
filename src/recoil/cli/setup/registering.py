"""Working out which entries to add, update and switch."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from recoil.cli.setup import entries, legacy
from recoil.cli.setup.changes import Action, EntryChange
from recoil.cli.setup.clients import SERVERS, Client, ConfigFile
from recoil.cli.setup.dialog import Dialog
from recoil.cli.setup.entries import Entry, EntryLocation
from recoil.cli.setup.record import SetupRecord
from recoil.config.documents import Document
from recoil.errors import ErrorCode, RecoilError

_ONLINE_TOOLSETS = ("mcp-code-executor", "python-executor", "py3repl")


@dataclass(frozen=True)
class Candidate:
    """An entry that is to start Recoil. With `toolset`, it starts an older server now."""

    slot: EntryLocation
    entry: Entry | None
    toolset: str | None = None

    @property
    def is_main(self) -> bool:
        return self.slot.name == entries.NAME

    def change(self, given: Mapping[str, object]) -> EntryChange:
        """The change that gives the entry these settings. Its two sides may be equal."""
        flags, entry = dict(given), self.entry or {}
        if self.is_main:
            if self.slot.place.project:
                flags["project"] = str(self.slot.place.project)
            variables = entries.location_variables()
        else:
            flags.pop("toolset", None)
            if self.slot.place.project:
                flags.pop("project", None)
            variables = legacy.variables_in_arguments(entry) if self.toolset else {}
        if self.toolset:
            flags = {"toolset": (self.toolset,), **flags}
        if self.entry is None and self.slot.client.names_transport:
            entry = {"type": "stdio"}
        after = entries.starting_recoil(entry, flags)
        if self.is_main:
            after = entries.with_defaults(after, self.slot.client)
        if variables:
            after["env"] = variables | entries.variables_of(entry)
        after = entries.with_passed_variables(after, self.slot.client)
        changed = Action.SWITCH if self.toolset else Action.UPDATE
        return EntryChange(
            Action.ADD if self.entry is None else changed, self.slot, self.entry, after
        )


class CandidateFinder:
    """Finds the entries to change in the clients' files, and reports unreadable files."""

    def __init__(self, dialog: Dialog, record: SetupRecord, project: Path | None) -> None:
        self._dialog = dialog
        self._record = record
        self._project = project
        self._read = cache(Document.read)
        self._reported: set[str] = set()

    def candidates(self, client: Client, *, in_project: bool) -> list[Candidate]:
        found = []
        try:
            found.append(self._main_entry(client, in_project))
        except RecoilError as error:
            self._reported.add(str(error))
            self._dialog.fail(f"{client.title} was left alone. {error}")
        user_places = () if in_project else client.user_places
        for place in (*user_places, *client.places_in(self._project)):
            try:
                for table in (place, *self._project_sections(place)):
                    found += self._other_entries(client, table)
            except RecoilError as error:
                if str(error) not in self._reported:
                    self._reported.add(str(error))
                    self._dialog.warn(f"A file of {client.title} was left alone. {error}")
        return found

    def _main_entry(self, client: Client, in_project: bool) -> Candidate:
        places = client.places_in(self._project) if in_project else list(client.user_places)
        if not places:
            cause = "It has no settings per project."
            raise RecoilError(ErrorCode.INVALID_ARGUMENT, cause, "Use --scope user.")
        slot = EntryLocation(client, self._preferred(places), entries.NAME)
        entry = self._document(slot.place).get(slot.keys)
        if entry is not None and not (isinstance(entry, dict) and entries.words_of(entry)):
            raise RecoilError(
                ErrorCode.INVALID_ARGUMENT,
                f"{slot} is not a server that the client starts.",
                "Rename or delete that entry, then run recoil setup again.",
            )
        return Candidate(slot, entry)

    def _preferred(self, places: Sequence[ConfigFile]) -> ConfigFile:
        """The file that has Recoil already, else one that is in use, else the first."""
        existing = [place for place in places if os.path.lexists(place.path)]
        for place in existing[1:]:
            with suppress(RecoilError):
                if entries.NAME in self._document(place).table(place.keys):
                    return place
        return (existing or places)[0]

    def _project_sections(self, place: ConfigFile) -> Iterator[ConfigFile]:
        """Claude Code's local scope: servers of one project, in the user's file."""
        if place.path.name == ".claude.json":
            for folder, section in self._document(place).table(["projects"]).items():
                if isinstance(section, dict) and isinstance(section.get(SERVERS[0]), dict):
                    yield ConfigFile(place.path, ("projects", folder, *SERVERS), Path(folder))

    def _other_entries(self, client: Client, place: ConfigFile) -> Iterator[Candidate]:
        """The older servers, and the entries that an earlier run switched."""
        for name, entry in self._document(place).table(place.keys).items():
            slot = EntryLocation(client, place, name)
            if name == entries.NAME or not isinstance(entry, dict):
                continue
            if toolset := legacy.toolset_replacing(name, entry):
                yield Candidate(slot, entry, toolset)
            elif entries.starts_recoil(entry) and self._record.of(place.path).find(slot):
                yield Candidate(slot, entry)

    def _document(self, place: ConfigFile) -> Document:
        return self._read(place.path, place.inside)


def offer_switch(dialog: Dialog, candidate: Candidate, given: Mapping[str, object]) -> bool:
    online = candidate.toolset in _ONLINE_TOOLSETS and "network" not in given
    also = " and, as before, the network" if online else ""
    dialog.say(
        f"\n{candidate.slot} starts {candidate.toolset}. Recoil can take its place in the sandbox,"
        f" with the same tools and variables{also}."
    )
    return dialog.confirm("Switch it to Recoil?", default=True)
