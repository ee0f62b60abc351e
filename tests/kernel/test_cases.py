"""Inputs that break other Python executors, in the newest, the oldest and the tests' Python."""

import asyncio
import itertools
import sys
import tomllib
from pathlib import Path

import pytest
from support.client import open_client
from support.pythons import find_python

CASES = [
    case
    for name in ("cases.toml", "hostile_cases.toml")
    for case in tomllib.loads((Path(__file__).parent / name).read_text())["case"]
]
NEEDS_PACKAGES = ("matplotlib", "numpy")
numbers = itertools.count()


def fits(version, case):
    code = "".join(cell["code"] for cell in case["cell"])
    return version == "own" or not any(name in code for name in NEEDS_PACKAGES)


@pytest.fixture(scope="module")
async def server(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("cases")
    python = sys.executable if request.param == "own" else find_python(request.param)
    async with open_client(root, python=python) as client:
        yield client, root


@pytest.mark.parametrize(
    ("server", "case"),
    [
        pytest.param(version, case, id=f"{version}-{case['name']}")
        for version in ("own", "3.9", "3.14")
        for case in CASES
        if fits(version, case)
    ],
    indirect=["server"],
    scope="module",
)
async def test_case(server, case):
    client, root = server
    name = f"case-{next(numbers)}"
    (root / name).mkdir()
    for file, content in case.get("files", {}).items():
        (root / name / file).write_text(content)
    await client.do("create", name=name, project=name)
    for cell in case["cell"]:
        await asyncio.sleep(cell.get("pause", 0))
        options = {key: cell.get(key) for key in ("timeout", "stdin")}
        reply = await client.python(cell["code"], session=name, wait=100, **options)
        check(reply, cell)
    await client.do("close", name=name)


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
