"""`recoil serve` and `recoil run`, where the front has found no kept runtime to use."""

import gc
import os
import sys

import click

from recoil.cli.options import settings_options
from recoil.daemon.front import Front, begin

# Without -P, a folder named recoil in the project would run, outside the sandbox.
KEPT_RUNTIME = (sys.executable, "-P", "-m", "recoil.cli.kept_runtime")


@click.command("serve")
@settings_options
@click.pass_obj
def command(front: Front | None, given: dict[str, object]) -> None:
    """Run the MCP server, on stdio unless --http is given."""
    front = front or begin()
    # Imports make no garbage, and collecting during them takes a tenth of the launch.
    gc.disable()
    from recoil.base.paths import Paths
    from recoil.server.toolsets import configure

    configuration = configure(Paths.locate(), given)
    if configuration.settings.keep_seconds and not configuration.settings.http:
        if sys.platform != "win32":
            front.use_new_runtime(KEPT_RUNTIME)
        configuration.notices.append("On Windows, sessions end with their client.")
    import asyncio

    from recoil.daemon.service import serve

    asyncio.run(serve(configuration, front.hand_over))
    # Every process has ended, and tearing the modules down would only keep the client waiting.
    sys.stderr.flush()
    os._exit(0)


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
def run(front: Front | None, /, **_: object) -> None:
    """Run a cell in a sandboxed session that is kept, for two hours by default.

    The code is CODE, the FILE, or stdin. With no code, wait for the cell that is running. Pictures
    go to files that the output names. The exit status is 0 only if the cell ended well.
    """
    if sys.platform == "win32":
        raise click.ClickException("Sessions cannot be kept on Windows. Use WSL, or recoil serve.")
    (front or begin()).use_new_runtime(KEPT_RUNTIME)
