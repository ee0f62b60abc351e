"""Finds the examples in a Markdown page, runs them against a real server, and compares.

Three kinds of fenced block are examples. Those of one page run in order, in one project.

- A `text` block of tool calls, such as `python(code="1 + 1")`. What follows `→` is the reply that
  the call must get. A call without one must succeed.
- A `console` block, in which each `$ command` is followed by what it must print.
- A `python` block that imports `recoil` and opens a runtime. It must exit without an error.

In an expected text `...` stands for anything, and spacing does not matter. A comment
`<!-- given ... -->` holds tool calls that prepare the next example. `<!-- not run: WHY -->` exempts
the next block.
"""

import ast
import asyncio
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

_CALL = r"(?:python|script|session|packages|environments|project|files)\("
_BLOCK = re.compile(
    r"^<!-- given\n(?P<given>.*?)^-->$"
    r"|^(?P<exempt><!-- not run: [^\n]*-->\n+)?```(?P<language>\w*)\n(?P<text>.*?)^```$",
    re.MULTILINE | re.DOTALL,
)
_JSON_NAMES = {"true": True, "false": False}


@dataclass(frozen=True)
class Step:
    """One call, command or program of an example, and the text that it must give, if any."""

    kind: str
    source: str
    expected: str | None = None


def steps_of(page):
    for block in _BLOCK.finditer(page.read_text()):
        text = block["given"] or block["text"]
        if block["exempt"]:
            continue
        if block["language"] in (None, "text") and re.match(_CALL, text):
            for part in re.split(rf"^(?={_CALL})", text, flags=re.MULTILINE)[1:]:
                call, arrow, reply = part.partition("\n→")
                yield Step("call", call.strip(), reply if arrow else None)
        elif block["language"] == "console":
            for part in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                yield Step("command", *part.split("\n", 1))
        elif "import recoil\n" in text and re.search(r"recoil\.(connect|open_runtime)\(", text):
            yield Step("program", text)


def matches(expected, actual):
    pieces = (re.escape(" ".join(piece.split())) for piece in expected.split("..."))
    return re.fullmatch(".*".join(pieces), " ".join(actual.split())) is not None


async def check(step, client, project):
    if step.kind == "call":
        is_ok, text = await _call(client, step.source)
    elif step.kind == "command":
        is_ok, text = await run(["/bin/sh", "-c", step.source], project)
    else:
        is_ok, text = await run([sys.executable, "-c", step.source], project)
    holds = is_ok if step.expected is None else matches(step.expected, text)
    assert holds, f"{step.source}\ngave:\n{text}\nand the page says:\n{step.expected}"


async def run(argv, project):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    process = await asyncio.create_subprocess_exec(
        *argv,
        cwd=project,
        env={**os.environ, "PATH": path, "RECOIL_PYTHON": sys.executable},
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    printed, _ = await process.communicate()
    return process.returncode == 0, printed.decode()


async def _call(client, source):
    call = ast.parse(source, mode="eval").body
    arguments = {
        each.arg: _JSON_NAMES[each.value.id]
        if isinstance(each.value, ast.Name)
        else ast.literal_eval(each.value)
        for each in call.keywords
    }
    reply = await client.call(call.func.id, **{"wait": 150, **arguments})
    pictures = "".join(" (a picture)" for _ in reply.images)
    return reply.status == "ok", reply.text + pictures
