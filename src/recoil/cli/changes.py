"""`recoil changes` and `recoil revert`: what code did to a project's files. No server is needed."""

import sys
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

import click

from recoil.audit import AuditLog
from recoil.audit.calls import AuditedCall
from recoil.audit.search import parse_time
from recoil.base.paths import Paths
from recoil.base.text import counted
from recoil.cli.options import project_option
from recoil.cli.terminal import printable, say
from recoil.config.location import project_folder, workspace
from recoil.errors import ErrorCode, RecoilError
from recoil.file_undo.changes import worth_listing
from recoil.file_undo.history import (
    FileHistory,
    brief,
    open_history,
    revert_step,
    with_unfinished_reverts,
)
from recoil.file_undo.steps import Selection, Step, time_of
from recoil.file_undo.versions import is_file
from recoil.forks.changes import listed_changes
from recoil.forks.kept import list_forks
from recoil.forks.stored import ForkStore
from recoil.masking import Masker
from recoil.model.notices import files as notices
from recoil.model.notices import forks as fork_notices
from recoil.render.notices import word
from recoil.render.notices.files import author
from recoil.render.replies import change_line


def _choosing_changes(command: Callable[..., Any]) -> Callable[..., Any]:
    since = "Everything from this ID of a change or a prompt on, or since a time such as 2h."
    for parameter in (
        click.option("--owner", metavar="NAME", help="Whose changes, on a hosted server."),
        project_option,
        click.option("--path", metavar="PATH", help="One file or folder, from the project."),
        click.option("--since", metavar="WHEN", help=since),
        click.argument("change", required=False),
    ):
        command = parameter(command)
    return command


def _history_of(project: str | None, owner: str | None) -> FileHistory:
    paths = Paths.locate().for_owner(owner) if owner else Paths.locate()
    in_workspace = owner and not project
    folder = workspace(paths).values["project"] if in_workspace else project_folder(paths, project)
    history = open_history(paths, folder)
    history.compare_for_open_steps()
    return history


def _choose(history: FileHistory, change: str | None, since: str | None) -> Selection:
    """The step that has the id `change`, all steps since `since`, or else the latest."""
    if change and since:
        raise click.UsageError("Give either CHANGE or --since.")
    steps = history.steps()
    by_id = {step.id: step for step in steps}
    if since:
        is_id = since in by_id or any(step.prompt_id == since for step in steps)
        start = time_of(since) if is_id else _moment(history, since)
        return Selection([step for step in steps if step.time >= start])
    if change and (of_prompt := [step for step in steps if step.prompt_id == change]):
        return Selection(of_prompt)
    if change and change not in by_id:
        raise _unknown(history, f"change {change[:80]!r}")
    chosen = [by_id[change]] if change else [step for step in steps if step.is_listed][:1]
    return with_unfinished_reverts(chosen, steps)


def _moment(history: FileHistory, since: str) -> float:
    try:
        return parse_time(since).timestamp()
    except (RecoilError, ValueError):
        raise _unknown(history, f"change, or time such as 2h, called {since[:80]!r}") from None


def _unknown(history: FileHistory, what: str) -> RecoilError:
    cause = f"There is no {what} in {history.project}."
    return RecoilError(ErrorCode.INVALID_ARGUMENT, cause, "`recoil changes --all` lists them.")


def _title(step: Step) -> str:
    by = author(step.name or step.session, step.cell, step.kind in ("revert", "move"))
    if step.kind == "tool":
        by = f"{by}, {step.title}"
    return _dated(step.id, by)


def _dated(step_id: str, text: str) -> str:
    moment = datetime.fromtimestamp(time_of(step_id))
    return printable(f"{step_id}  {moment:%Y-%m-%d %H:%M:%S}  {text}")


def _show(history: FileHistory, selection: Selection, path: str | None) -> None:
    listed = [step for step in selection.steps if step.is_listed] or selection.steps
    heading = _title(listed[-1])
    if not selection.is_explicit:
        heading = f"The net change by {counted(len(listed), 'step')}, from {heading}"
    click.secho(heading, bold=True)
    for each in worth_listing(history.changes(selection, path)):
        click.echo(f"  {change_line(each.path, each.kind, each.kept, each.to)}")


