from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.client import until
from support.pythons import find_python

from recoil.projects import junit

MIXED = {
    "src/shop.py": "def total(prices):\n    return sum(prices) / len(prices)\n",
    "tests/test_shop.py": """\
import os, warnings, pytest, shop

def test_sees_no_dotenv():
    warnings.warn("getting old")
    assert "FLAVOUR" not in os.environ

class TestTotal:
    @pytest.mark.parametrize("prices", [[]], ids=["none é"])
    def test_total(self, prices):
        print("adding up")
        shop.total(prices)

def test_lacks_a_fixture(missing): pass

@pytest.mark.skip
def test_skipped(): pass

@pytest.mark.xfail
def test_known(): assert False
""",
    ".env": "FLAVOUR=plain\n",
}
CASES = """\
import unittest

class Sums(unittest.TestCase):
    def test_good(self): pass
    def test_bad(self):
        print("adding up")
        self.assertEqual(1, 2)
    @unittest.skip("later")
    def test_skipped(self): pass
"""
SLOW = """\
import os, time
def test_slow():
    held = open("started", "w")
    while not os.path.exists("go"): time.sleep(0.02)
"""


@pytest.mark.slow
async def test_a_run_gives_counts_and_each_failures_place(folder):
    folder.fill(MIXED)
    reply = await folder.project("test")
    assert (reply.status, reply.code) == ("error", "EXECUTION_ERROR")
    assert reply.text.startswith("1 failed, 1 error, 1 passed, 1 skipped, 1 xfailed in ")
    name = "tests/test_shop.py::TestTotal::test_total[none \\xe9]"
    assert f"FAILED {name} at src/shop.py:2\n" in reply.text
    assert "ERROR tests/test_shop.py::test_lacks_a_fixture at tests/test_shop.py:13" in reply.text
    for once in ("ZeroDivisionError", "adding up", "fixture 'missing' not found", "Warning: get"):
        assert reply.text.count(once) == 1, reply.text
    assert (await folder.project("test", paths=[name])).text.startswith("1 failed in ")


async def test_a_clean_run_is_one_line(folder):
    folder.fill({"-odd/test_a.py": "def test_a(): pass\ndef test_b(): assert False"})
    reply = await folder.project("test", paths=["-odd"], args=["-k", "not test_b"])
    assert (reply.status, reply.text.count("\n")) == ("ok", 0), reply.text
    assert reply.text.startswith("1 passed in ")


@pytest.mark.parametrize(
    ("files", "args", "shown"),
    [
        ({"test_a.py": "\nimport absent"}, [], "ERROR test_a.py at test_a.py:2"),
        ({"test_a.py": "\ndef broken(:"}, [], "ERROR test_a.py at test_a.py:2"),
        ({"conftest.py": "import absent"}, [], "No module named 'absent'"),
        ({}, ["--nonsense"], "unrecognized arguments: --nonsense"),
        ({}, [], "No test was found"),
        ({"test_a.py": "import os\ndef test_a(): os._exit(0)"}, [], "left no results"),
        ({"test_a.py": "import os\ndef test_a(): os.abort()"}, [], "in test_a"),
    ],
)
async def test_a_run_that_goes_wrong_is_an_error_that_says_why(folder, files, args, shown):
    folder.fill(files)
    reply = await folder.project("test", args=args)
    assert (reply.status, shown in reply.text) == ("error", True), reply.text


async def test_a_failed_tear_down_is_counted_as_pytest_counts_it(folder):
    fixture = "import pytest\n@pytest.fixture\ndef leaky():\n    yield\n    1 / 0\n"
    folder.fill({"test_a.py": fixture + "def test_a(leaky): pass\ndef test_b(leaky): assert 0"})
    assert (await folder.project("test")).text.startswith("1 failed, 2 errors, 1 passed in ")


async def test_every_one_of_many_failures_is_named(folder):
    source = "import pytest\n@pytest.mark.parametrize('n', range(40))\ndef test_n(n):\n"
    folder.fill({"test_a.py": source + "    print('noise\\n' * 999); assert n < 0"})
    text = (await folder.project("test")).text
    assert all(f"FAILED test_a.py::test_n[{n}] at test_a.py:4" in text for n in range(40))


