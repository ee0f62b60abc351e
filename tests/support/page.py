"""A real `recoil ui`, and Debian's Chromium to look at it."""

import shutil
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager

import pytest
from playwright.async_api import async_playwright, expect
from support.client import server_variables

# The machine may be loaded.
PATIENCE_MS = 60_000


@contextmanager
def serve_page(*flags, env=None):
    """Yields the address."""
    command = [sys.executable, "-m", "recoil", "ui", "--no-open", *map(str, flags)]
    with subprocess.Popen(
        command, env=server_variables(env), stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


@asynccontextmanager
async def open_browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    expect.set_options(timeout=PATIENCE_MS)
    async with async_playwright() as playwright:
        # No name resolves, so the browser itself reaches nothing but loopback.
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield await playwright.chromium.launch(executable_path=chromium, args=[offline])


def button(within, name):
    return within.get_by_role("button", name=name)
