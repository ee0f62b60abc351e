"""Starting a server on stdio.

The SDK's transport has no limit on a line, logs each stray one, and leaves the process running if
Recoil is killed.
"""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from mcp.client.stdio import get_default_environment

from recoil.sandbox.base_env import CERTIFICATES
from recoil.upstream import guard
from recoil.upstream.definitions import UPSTREAM_MARK, Definition
from recoil.upstream.pipes import Pipes

_EXIT_SECONDS = 2 * guard.GRACE_SECONDS + 5
# What a server needs to write text, and to fetch its own package on a company's network.
_ALSO_INHERITED = (
    *("LANG", "LC_ALL", "TZ", "TMPDIR", "NODE_EXTRA_CA_CERTS", *CERTIFICATES),
    *("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"),
)
# These prefer packages and settings that they find in the working folder.
_PACKAGE_RUNNERS = ("npx", "pnpx", "bunx")


@asynccontextmanager
async def open_stdio(
    definition: Definition, project: Path, on_end: Callable[[str, str], None]
) -> AsyncIterator[tuple[Any, Any]]:
    """The streams of an SDK session. `on_end` gets what became of the server, and its stderr."""
    argv, cwd, variables = _command(definition, project)
    lifeline, held = os.pipe()
    with open(held, "wb") as holding:
        try:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-I", "-S", guard.__file__, str(lifeline), *argv),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
                cwd=cwd,
                env=variables,
                pass_fds=[lifeline],
                start_new_session=True,
            )
        finally:
            os.close(lifeline)
        pipes = Pipes(process, on_end)
        try:
            yield pipes.incoming, pipes
        finally:
            holding.close()
            await pipes.finish(_EXIT_SECONDS)


def _command(definition: Definition, project: Path) -> tuple[list[str], Path, dict[str, str]]:
    """Unless the entry names its own `cwd`, what code plants in the project is not loaded."""
    argv, cwd = list(definition.argv), project / (definition.cwd or "")
    inherited = {name: os.environ[name] for name in _ALSO_INHERITED if name in os.environ}
    variables = get_default_environment() | inherited
    if definition.cwd is None and not {"-m", "-c"}.isdisjoint(argv):
        variables["PYTHONSAFEPATH"] = "1"
    if definition.cwd is None and os.path.basename(argv[0]) in _PACKAGE_RUNNERS:
        cwd = Path(project.anchor)
        argv = [str(project / word) if word.split("/")[0] in (".", "..") else word for word in argv]
    return argv, cwd, {**variables, **definition.env, UPSTREAM_MARK: "1"}
