"""`recoil serve`."""

import gc
import os
import sys

import click

from recoil.cli.options import settings_options


@click.command("serve")
@settings_options
def command(given: dict[str, object]) -> None:
    """Run the MCP server, on stdio unless --http is given."""
    # Imports make no garbage, and collecting during them takes a tenth of the launch.
    gc.disable()
    import asyncio

    from recoil.server.serving import serve

    asyncio.run(serve(given))
    # Every process has ended, and tearing the modules down would only keep the client waiting.
    sys.stderr.flush()
    os._exit(0)
