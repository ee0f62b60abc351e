"""`recoil changes` and `recoil revert`: what code did to a project's files. No server is needed."""

import sys
from collections.abc import Callable
from datetime import datetime
from typing import Any

import click

from recoil.base.paths import Paths
from recoil.cli.options import project_option
from recoil.cli.terminal import printable, say
from recoil.config.location import project_folder, workspace
from recoil.errors import ErrorCode, RecoilError
from recoil.file_undo.history import FileHistory, brief, open_history
from recoil.render.notices import word
from recoil.render.notices.files import author, listing


def _choosing_a_change(command: Callable[..., Any]) -> Callable[..., Any]:
    for parameter in (
        click.option("--owner", metavar="NAME", help="Whose changes, on a hosted server."),
        project_option,
        click.option("--path", metavar="PATH", help="One file or folder, from the project."),
        click.argument("change", required=False),
    ):
        command = parameter(command)
    return command


def _history_of(project: str | None, owner: str | None) -> FileHistory:
    paths = Paths.locate().for_owner(owner) if owner else Paths.locate()
    in_workspace = owner and not project
    folder = workspace(paths).values["project"] if in_workspace else project_folder(paths, project)
    return open_history(paths, folder)


def _choose(history: FileHistory, change: str | None) -> list[str]:
    """The records of the change that has this id, or else of the latest."""
    group = dict(history.headers()).get(change or "")
    if change and not group:
        cause = f"There is no change {change[:80]!r} in {history.store.project}."
        raise RecoilError(ErrorCode.INVALID_ARGUMENT, cause, "`recoil changes --all` lists them.")
    return history.latest(lambda header: not group or header.group == group.group)


def _title(history: FileHistory, ids: list[str]) -> str:
    whose = history.whose(ids)
    by = author(whose["session"], whose["cell"], whose["is_revert"])
    return printable(f"{max(ids)}  {datetime.fromtimestamp(whose['time']):%Y-%m-%d %H:%M:%S}  {by}")


def _show(history: FileHistory, ids: list[str], path: str | None) -> None:
    click.secho(_title(history, ids), bold=True)
    for each in history.changes(ids, path):
        click.echo(f"  {listing(**vars(each))}")


@click.command("changes")
@_choosing_a_change
@click.option("--all", "every", is_flag=True, help="List every change on record, newest first.")
@click.option("--old", is_flag=True, help="Print the old contents of --path, unmasked.")
def command(
    change: str | None,
    path: str | None,
    project: str | None,
    owner: str | None,
    every: bool,
    old: bool,
) -> None:
    """Show what the latest cell or job, or CHANGE, did to files. With --path, show a diff."""
    history = _history_of(project, owner)
    if old and not path:
        raise click.UsageError("--old needs --path.")
    if not (ids := _choose(history, change)):
        say(f"No change to a file is on record in {history.store.project}.")
    elif every:
        _list_all(history, path)
    elif path and old:
        file, size = history.old_contents(ids, path)
        with file:
            while chunk := file.read(min(size, 1 << 20)):
                size -= sys.stdout.buffer.write(chunk)
    elif path and (diff := history.diff_if_file(ids, path)) is not None:
        click.echo("\n".join(map(printable, diff.splitlines())))
    else:
        _show(history, ids, path)


def _list_all(history: FileHistory, path: str | None) -> None:
    groups: dict[str, list[str]] = {}
    for record_id, header in history.headers():
        groups.setdefault(header.group, []).append(record_id)
    for ids in groups.values():
        if (paths := brief(history.changes(ids, path)))["names"]:
            names = [*paths["names"], "..."] if paths["more"] else paths["names"]
            click.echo(f"{_title(history, ids)}: {', '.join(names)}")


@click.command("revert")
@_choosing_a_change
@click.option("--yes", "-y", is_flag=True, help="Ask nothing.")
def revert(
    change: str | None, path: str | None, project: str | None, owner: str | None, yes: bool
) -> None:
    """Put files back as they were before the latest cell or job, or before CHANGE.

    A file that has changed since is left and named, and the exit status is then 1. A revert is
    itself the latest change, so a second one takes it back.
    """
    history = _history_of(project, owner)
    if not (ids := _choose(history, change)):
        cause = f"No change to a file is on record in {history.store.project}."
        raise RecoilError(ErrorCode.FILE_ERROR, cause, "Name the project with --project.")
    if not yes:
        _show(history, ids, path)
        click.confirm("Take this back?", abort=True)
    said = history.revert(ids, path)
    click.echo(word(said))
    sys.exit(1 if said.fields["left"] else 0)
