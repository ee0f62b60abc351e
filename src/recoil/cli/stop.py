"""`recoil stop`: end what is kept."""

import asyncio
import sys
import time
from contextlib import suppress

import click
import psutil

from recoil.base.paths import Paths
from recoil.cli.printable import printable
from recoil.cli.sessions import find_runtimes
from recoil.daemon import control
from recoil.errors import RecoilError
from recoil.model.notices import notice
from recoil.render.notices import word, worded_with
from recoil.render.notices.kept import SHELL_WORDING

_EXIT_SECONDS = 10


@click.command("stop")
@click.option("--project", metavar="DIR", help="The project. [default: the current folder]")
@click.option("--all", "everything", is_flag=True, help="Those of every project.")
def command(project: str | None, everything: bool) -> None:
    """End this project's kept sessions, after saving their variables.

    Sessions that an MCP client is using are left alone.
    """
    runtimes, went_well = find_runtimes(
        Paths.locate(), None if everything else project, here=not everything
    )
    if went_well and not runtimes:
        click.echo("No sessions are kept." if everything else "This project keeps no sessions.")
    for runtime in runtimes:
        try:
            saves = asyncio.run(control.stop(runtime))
        except RecoilError:  # It has ended by itself.
            continue
        if saves is None:
            click.echo(printable(f"{runtime.project}: in use by a client, so left running."))
            continue
        _wait_for_exit(runtime.pid)
        click.echo(printable(f"{runtime.project}: stopped."))
        for session, save in saves.items():
            with worded_with(SHELL_WORDING):
                click.echo(printable(f"  {word(notice('kept_save', session=session, **save))}"))
            went_well &= "failure" not in save
    sys.exit(0 if went_well else 1)


def _wait_for_exit(pid: int) -> None:
    deadline = time.monotonic() + _EXIT_SECONDS
    with suppress(psutil.Error):
        while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
            time.sleep(0.01)
