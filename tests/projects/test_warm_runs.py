"""A rerun forks from a template, and gives the results of a cold run."""

import os
import shutil
from pathlib import Path

import pytest
from support.pythons import make_venv

# Importing it leaves a line in a file, so the tests can count real imports.
LIBRARY = """\
import os, socket, warnings
with open(os.path.join(os.environ["TMPDIR"], f"{__name__}.{NUMBER}"), "a") as log:
    log.write("imported\\n")
MODE = os.environ.get("MODE", "default")
SOCKET = socket.socket
def imports(): return len(open(log.name).readlines())
"""
TEST = "import heavy, shop\ndef test_a():\n    print('seen', heavy.imports(), heavy.MODE, shop.N)\n"
PYTEST = ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py.py")


class Suite:
    """A project whose environment has pytest and the libraries that a test gives it."""

    def __init__(self, folder, packages):
        self.folder, self.environment = folder, folder.bare_environment()
        self.site = next(Path(self.environment).glob("lib/*/site-packages"))
        (self.site / "__pycache__").mkdir()  # Made later, it would count as an install.
        shutil.copytree(packages, self.site, copy_function=os.link, dirs_exist_ok=True)
        self.install(heavy="")
        folder.fill({"test_a.py": TEST, "shop.py": "N = 1"})

    def install(self, **modules):
        for name, more in modules.items():
            source = LIBRARY.replace("{NUMBER}", str(abs(hash(self.folder.path))))
            (self.site / f"{name}.py").write_text(source + more)

    async def test(self, *args, status="ok", **more):
        reply = await self.folder.project(
            "test", environment=self.environment, args=["-s", *args], **more
        )
        assert reply.status == status, reply.text
        return reply.text


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    venv = make_venv(tmp_path_factory.mktemp("venv"), *PYTEST, "xdist", "pytest_xdist", "execnet")
    return next(venv.glob("lib/*/site-packages"))


@pytest.fixture
def folder_name(tmp_path):
    """One that the server has learned nothing about."""
    return f"l'été ({tmp_path.name})"


@pytest.fixture
def suite(folder, packages):
    return Suite(folder, packages)


@pytest.mark.slow
async def test_packages_are_imported_once_more_and_the_projects_code_every_time(suite):
    assert "seen 1 default 1" in await suite.test()
    assert "seen 2 default 1" in await suite.test()
    suite.folder.fill({"shop.py": "N = 2", "test_a.py": TEST.replace("seen", "SEEN")})
    assert "SEEN 2 default 2" in await suite.test()
    assert "SEEN 3 default 2" in await suite.test("--cold")
    suite.install(heavy="MODE = 'edited'")
    assert "edited" in await suite.test()


async def test_a_package_is_absent_until_the_tests_import_it(suite):
    suite.install(
        heavy="import light, coverage", light="", coverage="class Coverage: current = str"
    )
    await suite.test()
    absent = (
        "import sys, light\ndef test_a(): assert 'heavy' not in sys.modules; print(light.imports())"
    )
    suite.folder.fill({"test_a.py": absent})
    assert (await suite.test()).endswith(" 2")


@pytest.mark.slow
async def test_variables_that_a_conftest_sets_reach_the_import(suite):
    await suite.test()
    suite.folder.fill({"conftest.py": "import os; os.environ['MODE'] = 'testing'"})
    assert " testing " in await suite.test()
    warm = await suite.test()
    assert " testing " in warm
    assert warm.split("seen")[1][:12] == (await suite.test()).split("seen")[1][:12]
    suite.folder.fill({"conftest.py": ""})
    assert " default " in await suite.test()


@pytest.mark.slow
async def test_a_variable_that_always_differs_stops_costing_a_restart(suite):
    conftest = "import os; os.environ['MODE'] = str(os.urandom(4)); open('runs', 'a').write('.')"
    check = "import heavy, os\ndef test_a(): assert heavy.MODE == os.environ['MODE']"
    suite.folder.fill({"conftest.py": conftest, "test_a.py": check})
    for _ in range(5):
        await suite.test()
    assert len((suite.folder.path / "runs").read_text()) == 5 + 2