@click.command("changes")
@_choosing_changes
@click.option("--all", "every", is_flag=True, help="List every change on record, newest first.")
@click.option("--old", is_flag=True, help="Print the old contents of --path, unmasked.")
def command(
    change: str | None,
    since: str | None,
    path: str | None,
    project: str | None,
    owner: str | None,
    every: bool,
    old: bool,
) -> None:
    """Show what the latest step, or CHANGE, did to files. With --path, show a diff."""
    history = _history_of(project, owner)
    if old and not path:
        raise click.UsageError("--old needs --path.")
    selection = _choose(history, change, since)
    if not (change or path):
        _list_kept_forks(history, owner)
    if not selection.steps:
        say(
            f"No change to a file is on record in {history.project}"
            + (" since then." if since else ".")
        )
    elif every:
        _list_all(history, selection.steps if since else history.steps(), path)
    elif path and old:
        _print_old(history, selection, path)
    elif path and (diff := history.diff_if_file(selection, path)) is not None:
        click.echo("\n".join(map(printable, diff.splitlines())))
    else:
        _show(history, selection, path)


def _list_kept_forks(history: FileHistory, owner: str | None) -> None:
    paths = Paths.locate().for_owner(owner) if owner else Paths.locate()
    for fork in list_forks(ForkStore.of_project(paths, history.project)):
        record = fork.record
        if record.ended and record.unadopted:
            kept = fork_notices.fork_files_kept(
                name=record.name, count=record.unadopted, days=record.days
            )
            say(word(kept))
            names = brief(
                each.path for each in history.named(c.as_change() for c in listed_changes(fork))
            )
            click.echo(f"  {', '.join([*names['names'], *['...'] * bool(names['more'])])}")


def _list_all(history: FileHistory, steps: Sequence[Step], path: str | None) -> None:
    """List the steps, newest first. Those that a prompt caused stand indented below it."""
    prompt_id = ""
    for step in (each for each in steps if each.is_listed):
        paths = brief(each.path for each in history.changes(Selection([step]), path))
        if paths["names"]:
            names = [*paths["names"], "..."] if paths["more"] else paths["names"]
            if step.prompt_id and step.prompt_id != prompt_id:
                heading = f'prompt {step.position.cell}, "{step.prompt}"'
                click.secho(_dated(step.prompt_id, heading), bold=True)
            prompt_id = step.prompt_id
            click.echo(f"{'  ' if prompt_id else ''}{_title(step)}: {', '.join(names)}")


def _print_old(history: FileHistory, selection: Selection, path: str) -> None:
    versions = history.versions(selection, path)
    if not (before := versions.change.before) or not is_file(before):
        cause = f"{path[:300]!r} was no file before that change."
        raise RecoilError(ErrorCode.FILE_ERROR, cause, "List the changes without --old.")
    sys.stdout.buffer.writelines(versions.read(before))


@click.command("revert")
@_choosing_changes
@click.option("--yes", "-y", is_flag=True, help="Ask nothing.")
def revert(
    change: str | None,
    since: str | None,
    path: str | None,
    project: str | None,
    owner: str | None,
    yes: bool,
) -> None:
    """Put files back as they were before the latest step, before CHANGE, or at --since.

    A file that has changed since is left and named, and the exit status is then 1. A revert is
    itself the latest change, so a second one takes it back.
    """
    history = _history_of(project, owner)
    selection = _choose(history, change, since)
    if not selection.steps:
        cause = f"No change to a file is on record in {history.project}" + (
            " since then." if since else "."
        )
        raise RecoilError(ErrorCode.FILE_ERROR, cause, "Name the project with --project.")
    if not yes:
        _show(history, selection, path)
        click.confirm("Take this back?", abort=True)
    audit = AuditLog(Paths.locate().audit, Masker())
    with AuditedCall(audit, "session", action="revert", owner=owner, via="command"):
        plan = history.plan(selection, [path] if path else ())
        history.carry_out(plan, revert_step(selection.steps))
    click.echo(word(history.describe(plan)))
    is_whole = all(step.is_whole for step in selection.steps)
    if not is_whole:
        click.echo(word(notices.files_forgotten()))
    sys.exit(0 if is_whole and not plan.left else 1)
