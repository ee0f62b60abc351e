"""The project's own runner, type checker, settings and .env."""

import pytest

from recoil.projects.own_defaults import with_own_default
from recoil.projects.settings_files import SettingsFiles

FOUR = "import pytest\ndef test_a(): pass\ndef test_b(): {}\ndef test_c(): pass\ndef test_d(): pass"


@pytest.mark.parametrize(
    ("body", "args", "start"),
    [
        ("assert 0", ["-x"], "Aborted after 2 of 4 tests: 1 failed, 1 passed in "),
        ("pytest.exit('enough', 0)", [], "Aborted after 1 of 4 tests: 1 passed in "),
        ("raise KeyboardInterrupt", ["-q"], "Aborted after 1 of 4 tests: 1 passed in "),
        ("assert 0", ["-k", "not test_c"], "1 failed, 2 passed in "),
    ],
)
async def test_a_run_that_stopped_early_says_so(folder, body, args, start):
    folder.fill({"test_a.py": FOUR.format(body)})
    reply = await folder.project("test", args=args)
    assert reply.text.startswith(start), reply.text


async def test_pdb_gives_a_prompt_that_python_answers(folder):
    folder.fill({"test_a.py": "def test_a():\n    total = 41\n    assert total == 0"})
    stopped = await folder.project("test", args=["--pdb"])
    assert "(Pdb)" in stopped.text
    answer = {"session": stopped.session, "wait": 150}
    assert "42" in (await folder.client.python(stdin="p total + 1", **answer)).text
    assert (await folder.client.python(stdin="c", **answer)).text.startswith("1 failed in ")


async def test_tests_do_not_get_a_variable_that_they_have_a_default_for(folder):
    conftest = "import os\nos.environ.setdefault('DATABASE_URL', 'test.db')"
    check = "assert (os.environ['DATABASE_URL'], os.getenv('FLAVOUR', '?')) == ('test.db', 'plain')"
    folder.fill(
        {
            ".env": "DATABASE_URL=dev.db\nFLAVOUR=plain",
            "tests/conftest.py": conftest,
            "tests/test_a.py": f"import os\ndef test_a():\n    {check}",
        }
    )
    reply = await folder.project("test")
    assert reply.status == "ok", reply.text
    assert "got from .env: FLAVOUR. Withheld" in reply.text
    assert "their own: DATABASE_URL." in reply.text


@pytest.mark.parametrize(
    ("name", "text", "withheld"),
    [
        ("conftest.py", '\ufeffos.environ.setdefault(\r\n    "URL",\r\n    "x")', True),
        ("conftest.py", 'url = os.environ.get("URL", "sqlite://")', True),
        ("conftest.py", 'url = os.getenv("URL") or "sqlite://"', True),
        ("conftest.py", 'if "URL" not in os.environ: use_memory()', True),
        ("conftest.py", 'if not os.getenv("URL"): os.environ["URL"] = "x"', True),
        ("conftest.py", 'for k, v in {"URL": "x"}.items(): os.environ.setdefault(k, v)', True),
        ("app/settings/test.py", 'url = env("URL", default="x")', True),
        ("tests/test_a.py", 'URL = os.getenv("URL", "x")', True),
        ("conftest.py", '# coding: latin-1\n# caf\udce9\nos.environ.setdefault("URL", "x")', True),
        ("tox.ini", "[tox]\r[pytest]\renv =\r    D:URL=x", True),
        (".env.test", "URL=x", True),
        ("pytest.ini", "[pytest]\nenv =\n    D:URL=x", True),
        ("pyproject.toml", '[tool.pytest_env]\nURL = {value = "x", skip_if_set = true}', True),
        ("pyproject.toml", '[tool.pytest]\n[tool.hatch.env-vars]\nURL = "x"', False),
        ("conftest.py", 'url = os.environ["URL"], os.getenv("URL"), os.getenv("URL", "")', False),
        ("conftest.py", 'os.environ.setdefault("OTHER_URL", "x")', False),
        ("app/latest.py", 'url = os.getenv("URL", "x")', False),
    ],
)
def test_the_ways_to_give_a_default_are_known(project, name, text, withheld):
    (project / name).parent.mkdir(parents=True, exist_ok=True)
    (project / name).write_bytes(text.encode(errors="surrogateescape"))
    assert with_own_default(project, ["URL", "KEY"], None) == ({"URL"} if withheld else set())


