"""Every cell of the table in docs/security.md."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from support.nobody import NOBODY, as_nobody

DOCS = Path(__file__).parents[2] / "docs" / "security.md"
COLUMNS = {
    "bwrap-9": "bwrap, ABI 9+",
    "bwrap-4": "bwrap, ABI 0-8",
    "bwrap-0": "bwrap, ABI 0-8",
    "landlock-9": "landlock, ABI 9+",
    "landlock-6": "landlock, ABI 6-8",
    "landlock-4": "landlock, ABI 1-5",
    "landlock-1": "landlock, ABI 1-5",
    "off": "off",
}
SURVEY = """
import asyncio, json, os, sys
from pathlib import Path
from recoil.config import Configuration
from recoil.base.paths import Paths
from recoil.sandbox.access import Access
from recoil.sandbox.detect import choose_sandbox
from recoil.sandbox.selftest import run_selftest

async def main(root, modes):
    paths = Paths.locate(root / "recoil")
    for name in ("project", "temporary"):
        (root / name).mkdir()
    access = Access(Configuration(paths, {"project": root / "project"}), root / "temporary")
    for mode in modes:
        name, _, os.environ["RECOIL_LANDLOCK_ABI"] = mode.partition("-")
        findings = await run_selftest(await choose_sandbox(name), access, paths.config)
        print(json.dumps({finding.action: finding.succeeded for finding in findings}))

asyncio.run(main(Path(sys.argv[1]), sys.argv[2:]))
"""


def documented(column):
    table = DOCS.read_text().split("| Can code do this? ")[1].split("\n\n")[0].splitlines()
    header, _, *rows = ([cell.strip(" *") for cell in line.split("|")] for line in table)
    return {row[1]: row[header.index(column) + 1] == "yes" for row in rows}


@pytest.mark.parametrize("user", ["current", "ordinary"])
async def test_each_mode_stops_exactly_what_the_docs_say(user, sandbox_for):
    modes = []
    for mode in COLUMNS:
        with suppress(pytest.skip.Exception):
            await sandbox_for(mode)
            modes.append(mode)
    with tempfile.TemporaryDirectory() as root:
        prefix = []
        if user == "ordinary" and os.geteuid() == 0:
            prefix = as_nobody()
            os.chown(root, NOBODY, NOBODY)
        done = subprocess.run(
            [*prefix, sys.executable, "-B", "-c", SURVEY, root, *modes],
            env={"PATH": os.environ["PATH"], "HOME": root},
            cwd=root,
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stderr
    found = dict(zip(modes, map(json.loads, done.stdout.splitlines()), strict=True))
    assert found == {mode: documented(COLUMNS[mode]) for mode in modes}
    if missing := COLUMNS.keys() - modes:
        pytest.skip(f"this machine lacks {', '.join(sorted(missing))}")
