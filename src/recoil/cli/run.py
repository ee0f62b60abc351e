"""`recoil run`: a cell from a shell."""

import sys

import click

from recoil.cli.options import settings_options
from recoil.cli.serve import KEPT_RUNTIME
from recoil.daemon.front import Front, begin


def _only_source(context: click.Context, _: click.Parameter, file: str | None) -> str | None:
    if file is not None and context.params["code"] is not None:
        raise click.UsageError("Give -c CODE or a FILE, not both.")
    return file


@click.command("run")
@click.argument("file", required=False, callback=_only_source)
@click.option("-c", "code", metavar="CODE", is_eager=True, help="The code to run.")
@click.option("--session", default="default", metavar="NAME", help="Made if need be.")
@click.option(
    "--timeout", type=float, metavar="SECONDS", help="Interrupt it then; 0: never. [default: 600]"
)
@click.option("--resume", metavar="SAVE", help="Load the variables of this save first.")
@settings_options
@click.pass_obj
def command(front: Front | None, /, **_: object) -> None:
    """Run a cell in a sandboxed session that is kept, for two hours by default.

    The code is CODE, the FILE, or stdin. With no code, wait for the cell that is running. Pictures
    go to files that the output names. The exit status is 0 only if the cell ended well.
    """
    if sys.platform == "win32":
        raise click.ClickException("Sessions cannot be kept on Windows. Use WSL, or recoil serve.")
    (front or begin()).use_new_runtime(KEPT_RUNTIME)
