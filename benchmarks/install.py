"""Creating an environment and installing pandas from a warm cache: Recoil beside venv with pip.

Both use the index that the machine's pip is set up for, and both leave compiled bytecode. Recoil is
driven over MCP with the sandbox on. A first, untimed round fills the caches; the timed rounds
alternate. Exits with 1 if the ratio of the medians misses the target.
"""

import argparse
import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import mcp

PACKAGE = "pandas"
TARGET_RATIO = 5


def with_pip(prefix: Path, cache: Path) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "venv", prefix], check=True)
    options = ["--quiet", "--disable-pip-version-check", "--cache-dir", cache]
    subprocess.run([prefix / "bin" / "pip", "install", *options, PACKAGE], check=True)
    return time.perf_counter() - start


async def with_recoil(client: mcp.Client, name: str) -> float:
    start = time.perf_counter()
    await call(client, "environments", action="create", name=name)
    await call(client, "packages", action="install", packages=[PACKAGE], environment=name, wait=600)
    seconds = time.perf_counter() - start
    await call(client, "script", code=f"import {PACKAGE}", environment=name)
    return seconds


async def call(client: mcp.Client, tool: str, **arguments: object) -> None:
    result = await client.call_tool(tool, arguments)
    if (result.meta or {})["recoil"]["status"] != "ok":
        raise RuntimeError(f"{tool} failed: {result.content}")


async def measure(rounds: int) -> tuple[list[float], list[float]]:
    """The seconds of each round, for Recoil and for pip."""
    recoil, pip = [], []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "project").mkdir()
        server = mcp.StdioServerParameters(
            command=sys.executable,
            args=["-m", "recoil", "serve", "--project", str(folder / "project")],
            env={**os.environ, "RECOIL_HOME": str(folder / "recoil")},
        )
        async with mcp.Client(server) as client:
            for number in range(rounds + 1):
                recoil.append(await with_recoil(client, f"round-{number}"))
                pip.append(with_pip(folder / f"round-{number}", folder / "pip-cache"))
    return recoil[1:], pip[1:]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    recoil, pip = map(statistics.median, asyncio.run(measure(parser.parse_args().rounds)))
    print(f"Recoil {recoil:.2f} s, venv with pip {pip:.2f} s: {pip / recoil:.1f} times as fast")
    return int(pip / recoil < TARGET_RATIO)


if __name__ == "__main__":
    sys.exit(main())
