"""The user's global Git settings in the sandbox, and the user's programs that it hides."""

import os
import subprocess

import pytest

from recoil.render.notices import word

IDENTITY = "[user]\nname = Ada\nemail = ada@example.org\n"


def put(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def shell(command):
    return f"import subprocess; print(subprocess.getoutput({command!r}))"


@pytest.fixture(autouse=True)
def repository(place, monkeypatch):
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    subprocess.run(["git", "init", "-q"], cwd=place.project, check=True)


@pytest.fixture(params=["bwrap", "landlock"])
async def sandbox(request, sandbox_for):
    return await sandbox_for(request.param)


@pytest.mark.parametrize("given", [{}, {"allow_read": ["~/.gitconfig"]}])
async def test_globally_ignored_files_are_neither_added_nor_cleaned(sandbox, place, given):
    put(place.home / ".gitconfig", '[core]\nexcludesFile = "~/my ignorés"\n')
    ignores = put(place.home / "my ignorés", "\ufeff*.pem\r\n")
    key, _ = put(place.project / "deploy.pem"), put(place.project / "app.py")
    access, code = place.access(**given), shell("git add -A; git clean -fd; git ls-files")
    assert await place.run(sandbox, code, access) == "app.py"
    ignores.write_text("*.pem\n*.key\n")
    put(place.project / "later.key")
    access.refresh_git_settings()
    assert await place.run(sandbox, code, access) == "app.py"
    assert key.exists()


async def test_ignores_and_settings_in_the_config_folder_apply_with_no_sandbox(sandbox_for, place):
    put(place.home / ".config/git/ignore", "*.pem\n")
    put(place.home / ".config/git/config", IDENTITY)
    put(place.project / "deploy.pem")
    code = shell("git status --short; git config user.name")
    access = place.access(sandbox="off")
    assert await place.run(await sandbox_for("off"), code, access) == "Ada"


async def test_a_filter_runs_or_its_files_are_refused(sandbox, place):
    settings = '[filter "redact"]\nclean = sed s/made-up-word/X/\n[filter "flip"]\nclean = tac\n'
    file = put(place.home / ".gitconfig", IDENTITY + settings)
    put(place.home / ".config/git/attributes", "*.ini filter=redact\n*.txt filter=flip\n")
    put(place.project / "a.ini", "made-up-word\n"), put(place.project / "b.txt", "1\n2\n")
    assert await place.run(sandbox, shell("git add b.txt; git show :b.txt")) == "2\n1"
    assert "made-up-word" not in await place.run(sandbox, shell("git config --list"))
    code = shell("git add a.ini && git show :a.ini")
    refused = await place.run(sandbox, code)
    assert "fatal" in refused
    assert f"recoil allow read {file} " in word(place.access().diagnose(refused))
    assert await place.run(sandbox, code, allow_read=[file]) == "X"


async def test_a_planted_link_does_not_have_a_private_file_copied_in(sandbox, place):
    put(place.home / ".gitconfig", f'[core]\nexcludesFile = "{place.project}/ignores"\n')
    (place.project / "ignores").symlink_to(put(place.home / "private", "made-up-word"))
    code = shell('cat "$(git config core.excludesFile)"')
    assert "made-up-word" not in await place.run(sandbox, code)


async def test_a_setting_that_was_not_stored_is_reported(sandbox, place):
    printed = await place.run(sandbox, shell("git config core.abbrev 9"))
    assert "was not stored" in word(place.access().diagnose(printed))


@pytest.mark.parametrize("command", ["linter", "bash -c linter", "env linter"])
async def test_the_advice_for_a_hidden_program_leads_to_its_running(
    sandbox, place, command, monkeypatch
):
    put(place.home / "tools/linter/pyvenv.cfg")
    real = put(place.home / "tools/linter/bin/linter", "#!/bin/sh\necho clean\n")
    real.chmod(0o755)
    (place.home / "bin").mkdir()
    (place.home / "bin/linter").symlink_to(real)
    monkeypatch.setenv("PATH", f"{place.home}/bin:/usr/bin:/bin")
    allowed = []
    for _ in range(2):
        access = place.access(allow_read=allowed)
        advice = access.diagnose(await place.run(sandbox, shell(command), access))
        allowed.append(advice.fields["value"])
    assert await place.run(sandbox, shell(command), allow_read=allowed) == "clean"
