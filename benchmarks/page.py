"""The live page in headless Chromium: a long session, many changes, and its cost to a warm cell."""

import shutil
import subprocess
import time
from contextlib import contextmanager
from functools import partial

from playwright.sync_api import sync_playwright

from benchmarks.harness import BIN, Recoil, Row, interleave, variables

CELL = "print(1+1)"
SHORT, LONG = 50, 5000
FILES = 50_000
MANY_FILES = f"""import os
os.mkdir("many")
for number in range({FILES}):
    open(f"many/{{number}}.txt", "w").close()"""
ROUNDS, WARM_ROUNDS = 7, 4


def run(scratch):
    with Recoil(scratch) as recoil, serve_page(scratch) as address, open_page() as page:
        for name, cells in (("short", SHORT), ("long", LONG)):
            recoil.session("create", session=name)
            for number in range(cells):
                recoil.python(f"total = {number} * 2\nprint(total)", session=name)
        page.goto(address)
        links = {
            name: page.get_by_role("link", name=name).evaluate("link => link.href")
            for name in ("short", "long")
        }
        ms = interleave({name: partial(load, page, link) for name, link in links.items()}, ROUNDS)
        work = f"Opening the page on {LONG:,} cells"
        yield Row(work, ms["long"], "ms", f"{SHORT} cells", ms["short"])

        def warm(address, pause):
            """The median of the cells of a second and a half, which spans several updates."""
            page.goto(address)
            # The page opens at the first unread cell, where it would not follow the new ones.
            page.evaluate("document.querySelector('#to-latest')?.click()")
            time.sleep(0.3)
            cell = {"cell": partial(recoil.python, CELL, session="short")}
            return interleave(cell, 15 if pause else 600, pause=pause)["cell"] / 1000

        for work, pause in (("back to back", 0), ("after a 100 ms pause", 0.1)):
            places = {"open": links["short"], "closed": "about:blank"}
            ms = interleave(
                {key: partial(warm, to, pause) for key, to in places.items()}, WARM_ROUNDS
            )
            yield Row(f"Warm cell {work}, page open", ms["open"], "ms", "closed", ms["closed"])

        recoil.python(MANY_FILES, session="short")
        page.goto(links["long"])
        changes = page.get_by_role("link", name="Changes").evaluate("link => link.href")
        work = f"Opening Changes on {FILES:,} changed files"
        yield Row(f"{work}, the first time", load(page, changes) * 1000)
        yield Row(f"{work}, again", interleave({"again": partial(load, page, changes)}, 3)["again"])


def load(page, address):
    page.goto("about:blank")
    began = time.perf_counter()
    page.goto(address)
    return time.perf_counter() - began


@contextmanager
def serve_page(scratch):
    command = [BIN / "recoil", "ui", "--no-open"]
    with subprocess.Popen(command, env=variables(scratch), stdout=subprocess.PIPE) as process:
        try:
            yield process.stdout.readline().decode().strip()
        finally:
            process.terminate()


@contextmanager
def open_page():
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        chromium = shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=chromium, args=[offline])
        yield browser.new_page(viewport={"width": 1300, "height": 800})
