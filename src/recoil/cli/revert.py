"""`recoil revert`: put files back. It needs no server."""

import sys

import click

from recoil.cli.changes import choose, choosing_a_change, open_history, show
from recoil.errors import ErrorCode, RecoilError
from recoil.render.notices import word


@click.command("revert")
@choosing_a_change
@click.option("--yes", "-y", is_flag=True, help="Ask nothing.")
def command(
    change: str | None, path: str | None, project: str | None, owner: str | None, yes: bool
) -> None:
    """Put files back as they were before the latest cell or job, or before CHANGE.

    A file that has changed since is left and named, and the exit status is then 1. A revert is
    itself the latest change, so a second one takes it back.
    """
    history = open_history(project, owner)
    if not (ids := choose(history, change)):
        cause = f"No change to a file is on record in {history.store.project}."
        raise RecoilError(ErrorCode.FILE_ERROR, cause, "Name the project with --project.")
    if not yes:
        show(history, ids, path)
        click.confirm("Take this back?", abort=True)
    said = history.revert(ids, path)
    click.echo(word(said))
    sys.exit(1 if said.fields["left"] else 0)
