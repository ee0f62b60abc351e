"""Runs every `*cases.toml` of this folder, in the newest, the oldest and the tests' Python.

Besides the keys that cases.toml describes, a case may have:

- `pythons`: the ones to run in, out of "own", "3.9" and "3.14". A case that names a library of the
  tests' environment runs only there.
- `between`, on a cell: first make the file `go`, and wait until the session has made `done`.
- `tool` and `arguments`, on a cell: call that tool, in place of `python` with `code`.
- `flags`: for a server of its own. Names in `files` that start with ../ give it one too: they lie
  beside the project, and ../home is HOME. So does a cell with `tool`.
- `sandboxed = true`: for a case with its own server that is about the sandbox.
- `slow = true`: for a case that takes over three seconds.
- `issue` and `needs`: remarks for the reader.

A file that starts with #! is made executable. Any other key fails the case.
"""

import asyncio
import itertools
import re
import sys
import tomllib
from pathlib import Path

import pytest
from support.client import open_client, until
from support.pythons import find_python

CASES = [
    case
    for path in sorted(Path(__file__).parent.glob("*cases.toml"))
    for case in tomllib.loads(path.read_text())["case"]
]
LIBRARIES = re.compile(
    r"altair|duckdb|IPython|joblib|matplotlib|numba|numpy|pandas|PIL|plotly|polars|pyarrow|sklearn"
    r"|import (httpx|requests|rich)|from rich"
)
CASE_KEYS = {"name", "cell", "files", "flags", "pythons", "sandboxed", "slow", "issue", "needs"}
CALL_KEYS = {"code", "timeout", "stdin", "tool", "arguments", "pause", "between"}
CHECK_KEYS = {"status", "has", "lacks", "is", "max_chars", "images"}
numbers = itertools.count()


def pythons_of(case):
    needs_library = any(LIBRARIES.search(cell.get("code", "")) for cell in case["cell"])
    return case.get("pythons", ["own"] if needs_library else ["own", "3.9", "3.14"])


def needs_own_server(case):
    return (
        "flags" in case
        or any(name.startswith("../") for name in case.get("files", {}))
        or any("tool" in cell for cell in case["cell"])
    )


def marks_of(case):
    return [pytest.mark.slow] if case.get("slow") else []


def check_keys(case):
    unknown = set(case) - CASE_KEYS
    for cell in case["cell"]:
        unknown |= set(cell) - CALL_KEYS - CHECK_KEYS
        assert ("code" in cell) != ("tool" in cell), "a cell needs either `code` or `tool`"
        unknown |= set(cell) & ({"timeout", "stdin"} if "tool" in cell else {"arguments"})
        assert all(isinstance(cell.get(key, []), list) for key in ("has", "lacks")), "not a list"
    assert not unknown, f"unknown keys: {sorted(unknown)}"


LONE_CASES = [
    pytest.param(case, id=case["name"], marks=marks_of(case))
    for case in CASES
    if needs_own_server(case)
]


def write_files(project, case):
    project.mkdir()
    for name, content in case.get("files", {}).items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(content)
        if content.startswith("#!"):
            (project / name).chmod(0o755)


@pytest.fixture(scope="module")
async def server(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("cases")
    python = sys.executable if request.param == "own" else find_python(request.param)
    async with open_client(root, python=python) as client:
        yield client, root


@pytest.mark.parametrize(
    ("server", "case"),
    [
        pytest.param(version, case, id=f"{version}-{case['name']}", marks=marks_of(case))
        for version in ("own", "3.9", "3.14")
        for case in CASES
        if version in pythons_of(case) and not needs_own_server(case)
    ],
    indirect=["server"],
    scope="module",
)
async def test_case(server, case):
    client, root = server
    name = f"case-{next(numbers)}"
    write_files(root / name, case)
    await client.do("create", name=name, project=name)
    await run_cells(client, name, root / name, case)
    await client.do("close", name=name)


@pytest.mark.parametrize("case", LONE_CASES)
async def test_case_with_its_own_server(request, tmp_path, case):
    if case.get("sandboxed"):
        request.getfixturevalue("sandboxed")
    project, home = tmp_path / "project", tmp_path / "home"
    home.mkdir()
    write_files(project, case)
    async with open_client(project, *case.get("flags", ()), env={"HOME": str(home)}) as client:
        await run_cells(client, "default", project, case)


@pytest.mark.parametrize(
    "case",
    [
        {"file": {}, "cell": [{"code": "1"}]},
        {"cell": [{"code": "1", "hass": ["1"]}]},
        {"cell": [{"code": "1", "has": "1"}]},
        {"cell": [{"code": "1", "arguments": {}}]},
        {"cell": [{"arguments": {}}]},
    ],
)
def test_a_misspelt_case_fails(case):
    with pytest.raises(AssertionError):
        check_keys(case)


async def run_cells(client, session, project, case):
    check_keys(case)
    for cell in case["cell"]:
        await asyncio.sleep(cell.get("pause", 0))
        if cell.get("between"):
            (project / "go").touch()
            await until((project / "done").exists)
        if "tool" in cell:
            tool, arguments = cell["tool"], cell.get("arguments", {})
        else:
            options = {key: cell.get(key) for key in ("code", "timeout", "stdin")}
            tool, arguments = "python", {**options, "session": session, "wait": 100}
        check(await client.call(tool, **arguments), cell)


def check(reply, cell):
    assert reply.status == cell.get("status", "ok"), reply.text
    assert reply.raw.is_error == (reply.status in ("error", "timeout", "crashed"))
    position = 0
    for piece in cell.get("has", ()):
        assert piece in reply.text[position:], reply.text
        position = reply.text.index(piece, position) + len(piece)
    for piece in cell.get("lacks", ()):
        assert piece not in reply.text
    assert reply.text == cell.get("is", reply.text)
    assert len(reply.text) <= cell.get("max_chars", 10_000)
    assert len(reply.images) == cell.get("images", len(reply.images))
