"""The project's own runner, type checker, settings and .env."""

import pytest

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


async def test_tests_get_what_a_shell_would_give_them(folder):
    folder.fill(
        {
            ".env": "DATABASE_URL=dev.db\nFLAVOUR=plain",
            "settings.py": "import os\nURL = os.environ.setdefault('DATABASE_URL', 'test.db')",
            "test_a.py": "import os, settings\ndef test_a(): assert settings.URL == 'test.db'\n"
            "def test_b(): os.environ['FLAVOUR']",
        }
    )
    reply = await folder.project("test")
    assert reply.text.startswith("1 failed, 1 passed") and "KeyError: 'FLAVOUR'" in reply.text
    assert "did not get DATABASE_URL, FLAVOUR from .env" in reply.text


@pytest.mark.parametrize(
    ("text", "counts"),
    [("# [tool.ruff]", False), ("[tool.ruffle]", False), ("[ tool.ruff.lint ] # \udce9", True)],
)
async def test_a_settings_file_counts_if_it_has_the_tools_section(runtime, project, text, counts):
    (project / "pyproject.toml").write_bytes(text.encode(errors="surrogateescape"))
    assert bool(SettingsFiles(project, runtime._core.access).find("ruff")) is counts


@pytest.mark.parametrize(
    ("dotenv", "in_tests", "in_cells"),
    [("on", "plain", "plain"), ("no-tests", None, "plain"), ("off", None, "None")],
)
async def test_a_test_command_and_the_dotenv_setting(
    in_process, project, dotenv, in_tests, in_cells
):
    (project / ".env.local").touch()
    (project / ".env").write_text("FLAVOUR=plain")
    (project / "my checks.py").write_text(
        "import os, sys; print(sys.argv[1:], os.getenv('FLAVOUR')); sys.exit(3)"
    )
    command = "python 'my checks.py' -a"
    async with in_process(project, test_command=command, dotenv=dotenv) as client:
        reply = await client.call("project", action="test", args=["-b"], wait=150)
        assert (reply.status, reply.text.splitlines()[0]) == ("error", f"['-a', '-b'] {in_tests}")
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
