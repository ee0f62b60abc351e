"""A program cannot tell that it came from a template."""

import venv

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.client import until

import recoil
from recoil.processes import templates
from recoil.processes.leading_imports import leading_imports

# Each real import of it leaves a mark, which tells a template's fork from a fresh process.
COUNTED = "import os\nwith open('imports', 'a') as _f: _f.write('x')\n"


@pytest.fixture
def site(project):
    venv.create(project / ".venv", symlinks=True)
    folder = next((project / ".venv/lib").glob("*/site-packages"))
    (folder / "__pycache__").mkdir()
    return folder


@pytest.fixture
async def own(project, site):
    async with recoil.open_runtime(project) as runtime:
        yield runtime


async def twice(runtime, code, **options):
    return [(await runtime.run_script(code=code, **options)).text for _ in range(2)]


async def test_runs_share_the_import_and_nothing_else(own, site, project):
    (site / "lib.py").write_text(COUNTED + "seen = []")
    assert await twice(own, "import lib\nlib.seen.append(1); print(lib.seen)") == ["[1]", "[1]"]
    for _ in range(2):
        session = await own.create_session()
        assert (await session.run("import lib\nlib.seen")).text == "[]"
    assert (project / "imports").read_text() == "x"
    await session.undo()
    assert (await session.run("import sys; 'lib' in sys.modules")).text == "False"


async def test_random_seeds_are_fresh(runtime):
    code = "import random, numpy.random\nprint(random.random(), numpy.random.rand())"
    first, second = (text.split() for text in await twice(runtime, code))
    assert first[0] != second[0]
    assert first[1] != second[1]


async def test_variables_set_before_an_import_take_effect(own, site, project):
    (site / "lib.py").write_text("import os\nMODE = os.environ.get('MODE')")
    code = "import lib\nprint(lib.MODE)"
    assert await twice(own, code) == ["None"] * 2
    assert await twice(own, "import os\nos.environ['MODE'] = 'a'\n" + code) == ["a"] * 2
    assert await twice(own, code, env={"MODE": "b"}) == ["b"] * 2
    (project / ".env").write_text("MODE=c")
    assert await twice(own, code) == ["c"] * 2


async def test_installs_edits_and_shadowing_are_seen_at_once(own, site, project):
    code = "import lib\nprint(lib.part.N)"
    assert "No module named 'lib'" in (await twice(own, code))[1]
    (site / "lib.py").write_text("import part")
    (site / "part.py").write_text("N = 1")
    assert await twice(own, code) == ["1"] * 2
    (site / "part.py").write_text("N = 22")
    assert await twice(own, code) == ["22"] * 2
    for text in ("333", "4444"):
        (project / "part.py").write_text(f"N = {text}")
        assert await twice(own, code) == [text] * 2


UNSAFE = {
    "thread": (
        "import concurrent.futures as cf\npool = cf.ThreadPoolExecutor(); pool.submit(abs, 1)",
        "print(lib.pool.submit(abs, -1).result())",
        "1",
    ),
    "file": ("f = open(__file__)", "print(lib.f.read(1))", "f"),
    "output": ("print('banner')", "", "banner"),
    "seed": ("import random; random.seed(1)", "print(lib.random.randrange(1000))", "137"),
    "arguments": ("import sys; ARGS = sys.argv[1:]", "print(lib.ARGS)", "['go']"),
    "process id": ("import os; PID = os.getpid()", "print(lib.PID == lib.os.getpid())", "True"),
}


async def test_a_package_that_is_unsafe_to_fork_gets_a_fresh_process(own, site):
    for number, (name, (package, code, text)) in enumerate(UNSAFE.items()):
        (site / f"lib{number}.py").write_text(package)
        results = await twice(own, f"import lib{number} as lib\n{code}", args=["go"], timeout=30)
        assert (name, results) == (name, [text] * 2)
    (site / "dice.py").write_text("import random\nown = random.Random()")
    assert len(set(await twice(own, "import dice\nprint(dice.own.random())"))) == 2


async def test_templates_are_bounded_in_number(own, monkeypatch):
    monkeypatch.setattr(templates, "MAX_TEMPLATES", 3)

    async def processes_after(numbers):
        for number in numbers:
            await own.run_script(code="", env={"N": str(number)})
        return len(psutil.Process().children())

    full = await processes_after(range(3))
    await processes_after(range(3, 6))
    await until(lambda: len(psutil.Process().children()) <= full)


async def test_owners_share_no_template(runtime):
    code = "import numpy\nprint(id(numpy), hash('a'))"
    async with (
        runtime._core.open_for_owner("a") as first,
        runtime._core.open_for_owner("b") as second,
    ):
        first, second = recoil.Runtime(first), recoil.Runtime(second)
        assert len({*await twice(first, code), *await twice(second, code)}) == 2


@pytest.mark.parametrize(
    ("source", "statements"),
    [
        (
            '#!/bin/x\r\n"""Doc."""\r\nimport os, numpy as np\r\nimport re',
            ("import os", "import numpy"),
        ),
        ("from a.b import (\n  c as d,\n  e,\n)\nx = 1\nimport f", ("from a.b import c, e",)),
        ("import a; setup(); import b", ("import a",)),
        ("import a\nimport mine\nimport b", ("import a",)),
        ("import json\nprint(1)", ()),
        ("from . import a\nimport b", ()),
    ],
)
def test_only_leading_imports_of_installed_packages_count(tmp_path, source, statements):
    (tmp_path / "mine.py").touch()
    assert leading_imports(source, [tmp_path]) == statements


@given(st.lists(st.sampled_from(["import ", "from ", "a", "\n", "(", ")", '"""', "#", ";", " "])))
def test_any_text_yields_only_import_statements(pieces):
    for statement in leading_imports("".join(pieces), []):
        assert statement.startswith(("import ", "from "))
        compile(statement, "", "exec")
