import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from recoil.sandbox.detect import run_trial
from recoil.sandbox.policy import CommandLine, Policy

TRY = """
import os, pathlib
def attempt(action):
    try:
        action()
    except OSError:
        return "no"
    return "yes"
def reads(path): return attempt(pathlib.Path(path).expanduser().read_text)
def writes(path): return attempt(lambda: pathlib.Path(path).expanduser().write_text("changed"))
"""


def put(path, text="original"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


async def test_the_home_folder_is_closed_until_a_part_of_it_is_allowed(sandbox, place):
    for name in ("private/key", "data/table", "out/result", "single"):
        put(place.home / name)
    code = """
for name in ("private/key", "data/table", "out/result", "single"):
    print(reads("~/" + name), writes("~/" + name))
"""
    assert (await place.run(sandbox, TRY + code)).split() == ["no"] * 8
    wider = {"allow_read": ["~/data", "~/single", "~/absent"], "allow_write": ["~/out"]}
    output = await place.run(sandbox, TRY + code, **wider)
    assert output.splitlines() == ["no no", "yes no", "yes yes", "yes no"]


async def test_a_write_beside_the_project_fails_instead_of_vanishing(sandbox, place):
    assert await place.run(sandbox, TRY + "print(writes('../beside'))") == "no"


async def test_links_made_in_the_project_lead_nowhere(sandbox, place):
    secret = put(place.home / "private/secret")
    code = f"""
os.symlink({str(secret)!r}, "soft")
print(reads("soft"), writes("soft"), attempt(lambda: os.link({str(secret)!r}, "hard")))
"""
    assert await place.run(sandbox, TRY + code) == "no no no"


async def test_a_planted_symlink_does_not_extend_the_policy(sandbox, place):
    secret = put(place.home / "secret")
    planted = place.project / ".venv"
    planted.symlink_to(place.home)
    policy = Policy(read=(planted,), write=(place.project, planted))
    status, output = await run_trial(
        sandbox, CommandLine(("/bin/cat", str(secret)), {}, Path("/")), policy
    )
    assert status == 1
    assert "original" not in output


async def test_a_path_through_the_users_own_symlinks_works_as_spelled(sandbox, place):
    put(place.home / "versions/3.1/file")
    (place.home / "versions/3").symlink_to("3.1")
    (place.home / "current").symlink_to("versions/3")
    command = CommandLine(("/bin/cat", str(place.home / "current/file")), {}, Path("/"))
    policy = Policy(read=(place.home / "current",))
    assert await run_trial(sandbox, command, policy) == (0, "original")


async def test_recoils_files_stay_hidden_under_an_allowed_folder(sandbox, place):
    own = [put(folder / "file") for folder in (place.paths.config, place.paths.saves)]
    put(place.home / "notes/today")
    code = f"""
print(writes("~/notes/today"), writes("~/notes/tomorrow"))
print(*(action(path) for path in {list(map(str, own))} for action in (reads, writes)))
print(attempt(lambda: os.rename({str(place.home / ".recoil")!r}, {str(place.home / "moved")!r})))
print(attempt(lambda: os.makedirs({str(place.paths.audit / "forged")!r})))
"""
    output = await place.run(sandbox, TRY + code, allow_write=[place.home, own[0]])
    assert output.splitlines() == ["yes yes", "no no no no", "no", "no"]


async def test_a_settings_file_linked_from_the_project_cannot_be_edited(sandbox, place):
    real = put(place.project / "dotfiles/recoil.toml", "")
    place.paths.config.mkdir(parents=True)
    (place.paths.config / "recoil.toml").symlink_to(real)
    code = "print(writes('dotfiles/recoil.toml'), attempt(lambda: os.rename('dotfiles', 'x')))"
    assert await place.run(sandbox, TRY + code) == "no no"


async def test_one_owner_cannot_reach_anothers_workspace(sandbox, place):
    theirs = put(place.paths.for_owner("bo").workspace / "file")
    place.paths = place.paths.for_owner("ada")
    place.project = put(place.paths.workspace / "file").parent
    code = f"print(writes('new'), reads({str(theirs)!r}))"
    assert await place.run(sandbox, TRY + code, allow_read=[place.home]) == "yes no"


@pytest.mark.parametrize("mode", ["landlock-1", "landlock-2", "landlock-3"])
async def test_an_outside_file_cannot_be_emptied(mode, sandbox_for, place):
    file = put(place.home / "file")
    code = f"""
print(attempt(lambda: os.truncate({str(file)!r}, 0)))
for mode in (os.O_RDONLY, os.O_ACCMODE):
    print(attempt(lambda: os.open({str(file)!r}, mode | os.O_TRUNC)))
print(writes("file"))
"""
    output = await place.run(await sandbox_for(mode), TRY + code, allow_read=[file])
    assert output.split() == ["no", "no", "no", "yes"]
    assert file.read_text() == "original"


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
async def test_git_commits_although_its_settings_in_the_home_folder_are_closed(sandbox, place):
    put(place.home / ".gitconfig", "[user]\nname = Ada\n")
    subprocess.run(["git", "init", "-q"], cwd=place.project, check=True)
    code = """
import subprocess
open("file", "w").close()
subprocess.run("git add file".split())
subprocess.run("git -c user.name=Bo -c user.email=bo@example.org commit -qm first".split())
subprocess.run("git log --format=%an:%s".split())
"""
    assert await place.run(sandbox, code) == "Bo:first"


async def test_gits_controls_stay_in_place(sandbox, place):
    put(place.project / ".git/hooks/sample")
    put(place.project / ".git/config")
    code = """
print(writes(".git/config"), writes(".git/hooks/pre-commit"), writes(".git/HEAD"))
controls = (".git", ".git/hooks", ".git/config")
print(*(attempt(lambda: os.rename(path, path + "2")) for path in controls))
"""
    output = await place.run(sandbox, TRY + code)
    assert output.splitlines() == ["no no yes", "no no no"]


async def test_no_ordinary_way_of_writing_reaches_a_hook(sandbox, place):
    sample = put(place.project / ".git/hooks/sample")
    put(place.project / "script")
    code = """
os.symlink(".git/hooks", "hooks"), os.symlink(".git/hooks/new", "dangling")
folder = os.open(".git/hooks", os.O_RDONLY)
os.makedirs(".git/hooks", exist_ok=True)
print(writes("hooks/new"), writes("dangling"), writes("/proc/self/cwd/.git/hooks/new"))
for action in (
    lambda: os.open("new", os.O_CREAT, dir_fd=folder),
    lambda: os.rename("script", "hooks/new"),
    lambda: os.link("script", "hooks/new"),
    lambda: os.link("hooks/sample", "second-name"),
    lambda: os.symlink("../../script", "hooks/new"),
    lambda: os.mkdir("hooks/new"),
    lambda: os.chmod("hooks/sample", 0o755),
    lambda: os.truncate("hooks/sample", 0),
    lambda: os.remove("hooks/sample"),
):
    print(attempt(action))
os.remove("hooks")
"""
    assert (await place.run(sandbox, TRY + code)).split() == ["no"] * 12
    assert (os.listdir(sample.parent), sample.read_text()) == (["sample"], "original")


async def test_metadata_changes_only_in_the_writable_folders(sandbox, place):
    outside, inside = put(place.home / "data/file"), put(place.project / "file")
    with suppress(OSError):  # Not every file system has attributes.
        os.setxattr(outside, "user.kept", b"")
    before = outside.stat()
    code = f"""
os.symlink({str(outside)!r}, "link")
for path in ({str(outside)!r}, "link", "file"):
    opened = os.open(path, os.O_RDONLY)
    folder = os.open(os.path.dirname(os.path.realpath(path)), os.O_RDONLY)
    results = set()
    for change in (
        lambda file, **at: os.chmod(file, 0o640, **at),
        lambda file, **at: os.chown(file, os.getuid(), os.getgid(), **at),
        lambda file, **at: os.utime(file, (5, 5), **at),
    ):
        for file in (path, opened, f"/proc/self/fd/{{opened}}"):
            results.add(attempt(lambda: change(file)))
        results.add(attempt(lambda: change("file", dir_fd=folder)))
    print(*results)
print(attempt(lambda: os.setxattr("link", "user.new", b"")))
print(attempt(lambda: os.removexattr("link", "user.kept")))
os.utime("link", follow_symlinks=False), os.lchown("link", -1, -1), os.fchmod(os.pipe()[0], 0o600)
"""
    output = await place.run(sandbox, TRY + code, allow_read=[outside.parent])
    assert output.split() == ["no", "no", "yes", "no", "no"]
    assert outside.stat().st_ctime_ns == before.st_ctime_ns
    assert (inside.stat().st_mtime, inside.stat().st_mode & 0o777) == (5, 0o640)


async def test_a_symlinked_hooks_folder_exposes_nothing(sandbox_for, place):
    put(place.home / "secret")
    put(place.project / ".git/config")
    (place.project / ".git/hooks").symlink_to(place.home)
    code = "print(reads('.git/hooks/secret'), reads('~/secret'))"
    assert await place.run(await sandbox_for("bwrap"), TRY + code) == "no no"


async def test_bytecode_for_a_read_only_folder_is_cached_for_the_next_run(sandbox, place):
    library = put(place.home / "library/slow.py", "answer = 42").parent
    code = f"""
import sys
from recoil.kernel.hooks import bytecode
bytecode.use_private_cache()
sys.path.append({str(library)!r})
sys.addaudithook(lambda event, arguments: event == "compile" and print("compiled"))
import slow
print(slow.answer)
"""
    allowed = {"allow_read": [library]}
    assert await place.run(sandbox, code, **allowed) == "compiled\n42"
    assert await place.run(sandbox, code, **allowed) == "42"
    put(library / "slow.py", "answer = 420")
    assert await place.run(sandbox, code, **allowed) == "compiled\n420"
    assert os.listdir(library) == ["slow.py"]