@pytest.mark.parametrize("version", ["3.9", "3.14"])
async def test_unittest_runs_where_pytest_is_missing(folder, version):
    environment = folder.bare_environment(find_python(version))
    folder.fill({"tests/test_sums.py": CASES, "pkg/__init__.py": "", "pkg/test_b.py": "import no"})
    reply = await folder.project("test", environment=environment)
    assert reply.text.startswith("1 failed, 1 error, 1 passed, 1 skipped in "), reply.text
    assert "FAILED test_sums.Sums.test_bad at tests/test_sums.py:7" in reply.text
    assert "at pkg/test_b.py:1" in reply.text
    assert "adding up" in reply.text
    for chosen in (
        {"paths": ["tests/test_sums.py::Sums::test_good"]},
        {"paths": ["tests"], "args": ["-k", "good"]},
    ):
        reply = await folder.project("test", environment=environment, **chosen)
        assert (reply.status, reply.text[:12]) == ("ok", "1 passed in "), reply.text
    reply = await folder.project("test", environment=environment, args=["--nonsense"])
    assert "unrecognized arguments: --nonsense" in reply.text


async def test_tests_run_in_the_sandbox_and_paths_stay_inside(folder, tmp_path):
    folder.fill({"test_a.py": f"def test_a(): open({str(tmp_path / 'out')!r}, 'w')"})
    assert (await folder.project("test")).text.startswith("1 failed")
    assert not (tmp_path / "out").exists()
    for arguments in ({"paths": [str(tmp_path)]}, {"project": str(tmp_path)}, {"paths": ["none"]}):
        assert (await folder.project("test", **arguments)).code == "FILE_ERROR"


async def test_a_report_swapped_for_a_pipe_does_not_hang_the_server(folder):
    swap = "def pytest_unconfigure(config): os.remove(p := config.option.xmlpath); os.mkfifo(p)"
    folder.fill({"conftest.py": f"import os\n{swap}", "test_a.py": "def test_a(): pass"})
    assert "left no results" in (await folder.project("test")).text


async def test_a_long_run_is_polled_to_its_result(folder):
    folder.fill({"test_a.py": SLOW})
    started = await folder.project("test", wait=0)
    assert started.status == "running"
    (folder.path / "go").touch()
    finished = await folder.client.python(session=started.session, wait=150)
    assert (finished.status, finished.text[:8]) == ("ok", "1 passed")


async def test_an_interrupted_or_late_run_leaves_no_process(folder):
    def running():
        files = []
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):  # It has ended meanwhile.
                files += child.open_files()
        return [file for file in files if file.path == str(folder.path / "started")]

    folder.fill({"test_a.py": SLOW})
    started = await folder.project("test", wait=0)
    await until((folder.path / "started").exists)
    assert running()
    await folder.client.session("interrupt", session=started.session)
    assert (await folder.project("test", timeout=0.5)).status == "timeout"
    await until(lambda: not running())


async def test_settings_above_the_project_do_not_break_a_run_under_landlock(in_process, project):
    (project.parent / "pyproject.toml").write_text("[tool.ruff]\n[tool.pytest.ini_options]\n")
    (project / "test_a.py").write_text("def test_a():\n    pass\n")
    async with in_process(project, sandbox="landlock") as client:
        for action in ("test", "lint", "format", "analyze"):
            reply = await client.call("project", action=action, wait=150)
            assert reply.status == "ok", reply.text


def test_a_report_with_entities_is_refused():
    report = b'<!DOCTYPE a [<!ENTITY b "c">]><testsuite><testcase name="&b;"/></testsuite>'
    assert junit.parse(report, Path("/project")) is None


@given(line=st.text("0123456789²-x", max_size=12), text=st.text('ab.py:1 "/\nFile,line'))
def test_odd_values_in_a_report_still_count_as_one_failure(line, text):
    report = f'<a><testcase file="t.py" line="{line}"><failure>{text}</failure></testcase></a>'
    assert junit.parse(report.encode(), Path("/project")).counts == {"failed": 1}
