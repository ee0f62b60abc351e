"""`changes` for a fork: all that differs from where the fork began."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from recoil.base.text import counted
from recoil.file_undo.history import FileHistory
from recoil.file_undo.scope import ENVIRONMENTS
from recoil.forks.changes import at_or_under, diff, listed_changes
from recoil.forks.kept import list_forks
from recoil.forks.stored import StoredFork
from recoil.model.command_result import CommandResult, Excerpt
from recoil.model.commands import DEFAULT_SESSION, ListChanges
from recoil.model.notices import forks as notices
from recoil.model.results import KeptFork
from recoil.render.replies import change_line, first_page, page_chars
from recoil.sessions.forks.own_files import store_of
from recoil.sessions.interface import Session
from recoil.sessions.services import Services


def ended_fork(services: Services, name: str) -> StoredFork | None:
    """The kept fork with this id, or else the latest of this name. It blocks."""
    forks = [fork for fork in list_forks(store_of(services)) if fork.record.ended]
    return next((fork for fork in reversed(forks) if name in (fork.id, fork.record.name)), None)


def kept_forks(services: Services) -> tuple[KeptFork, ...]:
    """The ended forks that have changes left to adopt. It blocks."""
    records = (fork.record for fork in list_forks(store_of(services)))
    return tuple(KeptFork(r.name, r.unadopted, r.ended) for r in records if r.ended and r.unadopted)


async def review_by_name(
    services: Services, sessions: Iterable[Session], session: str | None, command: ListChanges
) -> CommandResult | None:
    """Answer a `changes` whose `name` is a fork's, or whose `session` is a fork that has ended.

    None if it is neither. A checkpoint of the same name goes first.
    """
    if command.cell or command.since is not None or command.step_ids:
        return None
    live = {each.name: each for each in sessions}
    asker, wanted = live.get(session or DEFAULT_SESSION), command.name or session
    if not wanted or (asker and command.name in (await asker.info()).checkpoints):
        return None
    if wanted in live:
        is_fork = command.name and (await live[wanted].info()).own_files
        return await live[wanted].send(replace(command, name=None)) if is_fork else None
    fork = await asyncio.to_thread(ended_fork, services, wanted)
    return await asyncio.to_thread(review, services, fork, wanted, command) if fork else None


def review(services: Services, fork: StoredFork, name: str, command: ListChanges) -> CommandResult:
    """A page of the list of the fork's changes, or of one file's diff. It blocks."""
    services.resolver.learn_secrets(services.settings.project)
    lines = _lines(services.workspace.history.reader, fork, command.path)
    if not lines:
        return CommandResult(notices=(notices.fork_unchanged(name=name),))
    room = page_chars(services.settings.max_output_chars, 2, command.path or "")
    shown = first_page(lines[command.offset :], room)
    end, text = command.offset + len(shown), "\n".join(shown)
    more = max(0, len(lines) - end)
    said = notices.fork_changes(name=name, path=command.path, offset=end, more=more)
    return CommandResult(notices=(said,), output=(Excerpt(0, len(text), text),))


def _lines(history: FileHistory, fork: StoredFork, path: str | None) -> list[str]:
    top, changes = history.project, listed_changes(fork)
    if path:
        top, changes = at_or_under(changes, history.project, path)
        if [each.path for each in changes] == [top]:
            return diff(fork, changes[0], history).splitlines()
    # One commit or one install makes many files, so those are listed only when `path` names them.
    folded = Counter[Path]()
    lines = []
    for change in changes:
        if (folder := _tool_folder(change.path)) and not top.is_relative_to(folder):
            folded[folder] += 1
        else:
            listed = change.as_change()
            lines.append(change_line(history.name(listed.path), listed.kind, True, None))
    counts = ((history.name(f"{folder}/"), count) for folder, count in folded.items())
    return lines + [f"{counted(count, 'change')} in {name}" for name, count in counts]


def _tool_folder(path: Path) -> Path | None:
    """The repository's `.git`, or the environment, that `path` lies in."""
    folders = (each for each in reversed(path.parents) if each.name in (".git", *ENVIRONMENTS))
    return next(folders, None)
