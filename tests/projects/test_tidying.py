import pytest

UNTIDY = "import os\nx = {  'a':1 }\n"


@pytest.mark.parametrize("owner", ["the project's", "Recoil's"])
async def test_lint_follows_the_projects_settings_and_fixes_only_when_asked(folder, owner):
    chosen = {"environment": folder.bare_environment()} if owner == "Recoil's" else {}
    settings = 'fix = true\n[lint]\nselect = ["F401", "T201"]\n'
    folder.fill({"ruff.toml": settings, "a é.py": "import os\nprint(1)\n"})
    assert f"Lint: {owner} ruff" in (await folder.project("info", **chosen)).text
    reply = await folder.project("lint", **chosen)
    assert reply.status == "error"
    assert "a é.py:1:8: F401" in reply.text
    assert "a é.py:2:1: T201" in reply.text
    assert "import os" in (folder.path / "a é.py").read_text()
    reply = await folder.project("lint", fix=True, args=["--ignore", "T201"], **chosen)
    assert (reply.status, (folder.path / "a é.py").read_text()) == ("ok", "print(1)\n")


async def test_format_rewrites_only_the_paths_given_and_keeps_line_ends(folder):
    folder.fill({"-a.py": UNTIDY.replace("\n", "\r\n"), "b.py": UNTIDY})
    assert '+x = {"a": 1}' in (await folder.project("format", fix=False)).text
    assert (await folder.project("format", paths=["-a.py"])).status == "ok"
    assert (folder.path / "-a.py").read_bytes() == b'import os\r\n\r\nx = {"a": 1}\r\n'
    assert (folder.path / "b.py").read_text() == UNTIDY


async def test_a_snippet_is_linted_and_formatted_and_no_file_changes(folder):
    folder.fill({"a.py": UNTIDY})
    assert "snippet.py:1:8: F401" in (await folder.project("lint", code=UNTIDY)).text
    assert 'x = {"a": 1}' in (await folder.project("format", code=UNTIDY)).text
    assert (folder.path / "a.py").read_text() == UNTIDY
    assert (await folder.project("format", code=UNTIDY, paths=["a.py"])).code == "INVALID_ARGUMENT"


@pytest.mark.slow
async def test_blacks_settings_hold_with_or_without_black(folder):
    environment = folder.bare_environment()
    settings = "[tool.black]\nline-length = '20'\nskip-string-normalization = true\n"
    source, wanted = "call('first', 'second')\n", "call(\n    'first',\n    'second',\n)\n"
    folder.fill({"pyproject.toml": settings, "a.py": source})
    assert "so ruff ran" in (await folder.project("format", environment=environment)).text
    assert (folder.path / "a.py").read_text() == wanted

    installed = await folder.client.call(
        "packages", action="install", packages=["black"], environment=environment, wait=150
    )
    assert installed.status == "ok", installed.text
    folder.fill({"a.py": source, "b.py": source})
    assert "All done" in (await folder.project("format", environment=environment)).text
    assert (folder.path / "a.py").read_text() == wanted


async def test_broken_settings_and_code_are_shown(folder):
    folder.fill({"a.py": "def broken(:\n"})
    for action in ("lint", "format"):
        reply = await folder.project(action)
        assert (reply.status, "a.py:1:" in reply.text) == ("error", True)
    folder.fill({"pyproject.toml": "[tool.ruff\n"})
    for action in ("lint", "format"):
        reply = await folder.project(action)
        assert (reply.status, "pyproject.toml" in reply.text) == ("error", True)
    assert "invalid-syntax" in (await folder.project("analyze")).text


async def test_info_says_what_was_found_and_keeps_values_out(in_process, project):
    (project / "src").mkdir()
    (project / ".env").write_text("FLAVOUR=vanilla\n")
    (project / "requirements.txt").write_text("Absent_Package>=1\n")
    async with in_process(project, python=None) as client:
        text = (await client.call("project", action="info", wait=150)).text
    for fact in (
        "Environment: default (venv)",
        "Chosen because: the project has no environment",
        "not installed: absent-package",
        "Imports from: ., src",
        "Variables from .env: FLAVOUR\n",
        "network off",
    ):
        assert fact in text
    assert "vanilla" not in text