@pytest.mark.parametrize(
    ("files", "check"),
    [
        ({"conftest.py": "import socket; socket.socket = 5"}, "heavy.SOCKET == 5"),
        (
            {"conftest.py": "import sys; sys.modules['light'] = sys"},
            "heavy.light.__name__ == 'sys'",
        ),
        (
            {"conftest.py": "import sys; sys.path.insert(0, 'v')", "v/light.py": "V = 1"},
            "heavy.light.V",
        ),
    ],
    ids=["patch", "stand-in", "shadow"],
)
@pytest.mark.slow
async def test_what_a_conftest_does_before_an_import_takes_effect(suite, files, check):
    suite.install(heavy="import light", light="")
    await suite.test()
    suite.folder.fill({**files, "test_a.py": f"import heavy\ndef test_a(): assert {check}"})
    await suite.test()


@pytest.mark.slow
async def test_imports_that_warn_or_print_do_so_in_every_run(suite):
    suite.install(old="warnings.warn('too old', DeprecationWarning)", loud="print('hello')")
    suite.folder.fill({"conftest.py": "import old, loud"})
    for _ in range(3):
        text = await suite.test()
        assert "too old" in text
        assert "hello" in text
    assert "too old" in await suite.test("-W", "error", status="error")


@pytest.mark.slow
async def test_a_package_that_imports_the_project_is_never_kept(suite):
    suite.install(heavy="try:\n    from shop import N\nexcept ImportError:\n    N = 0")
    for number in (1, 2, 3):
        check = f"import shop, heavy\ndef test_a(): assert heavy.N == {number}"
        suite.folder.fill({"shop.py": f"N = {number}", "test_a.py": check})
        await suite.test()


async def test_a_plugins_asserts_are_explained_as_in_a_cold_run(suite):
    suite.install(plug="def same(a, b): assert a == b")
    source = "import plug\ndef test_a(): plug.same(17, 18)"
    suite.folder.fill({"conftest.py": "pytest_plugins = ['plug']", "test_a.py": source})
    for _ in range(2):
        assert "assert 17 == 18" in await suite.test(status="error")


async def test_a_packages_own_generators_are_seeded_as_in_a_cold_run(suite):
    suite.install(heavy="import random; free, fixed = random.Random(), random.Random(1)")
    draw = "print('seen', heavy.imports(), heavy.fixed.random(), heavy.free.random())"
    suite.folder.fill({"test_a.py": f"import heavy\ndef test_a(): {draw}"})
    runs = [(await suite.test()).split("seen")[1].split() for _ in range(3)]
    assert [len(set(column)) for column in zip(*runs, strict=True)] == [2, 1, 3]


@pytest.mark.slow
async def test_workers_of_xdist_run_the_tests(suite):
    for _ in range(2):
        assert (await suite.test("-p", "xdist.plugin", "-n", "1")).startswith("1 passed")


READS_SETTINGS = """
import pathlib
SETTINGS = pathlib.Path("heavy.ini")
MODE = SETTINGS.read_text() if SETTINGS.exists() else "unset"
"""


@pytest.mark.slow
async def test_a_file_that_a_package_reads_as_it_is_imported_counts(suite):
    suite.install(heavy=READS_SETTINGS)
    await suite.test()
    assert "seen 2 unset" in await suite.test()
    for mode in ("one", "two"):
        suite.folder.fill({"heavy.ini": mode})
        assert f" {mode} " in await suite.test()
    (suite.folder.path / "heavy.ini").unlink()
    assert " unset " in await suite.test()
    suite.folder.fill(
        {"conftest.py": "import pathlib; pathlib.Path('heavy.ini').write_text('own')"}
    )
    assert " own " in await suite.test()
