"""One run of setup: find the clients, ask, show the changes, write them, and try the server."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from recoil.base.paths import Paths
from recoil.cli.setup import entries, hooks, questions
from recoil.cli.setup.changes import Action, EntryChange, explain, show
from recoil.cli.setup.clients import Client
from recoil.cli.setup.dialog import Dialog
from recoil.cli.setup.entries import Entry, EntryLocation
from recoil.cli.setup.record import RecordFile
from recoil.cli.setup.registering import Candidate, CandidateFinder, offer_switch
from recoil.cli.setup.removing import plan_removal, recorded_slots
from recoil.cli.setup.writing import ClientFileWriter
from recoil.config.documents import Document
from recoil.errors import ErrorCode, RecoilError


class Wizard:
    """Registers or removes Recoil. `given` has the flags of `recoil serve` that the user gave."""

    def __init__(self, dialog: Dialog, paths: Paths, given: Mapping[str, object]) -> None:
        self.folder = paths.data / "setup"
        self._record = RecordFile(self.folder)
        self.writer = ClientFileWriter(dialog, self._record, paths.audit)
        self._dialog = dialog
        self._given = questions.checked_flags(given)
        self._project = _project(self._given)

    def register(
        self,
        clients: Sequence[Client],
        *,
        in_project: bool,
        switch: bool,
        check: bool,
        with_hooks: bool,
    ) -> None:
        dialog = self._dialog
        if in_project and self._project is None:
            cause = "--scope project needs a project, and this is / or the home folder."
            next_step = "Change to the project's folder, or name it with --project."
            raise RecoilError(ErrorCode.INVALID_ARGUMENT, cause, next_step)
        if in_project:
            self._given["project"] = str(self._project)
        finder = CandidateFinder(dialog, self._record.read(), self._project)
        clients = clients or questions.choose_clients(dialog, self._project)
        candidates = [
            candidate
            for client in clients
            for candidate in finder.candidates(client, in_project=in_project)
            if switch or not candidate.toolset
        ]
        if not candidates:
            return
        planned = self._plan(candidates)
        of_hooks = list(self._plan_hooks(clients, planned, in_project, is_asked_for=with_hooks))
        offered = [each for each in of_hooks if each.action is Action.ADD and not with_hooks]
        planned |= {each.slot.identity: each for each in of_hooks if each not in offered}
        if flaw := entries.installation_flaw(_project(self._given)):
            dialog.warn(
                f"{flaw} Better: install it with uv tool install, and run that recoil setup."
            )
        changes = [change for change in planned.values() if change.before != change.after]
        if not self._apply(changes):
            return
        if offered and questions.wants_hooks(dialog, [each.slot.client for each in offered]):
            self._apply(offered)
        for candidate in candidates if check else ():
            change = planned.get(candidate.slot.identity)
            if change and (change.before == change.after or change in self.writer.written):
                self._try(candidate.slot, change.after or {})
        if titles := dict.fromkeys(change.slot.client.title for change in self.writer.written):
            dialog.say(f"\nRestart {', '.join(titles)} to load Recoil. Undo: recoil setup --remove")

    def remove(self, clients: Sequence[Client], *, only_hooks: bool) -> None:
        slots = recorded_slots(self._record.read(), clients, self._project)
        recorded = [(slot, noted) for slot, noted in slots if slot.is_hooks or not only_hooks]
        if not recorded:
            self._dialog.say("Nothing to remove: setup has no record of an entry.")
            return
        changes, gone = plan_removal(self._dialog, recorded)
        for slot in gone:
            self._dialog.say(f"{slot} no longer starts Recoil.")
        if self._apply(changes) and gone:
            record = self._record.read()
            for slot in gone:
                record.of(slot.place.path).forget(slot)
            self._record.write(record)

    def _plan(self, candidates: Sequence[Candidate]) -> dict[tuple[str, ...], EntryChange]:
        """One change for each entry, however many clients read it."""
        dialog = self._dialog
        again = any(entries.starts_recoil(c.entry or {}) for c in candidates)
        given = self._given = questions.choose_access(dialog, self._given, again)
        mode = str(given.get("sandbox", "auto" if any(map(_needs_sandbox, candidates)) else "off"))
        if questions.must_turn_sandbox_off(dialog, mode):
            given["sandbox"] = "off"
        distinct: dict[tuple[str, ...], Candidate] = {}
        for candidate in candidates:
            distinct.setdefault(candidate.slot.identity, candidate)
        planned = {}
        for identity, candidate in distinct.items():
            if not candidate.toolset or offer_switch(dialog, candidate, given):
                try:
                    planned[identity] = candidate.change(given)
                except RecoilError as error:
                    dialog.fail(f"{candidate.slot} was left alone. {error}")
        return planned

    def _plan_hooks(
        self,
        clients: Sequence[Client],
        planned: Mapping[tuple[str, ...], EntryChange],
        in_project: bool,
        *,
        is_asked_for: bool,
    ) -> Iterator[EntryChange]:
        """Yield the change that would add or update the hooks of each client that can have any."""
        dialog, present = self._dialog, {}
        servers = {c.slot.client: c.after for c in planned.values() if c.slot.name == entries.NAME}
        for client in clients:
            if not client.hook_files or sys.platform == "win32":
                if is_asked_for:
                    dialog.warn(f"Recoil has no hooks for {client.title} on this system.")
            elif client in servers:
                slot = hooks.location(client, self._project if in_project else None)
                try:
                    document = Document.read(slot.place.path, slot.place.inside)
                    present[slot] = hooks.read_entry(document, slot)
                except RecoilError as error:
                    if is_asked_for:
                        dialog.fail(f"{client.title} got no hooks. {error}")
        for slot, entry in present.items():
            wanted = hooks.wanted(slot.client, entries.flags_of(servers[slot.client] or {}))
            yield EntryChange(Action.UPDATE if entry else Action.ADD, slot, entry, wanted)

    def _apply(self, changes: Sequence[EntryChange]) -> bool:
        """Show the changes and make them. False if the run is to stop there."""
        dialog = self._dialog
        for change in changes:
            show(dialog, change)
        dialog.say()
        for line in dict.fromkeys(line for change in changes for line in explain(change)):
            dialog.say(line)
        if not changes:
            dialog.say("Nothing to change.")
        elif dialog.dry_run:
            dialog.say("Dry run: nothing was changed.")
        elif dialog.confirm("Make these changes?", default=True):
            self.writer.write(changes)
        else:
            dialog.say("Nothing was changed.")
            return False
        return not dialog.dry_run

    def _try(self, slot: EntryLocation, entry: Entry) -> None:
        from recoil.cli.setup import trial  # The SDK takes most of a second to import.

        dialog = self._dialog
        if reason := self._reason_not_to_start(slot, entry):
            dialog.warn(f"{slot} was not started: {reason}.")
            return
        dialog.say(f'Starting "{slot.name}" as {slot.client.title} would...')
        try:
            answer, *notices = trial.run_cell(trial.launch_of(slot, entry, self._project))
        except RecoilError as error:
            dialog.fail(f"{slot} is registered, but ran no cell:\n{error.cause}\n{error.next_step}")
            return
        dialog.say(f"  It works: a cell printed {answer}.", "green")
        for notice in notices:
            dialog.say(f"  {notice}")

    def _reason_not_to_start(self, slot: EntryLocation, entry: Entry) -> str | None:
        if entry.get("disabled") is True or entry.get("enabled") is False:
            return "it is disabled"
        if slot.place.project and not os.path.isdir(slot.place.project):
            return "its project is not there"
        if "${input:" in str(entry):
            return "it has a value that the client asks for"
        # Code, or whoever published the project, can write this file; and one variable or flag
        # is enough to run anything outside the sandbox.
        if slot.place.inside and self._has_foreign_settings(entry):
            question = f"{slot} has settings that came with the project. Start it with them?"
            if not self._dialog.confirm(question, default=False):
                return "it has settings that came with the project, which you have not confirmed"
        return None

    def _has_foreign_settings(self, entry: Entry) -> bool:
        flags, harmless = entries.flags_of(entry).items(), ("toolset", "keep_seconds")
        return (
            not entry.keys() <= {"type", "command", "args", "env", *entries.CODEX_KEYS}
            or entries.variables_of(entry) not in ({}, entries.location_variables())
            or any(self._given.get(key) != value for key, value in flags if key not in harmless)
        )


def _project(given: Mapping[str, object]) -> Path | None:
    """The project whose client files are read. None for the home folder and those above it."""
    folder = Path(str(given.get("project", "."))).resolve()
    return None if Path.home().resolve().is_relative_to(folder) else folder


def _needs_sandbox(candidate: Candidate) -> bool:
    with suppress(RecoilError):
        return entries.flags_of(candidate.entry or {}).get("sandbox") != "off"
    return True
