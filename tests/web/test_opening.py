"""How `recoil ui` starts a browser."""

import os
import subprocess
import sys
from urllib.parse import urlsplit

import httpx
import pytest
from support.client import server_variables, until
from support.nobody import as_nobody


@pytest.fixture
async def opened(tmp_path):
    """The address that `recoil ui` printed, and the one that it gave the browser."""
    browser, given = tmp_path / "browser", tmp_path / "given"
    browser.write_text(f'#!/bin/sh\necho "$1" > {given}\n')
    browser.chmod(0o755)
    command, env = [sys.executable, "-m", "recoil", "ui"], {"BROWSER": str(browser)}
    with subprocess.Popen(command, env=server_variables(env), stdout=-1, text=True) as process:
        try:
            printed = process.stdout.readline().strip()
            yield printed, await until(lambda: given.exists() and given.read_text().strip())
        finally:
            process.terminate()


async def test_the_browser_gets_a_ticket_that_serves_once(opened):
    printed, given = opened
    assert given.startswith("http://127.0.0.1:")
    assert urlsplit(printed).query.removeprefix("token=") not in given
    assert httpx.get(given + "x", timeout=60).status_code == 401
    page = httpx.get(given, follow_redirects=True, timeout=60)
    assert (page.status_code, str(page.url)) == (200, printed)
    again = httpx.get(given)
    assert (again.status_code, "`recoil ui` printed" in again.text) == (401, True)


@pytest.mark.slow
async def test_another_user_cannot_use_the_ticket_or_spend_it(opened):
    if os.geteuid():
        pytest.skip("changing user needs root")
    _, given = opened
    curl = ["curl", "-s", "-w", "%{http_code}", "-H", "X-Forwarded-For: 127.0.0.2", given]
    assert subprocess.run([*as_nobody(), *curl], capture_output=True).stdout.endswith(b"401")
    assert httpx.get(given).status_code == 303
