"""The program of a kept runtime. A front starts it, with the descriptor of a link as argument."""

import gc
import os
import sys
from collections.abc import Sequence
from typing import Any


def _parse(arguments: Sequence[str]) -> dict[str, Any]:
    import click

    from recoil.cli import run, serve
    from recoil.errors import ErrorCode, RecoilError

    command = run.command if arguments[0] == "run" else serve.command
    try:
        values = command.make_context(None, list(arguments[1:]), help_option_names=[]).params
    except click.ClickException as error:
        raise RecoilError(ErrorCode.INVALID_ARGUMENT, error.message, "See --help.") from None
    own = ("file", "code", "session", "timeout", "resume")
    options = {key: values.pop(key, None) for key in own}
    return options | {"given": {k: v for k, v in values.items() if v not in (None, ())}}


if __name__ == "__main__":
    if os.fork() == 0:  # Some clients kill all of a server's descendants.
        gc.disable()
        import asyncio

        from recoil.daemon.kernel_copy import kernel_copy

        with kernel_copy():
            from recoil.daemon.lifetime import serve_kept

            asyncio.run(serve_kept(int(sys.argv[1]), _parse))
    os._exit(0)