def test_settings_above_count_and_an_unreadable_conftest_withholds_all(project, tmp_path):
    (above := tmp_path / "pytest.ini").write_text("[pytest]\nenv =\n    D:URL=x")
    assert with_own_default(project, ["URL", "KEY"], above) == {"URL"}
    (project / "conftest.py").symlink_to(above)
    assert with_own_default(project, ["URL", "KEY"], None) == {"URL", "KEY"}


@pytest.mark.parametrize(
    ("text", "counts"),
    [("# [tool.ruff]", False), ("[tool.ruffle]", False), ("[ tool.ruff.lint ] # \udce9", True)],
)
async def test_a_settings_file_counts_if_it_has_the_tools_section(runtime, project, text, counts):
    (project / "pyproject.toml").write_bytes(text.encode(errors="surrogateescape"))
    assert bool(SettingsFiles(project, runtime._core.access).find("ruff")) is counts


@pytest.mark.parametrize(("dotenv", "in_cells"), [("no-tests", "plain"), ("off", "None")])
async def test_a_test_command_and_the_dotenv_setting(in_process, project, dotenv, in_cells):
    (project / ".env").write_text("FLAVOUR=plain")
    (project / "my checks.py").write_text(
        "import os, sys; print(sys.argv[1:], os.getenv('FLAVOUR')); sys.exit(3)"
    )
    command = "python 'my checks.py' -a"
    async with in_process(project, test_command=command, dotenv=dotenv) as client:
        reply = await client.call("project", action="test", args=["-b"], wait=150)
        assert (reply.status, reply.text.splitlines()[0]) == ("error", "['-a', '-b'] None")
        assert "exited with code 3" in reply.text
        assert (await client.ok("import os; print(os.getenv('FLAVOUR'))")).strip() == in_cells


@pytest.mark.slow
async def test_typecheck_gives_a_line_to_a_finding(folder):
    folder.fill({"src/shop/__init__.py": "n: int = 'a'\n", "mypy.ini": "[mypy]\npretty = True"})
    reply = await folder.project("typecheck")
    assert reply.status == "error"
    assert reply.text.startswith("src/shop/__init__.py:1:10: error: Incompatible types")
    assert len(reply.text.splitlines()) == 2
    reply = await folder.project("typecheck", environment=folder.bare_environment())
    assert "no type checker" in reply.text


WORKSPACE = """\
[tool.uv.workspace]
members = ["libs/*"]
[tool.ruff.lint]
select = ["T20"]
[tool.pytest.ini_options]
python_functions = ["check_*"]
testpaths = ["libs"]
filterwarnings = ["error"]
"""


@pytest.mark.parametrize("sandbox", ["auto", "landlock"])
async def test_a_member_of_a_workspace_has_the_roots_settings(in_process, project, sandbox):
    member = project / "libs" / "a"
    member.mkdir(parents=True)
    (project / "pyproject.toml").write_text(WORKSPACE)
    (project / "conftest.py").touch()
    (member / "pyproject.toml").write_text('[project]\nname = "a"\nversion = "1"\n')
    (member / "test_a.py").write_text("def check_a():\n    print(1)\n")
    async with in_process(member, sandbox=sandbox) as client:
        assert "T201" in (await client.call("project", action="lint", wait=150)).text
        reply = await client.call("project", action="test", wait=150)
        assert reply.text.startswith("1 passed"), reply.text
        assert "conftest.py, which the sandbox hides" in reply.text
        assert f"recoil allow read '{project}'" in reply.text


async def test_a_member_without_an_environment_is_told_what_to_do(in_process, project):
    member = project / "libs" / "a"
    member.mkdir(parents=True)
    (project / "pyproject.toml").write_text(WORKSPACE)
    (member / "pyproject.toml").write_text('[project]\nname = "a"\nversion = "1"\n')
    async with in_process(member, python=None) as client:
        reply = await client.call("project", action="test", wait=150)
        assert 'packages(action="sync")' in reply.text
        assert "packages install" not in reply.text
