"""`recoil doctor --self-test`: try the main features on a real server, in a scratch project."""

import asyncio
import os
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mcp
from mcp.client.stdio import stdio_client

from recoil.config import Settings

# Enough for the first cell on a busy, emulated machine. Once a step hangs, the rest are not tried.
_STEP_SECONDS = 180
_SHOWN_CHARS = 600
_MATRIX = "int((numpy.ones((600, 600)) @ numpy.ones((600, 600)))[0, 0])"

# Takes a step's title, its outcome, the seconds that it took, and its failure if there was one.
_Report = Callable[[str, str, float, str], None]


class _NotApplicable(Exception):
    """This machine lacks what the step needs."""


def _require(condition: bool) -> None:
    if not condition:
        raise _NotApplicable


@dataclass
class _Trial:
    """The steps of the self-test, run through one MCP client."""

    _client: mcp.Client
    _project: Path
    _sandbox: str
    _report: _Report

    async def run(self) -> None:
        run, call = self._run, self._call
        async with self._promise("A cell runs, and its variables last"):
            await run("import os, time; n = 6; numbers = (n for n in range(9))")
            await run("n * 7", "42")
        async with self._promise("An interrupt stops a cell"):
            await call("python", "running", code="time.sleep(600)", wait=1)
            await call("session", "interrupted", action="interrupt")
            await run("n", "6")
        async with self._promise("A crash costs only its cell, twice over"):
            _require(hasattr(os, "fork"))
            for expected in "01":
                await call("python", "crashed", code="n = 0; os._exit(1)")
                await run("n, next(numbers)", f"(6, {expected})")
        async with self._promise("Undo takes memory back"):
            await self._run_and_undo("n = 7")
            await run("n", "6")
        async with self._promise("A fork is independent"):
            _require(hasattr(os, "fork"))
            await call("session", action="fork", name="fork")
            await run("n += 1; n", "7", session="fork")
            await call("session", action="close", name="fork")
            await run("n", "6")
        async with self._promise("An open database survives an undo"):
            await run("import sqlite3; db = sqlite3.connect('test.db')")
            await run("_ = db.executescript('pragma journal_mode=wal; create table t (n)')")
            await self._run_and_undo("db.execute('insert into t values (1)'); db.commit()")
            await run("db.execute('insert into t values (2)'); db.commit(); db.close()")
            total = "sqlite3.connect('test.db').execute('select sum(n) from t').fetchone()"
            await run(total, "(3,)")
        async with self._promise("NumPy works after an undo"):
            found = await run("import importlib.util as u; print(u.find_spec('numpy'))")
            _require("None" not in found)
            await run(f"import numpy; {_MATRIX}", "600")
            await self._run_and_undo("n = 7")
            await run(_MATRIX, "600")
        async with self._promise("Variables are saved and resumed"):
            await call("session", action="save", name="test")
            await call("session", action="resume", name="test", session="resumed")
            await run("n", "6", session="resumed")
        async with self._promise("A cell's changes to files are reverted"):
            (notes := self._project / "notes.txt").write_text("before")
            await run("with open('notes.txt', 'w') as file: file.write('after')")
            await call("session", action="revert")
            if (text := notes.read_text()) != "before":
                raise AssertionError(f"The file reads {text!r}.")
        async with self._promise("A cell stays inside its sandbox"):
            _require(self._sandbox != "off")
            (outside := self._project.with_name("outside.txt")).touch()
            for mode in ("r", "r+"):
                await call("python", "error", code=f"open({str(outside)!r}, {mode!r})")
        async with self._promise("A script runs"):
            if "42" not in (text := await call("script", code="print(6 * 7)")):
                raise AssertionError(text)

    @asynccontextmanager
    async def _promise(self, promise: str) -> AsyncIterator[None]:
        """Run the block as one step, and report its outcome. Only a hang stops the later steps."""
        began, outcome, failure = time.monotonic(), "ok", ""
        try:
            async with asyncio.timeout(_STEP_SECONDS):
                yield
        except TimeoutError:
            self._report(promise, "FAILED", _STEP_SECONDS, "It hung, so the rest were not tried.")
            raise
        except AssertionError as error:
            outcome, failure = "FAILED", str(error)[:_SHOWN_CHARS]
        except _NotApplicable:
            outcome = "skipped"
        self._report(promise, outcome, time.monotonic() - began, failure)

    async def _run_and_undo(self, code: str) -> None:
        _require(hasattr(os, "fork"))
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
    """Run the self-test. The user's settings, saves and project stay untouched."""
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
                    with suppress(TimeoutError):
                        await _Trial(client, project, sandbox, report).run()
            except Exception as error:  # The end of the server's log explains it best.
                last_words = log_path.read_text(errors="replace")[-_SHOWN_CHARS:]
                report("The server starts and ends", "FAILED", 0, last_words or repr(error))
