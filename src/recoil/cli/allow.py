"""`recoil allow`: widen one project's sandbox, in the user's own settings."""

import os
from pathlib import Path

import click

from recoil.base.paths import Paths
from recoil.cli.options import project_option
from recoil.cli.terminal import say
from recoil.config import grants
from recoil.config.files import FILE_NAME
from recoil.config.location import project_folder
from recoil.config.user_file import UserFile
from recoil.sandbox.consent import ACTIONS, COST_OF_A_MOVE, needs_new_sandbox, store


@click.command("allow")
@click.argument("kind", type=click.Choice([*grants.KEYS, "list"]), metavar="KIND")
@click.argument("values", nargs=-1, metavar="VALUE...")
@project_option
@click.option("--remove", is_flag=True, help="Take the grant back.")
def command(kind: str, values: tuple[str, ...], project: str | None, remove: bool) -> None:
    """Widen this project's sandbox. A running server takes it up at its next call.

    \b
    recoil allow read PATH
    recoil allow write PATH
    recoil allow socket PATH
    recoil allow net HOST[:PORT]
    recoil allow env NAME
    recoil allow list
    """
    paths = Paths.locate()
    file = paths.config / FILE_NAME
    folder = project_folder(paths, project)
    if kind == "list":
        _list(UserFile.read(file), folder)
        return
    if not values:
        raise click.UsageError(f"Say what code may {ACTIONS[kind]}.")
    # All are checked before any is stored.
    checked = [item for written in values for item in grants.canonical(kind, written)]
    for value in checked:
        changed = store(paths, folder, kind, value, remove=remove)
        say(_outcome(kind, value, folder, remove, changed))
    click.echo(f"Grants are kept in {file}. A running server reads them at its next call.")
    if remove or any(needs_new_sandbox(kind, value, "bwrap") for value in checked):
        click.echo(COST_OF_A_MOVE)
    elif needs_new_sandbox(kind, checked[0], "landlock"):
        click.echo(f"Under bubblewrap that costs nothing. Without it: {COST_OF_A_MOVE}")


def _outcome(kind: str, value: str, project: Path, remove: bool, changed: bool) -> str:
    what = f"{ACTIONS[kind]} {'any host' if (kind, value) == ('net', 'on') else value}"
    if remove:
        return f"{'Removed the' if changed else 'There is no'} grant for {project} to {what}."
    missing = kind in ("read", "write", "socket") and not os.path.exists(value)
    return (
        f"Code in {project} may {'now' if changed else 'already'} {what}"
        f"{', which does not exist yet' if missing else ''}."
    )


def _list(file: UserFile, project: Path) -> None:
    found = [(kind, value) for kind in grants.KEYS for value in grants.granted(file, project, kind)]
    for kind, value in found:
        say(f"{kind} {value}")
    if not found:
        click.echo(f"{project} has no grants.", err=True)
