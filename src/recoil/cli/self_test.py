"""`recoil doctor --self-test`: try Recoil's promises on a real server, in a scratch project."""

import asyncio
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mcp
from mcp.client.stdio import stdio_client

from recoil.config import Settings

# Several times what a step takes on a slow machine. Once one hangs, the rest are not tried.
_STEP_SECONDS = 45
_SHOWN_CHARS = 600
_MATRIX = "int((numpy.ones((600, 600)) @ numpy.ones((600, 600)))[0, 0])"

# Takes a promise, how it went, the seconds that it took, and what went wrong if anything did.
_Report = Callable[[str, str, float, str], None]


class _NotApplicable(Exception):
    """This machine lacks what the step needs."""


class _Trial:
    def __init__(self, client: mcp.Client, project: Path, sandbox: str) -> None:
        self._sandbox = sandbox
        self._client = client
        self._project = project

    async def run(self, report: _Report) -> None:
        steps = {
            "A cell runs, and its variables last": self._cell,
            "An interrupt stops a cell": self._interrupt,
            "A crash costs only its cell, twice over": self._crash,
            "Undo takes memory back": self._undo,
            "A fork is independent": self._fork,
            "An open database survives an undo": self._database,
            "NumPy works after an undo": self._numpy,
            "Variables are saved and resumed": self._save,
            "A cell's changes to files are reverted": self._revert,
            "A cell stays inside its sandbox": self._confined,
            "A script runs": self._script,
        }
        for promise, step in steps.items():
            began, outcome, failure = time.monotonic(), "ok", ""
            try:
                await asyncio.wait_for(step(), _STEP_SECONDS)
            except TimeoutError:
                report(promise, "FAILED", _STEP_SECONDS, "It hung, so the rest were not tried.")
                return
            except AssertionError as error:
                outcome, failure = "FAILED", str(error)[:_SHOWN_CHARS]
            except _NotApplicable:
                outcome = "skipped"
            report(promise, outcome, time.monotonic() - began, failure)

    async def _cell(self) -> None:
        await self._run("import os, time; n = 6; numbers = (n for n in range(9))")
        await self._run("n * 7", "42")

    async def _interrupt(self) -> None:
        await self._call("python", "running", code="time.sleep(600)", wait=1)
        await self._call("session", "interrupted", action="interrupt")
        await self._run("n", "6")

    async def _crash(self) -> None:
        self._require_fork()
        for expected in "01":
            await self._call("python", "crashed", code="n = 0; os._exit(1)")
            await self._run("n, next(numbers)", f"(6, {expected})")

    async def _undo(self) -> None:
        await self._run_and_undo("n = 7")
        await self._run("n", "6")

    async def _fork(self) -> None:
        self._require_fork()
        await self._call("session", action="fork", name="fork")
        await self._run("n += 1; n", "7", session="fork")
        await self._call("session", action="close", name="fork")
        await self._run("n", "6")

    async def _database(self) -> None:
        await self._run(
            "import sqlite3; db = sqlite3.connect('test.db')\n"
            "_ = db.executescript('pragma journal_mode=wal; create table t (n)')"
        )
        await self._run_and_undo("db.execute('insert into t values (1)'); db.commit()")
        await self._run("db.execute('insert into t values (2)'); db.commit(); db.close()")
        look = "sqlite3.connect('test.db').execute('select sum(n) from t').fetchone()"
        await self._run(look, "(3,)")

    async def _numpy(self) -> None:
        if "None" in await self._run("import importlib.util as u; print(u.find_spec('numpy'))"):
            raise _NotApplicable
        await self._run(f"import numpy; {_MATRIX}", "600")
        await self._run_and_undo("n = 7")
        await self._run(_MATRIX, "600")

    async def _save(self) -> None:
        await self._call("session", action="save", name="test")
        await self._call("session", action="resume", name="test", session="resumed")
        await self._run("n", "6", session="resumed")

    async def _revert(self) -> None:
        notes = self._project / "notes.txt"
        notes.write_text("before")
        await self._run("with open('notes.txt', 'w') as file: file.write('after')")
        await self._call("session", action="revert")
        if (text := notes.read_text()) != "before":
            raise AssertionError(f"The file reads {text!r}.")

    async def _confined(self) -> None:
        if self._sandbox == "off":
            raise _NotApplicable
        outside = self._project.with_name("outside.txt")
        outside.touch()
        for mode in ("r", "r+"):
            await self._call("python", "error", code=f"open({str(outside)!r}, {mode!r})")

    async def _script(self) -> None:
        if "42" not in (text := await self._call("script", code="print(6 * 7)")):
            raise AssertionError(text)

    def _require_fork(self) -> None:
        if not hasattr(os, "fork"):
            raise _NotApplicable

    async def _run_and_undo(self, code: str) -> None:
        self._require_fork()
        await self._run(code)
        await self._call("session", action="undo")

    async def _run(self, code: str, expected: str | None = None, **options: Any) -> str:
        text = await self._call("python", code=code, **options)
        if expected is not None and expected not in text.splitlines():
            raise AssertionError(f"{code} gave {text}, not {expected}")
        return text

    async def _call(self, tool: str, status: str = "ok", **arguments: Any) -> str:
        result = await self._client.call_tool(tool, arguments)
        text = "\n".join(block.text for block in result.content if block.type == "text")
        if (found := (result.meta or {}).get("recoil", {}).get("status")) != status:
            raise AssertionError(f"{tool} {arguments} gave {found}, not {status}: {text}")
        return text


async def try_promises(python: Path, sandbox: str, report: _Report) -> None:
    """The user's settings, saves and project stay untouched."""
    settings = {f"RECOIL_{key.upper()}" for key in Settings.model_fields}
    env = {name: value for name, value in os.environ.items() if name not in settings}
    with tempfile.TemporaryDirectory(prefix="recoil-", ignore_cleanup_errors=True) as scratch:
        project, log_path = Path(scratch, "project"), Path(scratch, "log")
        project.mkdir()
        flags = ["--project", str(project), "--python", str(python), "--sandbox", sandbox]
        server = mcp.StdioServerParameters(
            command=sys.executable,
            args=["-m", "recoil", "serve", *flags],
            env={**env, "RECOIL_HOME": os.path.join(scratch, "home")},
        )
        with log_path.open("w") as log:
            try:
                async with mcp.Client(stdio_client(server, log)) as client:
                    await _Trial(client, project, sandbox).run(report)
            except Exception as error:  # The server's last words explain it best.
                last_words = log_path.read_text(errors="replace")[-_SHOWN_CHARS:]
                report("The server starts and ends", "FAILED", 0, last_words or repr(error))
