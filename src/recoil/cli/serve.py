"""`recoil serve`."""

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

    from recoil.daemon.lifetime import serve

    asyncio.run(serve(configuration, front.hand_over))
    # Every process has ended, and tearing the modules down would only keep the client waiting.
    sys.stderr.flush()
    os._exit(0)
