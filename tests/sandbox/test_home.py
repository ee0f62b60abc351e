"""/tmp, the home folder, and what the user keeps there for Git and for models."""

import os
import subprocess
from pathlib import Path

import pytest

from recoil.base.paths import Paths
from recoil.render.notices import word


def put(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def shell(command):
    return f"import subprocess; print(subprocess.getoutput({command!r}))"


def git(folder, *arguments):
    return subprocess.check_output(["git", "-C", folder, *map(str, arguments)], text=True)


@pytest.fixture
def usual_places(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("XDG_", "HF_", "TORCH_", "GIT_"))]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("RECOIL_HOME", raising=False)


async def test_tmp_and_home_are_private_and_home_lasts(sandbox_for, place, usual_places):
    sandbox = await sandbox_for("bwrap")
    place.paths = Paths.locate()
    name = f"/tmp/{os.urandom(8).hex()}"
    made = f"echo t > {name}; mkdir ~/.tool ~/.cache/x ~/.local/share/y; echo h > ~/.cache/x/f"
    access = place.access()
    assert (
        await place.run(sandbox, shell(f"{made}; mkdir ~/out; echo r > ~/out/result.csv"), access)
        == ""
    )
    assert not os.path.exists(name)
    assert access.resolve(name).read_text() == "t\n"
    assert set(os.listdir(place.home)) <= {".cache", ".config", ".local"}
    home, temporary = access.remarks("", f"open('{name}')")
    assert Path(home.fields["real"], "result.csv").read_text() == "r\n"
    assert temporary.fields["path"] == name
    assert access.remarks("", f"open('{name}')") == []
    assert await place.run(sandbox, shell("cat ~/.cache/x/f")) == "h"
    assert "Read-only" in await place.run(sandbox, shell("touch ~/.config/recoil/recoil.toml"))
    assert "Read-only" in await place.run(sandbox, shell("touch ~/result.csv"))
    assert access.policy(write=[place.home]).private == ()


async def test_what_code_leaves_in_its_home_never_stands_for_the_users(sandbox_for, place):
    sandbox = await sandbox_for("bwrap")
    allowed = [put(place.home / "data/table", "real\n"), put(place.home / "single", "too")]
    await place.run(sandbox, shell("cd; ln -s /usr data; mkdir single"))
    reading = shell("cat ~/data/table ~/single")
    assert await place.run(sandbox, reading, allow_read=allowed) == "real\ntoo"
    refused = await place.run(sandbox, shell("cat ~/single"))
    assert "recoil allow read" not in refused
    assert place.access().diagnose(refused).fields["value"] == str(allowed[1])


async def test_no_hint_asks_for_all_of_tmp_or_home(sandbox_for, place):
    sandbox = await sandbox_for("landlock")
    for code, expected in (
        (f"open('/tmp/{os.urandom(8).hex()}', 'w')", "Use $TMPDIR"),
        (f"import os; os.makedirs('{place.home}/.tool/a')", f"allow write {place.home}/.tool "),
        (f"import os; os.listdir('{place.home}')", "a file or folder in it"),
    ):
        put(place.project / "cell.py", code)
        output = await place.run(sandbox, "import runpy; runpy.run_path('cell.py')")
        assert expected in word(place.access().diagnose(output))


@pytest.fixture
def repository(place, usual_places):
    put(place.home / "work", '[user]\nemail = "ada@example.org"\n')
    settings = '[user]\nname = "Zoë \\"Z\\" O"\n[alias]\nst = status\n[include]\npath = work\n'
    put(place.home / ".gitconfig", settings)
    main = put(place.home / "main/sub/file").parents[1]
    git(main, "init", "-q"), git(main, "add", "."), git(main, "commit", "-qm", "first")
    return main


async def test_a_work_tree_commits_as_the_user_and_reaches_no_hook(sandbox, place, repository):
    git(repository, "worktree", "add", "-q", "-b", "topic", place.project)
    code = shell(
        "touch new; git add new; git commit -qm second; git config --get-regexp 'user|alias'"
    )
    assert await place.run(sandbox, code) == 'user.name Zoë "Z" O\nuser.email ada@example.org'
    assert git(repository, "log", "-1", "--format=%an %s", "topic") == 'Zoë "Z" O second\n'
    commands = (
        "touch .git/hooks/pre-commit",
        "touch -c .git/x && : >> .git/config",
        "cat sub/file",
    )
    failing = "; ".join(f"(cd {repository} && {each} && echo worked)" for each in commands)
    assert "worked" not in await place.run(sandbox, shell(failing))


def test_a_git_file_that_code_wrote_grants_nothing(place, repository):
    before = place.access().policy()
    git(repository, "worktree", "add", "-q", place.home / "other")
    put(place.project / "worktrees/own/gitdir", f"{place.project}/.git")
    (place.project / "objects").mkdir()
    for target in (repository / ".git/worktrees/other", repository / ".git", "worktrees/own", "\0"):
        put(place.project / ".git", f"gitdir: {target}\n")
        assert place.access().policy() == before


async def test_in_a_subfolder_the_advice_names_the_repository(sandbox, place, repository):
    place.project = repository / "sub"
    code = shell("git log --format=%s")
    advice = place.access().diagnose(await place.run(sandbox, code))
    assert (advice.fields["kind"], advice.fields["value"]) == ("read", str(repository))
    assert await place.run(sandbox, code, allow_read=[repository]) == "first"


@pytest.mark.parametrize(
    ("folder", "model", "variable", "error"),
    [
        (
            "huggingface/hub",
            "models--ada--tiny/refs/main",
            "HF_HUB_CACHE",
            "OSError: We couldn't connect to 'https://huggingface.co' to load the files",
        ),
        (
            "torch",
            "hub/checkpoints/tiny.pth",
            "TORCH_HOME",
            '  File "/x/torch/hub.py", line 1\nURLError: Temporary failure in name resolution',
        ),
    ],
)
async def test_the_users_models_are_offered_without_their_token(
    folder, model, variable, error, sandbox_for, place, usual_places
):
    cache = place.home / ".cache" / folder
    put(cache / model, "weights"), put(place.home / ".cache/huggingface/token", "secret")
    fields = place.access().diagnose(error).fields
    assert (fields["kind"], fields["value"], fields["offer"]) == ("read", str(cache), True)
    code = shell(f"cat ${variable}/{model} ~/.cache/huggingface/token 2> /dev/null")
    assert await place.run(await sandbox_for("bwrap"), code, allow_read=[cache]) == "weights"
    assert place.access().variables().get("HF_HUB_OFFLINE") == ("1" if "hub" in folder else None)
    assert variable not in place.access(allow_read=[place.home], network="on").variables()
