"""The record on disk: it outlives servers and reverts that are killed, and keeps to its limits."""

import os
import resource
import shutil
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from support.client import server_variables, until
from support.raw import raw_server
from support.trees import ok, plant, tree

import recoil
from recoil.cli.main import main
from recoil.file_undo.store import eviction

MIB = 1 << 20
# The command, killed just before its nth rename.
KILLED_REVERT = """
import itertools, os, sys
from recoil.cli.main import main
count = itertools.count(1)
def hook(event, _):
    if event == "os.rename" and next(count) == 4:
        os.kill(os.getpid(), 9)
sys.addaudithook(hook)
main(["revert", "--yes"])
"""
ON_A_SMALL_DISK = """
import asyncio, os, pathlib, recoil, sys
async def main():
    pathlib.Path("data").write_bytes(os.urandom(5 << 20))
    pathlib.Path("log").write_text("start")
    async with recoil.open_runtime(".", python=sys.executable) as runtime:
        session = await runtime.create_session()
        code = "import os; os.remove('data'); open('new', 'wb').write(bytes(7 << 20))"
        print((await session.run(code)).text)
        try:
            runtime._core.workspace.files.append("log", "x" * (2 << 20))
        except recoil.RecoilError as error:
            print(error, pathlib.Path("log").read_text())
asyncio.run(main())
"""


def command(project, *words, **options):
    return CliRunner().invoke(main, [*words, "--project", str(project)], **options)


async def test_a_killed_servers_unfinished_cell_is_reverted_with_no_server(project):
    plant(project, {"a.csv": "1\n", "raw/b": "2", "open": "3"})
    before = tree(project)
    with raw_server(project) as server:
        code = "import os; f = open('open', 'w'); os.system('echo 2 > a.csv; rm -r raw'); input()"
        server.python(code)
        server.kill()
        server.wait()
    assert (
        "cell 1 of session 'default'\n  overwritten a.csv\n" in command(project, "changes").output
    )
    assert "-1\n+2" in command(project, "changes", "--path", "a.csv").output
    assert command(project, "revert", input="n\n").exit_code == 1
    assert command(project, "revert", "--yes").output == "Restored a.csv, open, raw/.\n"
    assert tree(project) == before
    assert len(command(project, "changes", "--all").output.splitlines()) == 2
    assert "no change 'x'" in command(project, "revert", "x").output


async def test_a_revert_that_is_killed_loses_nothing_and_can_be_run_again(session, project):
    plant(project, {str(number): f"old {number}" for number in range(6)})
    before = tree(project)
    await ok(session, "for n in range(7): open(str(n), 'w').write('new')")
    after = tree(project)
    killed = subprocess.run([sys.executable, "-c", KILLED_REVERT], cwd=project)
    assert killed.returncode == -9 and tree(project) not in (before, after)
    assert command(project, "revert", "--yes").exit_code == 0
    assert tree(project) == before
    assert command(project, "revert", "--yes").exit_code == 0
    assert tree(project) == after


async def test_old_records_make_way_and_a_file_too_large_is_named(project, monkeypatch):
    plant(
        project,
        {name: os.urandom(MIB + ord("z") - ord(name)) for name in "abc"}
        | {"huge": os.urandom(4 * MIB)},
    )
    async with recoil.open_runtime(project, python=sys.executable, file_history_mb=3) as runtime:
        session, store = (
            await runtime.create_session("work"),
            runtime._core.workspace.history.folder.path,
        )
        said = [await ok(session, f"open({name!r}, 'w').close()") for name in "abc"]
        assert "not kept" not in str(said) and "the only old copy of a was dropped" in said[2]
        assert "so not kept: huge." in await ok(session, "open('huge', 'w').close()")
        assert sum(len(content or b"") for _, content in tree(store).values()) <= 3 * MIB
        assert "huge (its old contents were not kept)" in (await runtime.revert()).text
        assert "Restored b" in (await runtime.revert("work", 2)).text
        assert "a (its old contents were not kept)" in (await runtime.revert("work", 1)).text
    in_15_days = time.time() + 15 * 86_400
    monkeypatch.setattr(eviction, "time", SimpleNamespace(time=lambda: in_15_days))
    async with recoil.open_runtime(project, python=sys.executable):
        await until(lambda: not any(store.glob("packs/*")) and not any(store.glob("index*")))


async def test_an_undo_is_refused_when_part_of_a_cells_record_has_made_way(project):
    plant(project, {name: os.urandom(2 * MIB) for name in "ab"})
    async with recoil.open_runtime(project, python=sys.executable, file_history_mb=3) as runtime:
        session = await runtime.create_session()
        later = "(until [ -e go ]; do sleep .02; done; rm b) &"
        await ok(session, f"import os; os.remove('a'); os.system({later!r})")
        plant(project, {"go": ""})
        await until(lambda: not (project / "b").exists())
        assert "the only old copy of" in await ok(session, "x = 1")
        with pytest.raises(recoil.RecoilError, match=r"old contents of [ab] are not kept"):
            await session.undo(2, files=True)
        assert await ok(session, "x") == "1" and os.listdir(project) == ["go"]


async def test_settings_of_zero_keep_nothing(project):
    plant(project, {"a": "1"})
    async with recoil.open_runtime(project, python=sys.executable, history_days=0) as runtime:
        assert "Overwrote a" in await ok(await runtime.create_session(), "open('a', 'w').close()")
    store = runtime._core.workspace.history.folder.path
    assert not any(store.glob("packs/*")) and not any(store.glob("index*"))
    async with recoil.open_runtime(project, python=sys.executable, file_history_mb=0) as runtime:
        session = await runtime.create_session()
        assert await ok(session, "x = open('a', 'w').close()") == ""
        with pytest.raises(recoil.RecoilError, match="not recorded here"):
            await session.undo(files=True)
        assert await ok(session, "print(x)") == "None"


async def test_a_change_that_cannot_be_recorded_is_named(runtime, session, project):
    plant(project, {"a": "1"})
    runtime._core.workspace.history.folder.path.parent.write_text("in the way")
    said = await ok(session, "open('a', 'w').close()")
    assert "Changes to a could not be recorded (File exists)" in said


async def test_a_server_out_of_descriptors_says_that_it_may_have_missed_changes(session, project):
    plant(project, {"a": "1"})
    await session.run("import os; input(); os.remove('a'); input()")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        await session.poll(stdin="\n")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert "not have been recorded (Too many open files)" in (await session.poll(stdin="\n")).text


async def test_a_fault_while_saving_is_reported(runtime, session, project, monkeypatch):
    plant(project, {"a": "1"})
    monkeypatch.setattr(runtime._core.workspace.history.folder, "room", lambda *_, **__: 1 / 0)
    assert "not have been recorded (division by zero)" in await ok(
        session, "open('a', 'w').close()"
    )


async def test_each_owner_has_only_their_own_changes(runtime):
    async with runtime._core.open_for_owner("ada") as a, runtime._core.open_for_owner("bo") as b:
        ada, bo = recoil.Runtime(a), recoil.Runtime(b)
        await ok(await ada.create_session("work"), "open('plan', 'w').close()")
        assert "No change" in (await bo.changes()).text
        assert (await ada.changes()).output == "created plan"
    assert "created plan" in CliRunner().invoke(main, ["changes", "--owner", "ada"]).output


async def test_a_live_servers_changes_are_not_another_servers_to_revert(session, project):
    await ok(session, "open('plan', 'w').close()")
    async with recoil.open_runtime(project, python=sys.executable) as second:
        assert "No change" in (await second.changes()).text


def test_a_full_disk_fails_no_write_on_recoils_account(project):
    if not shutil.which("bwrap"):
        pytest.skip("needs bubblewrap")
    small = ["bwrap", "--dev-bind", "/", "/", "--size", str(8 * MIB), "--tmpfs", project]
    small += ["--dir", project / "p", "--chdir", project / "p"]
    variables = server_variables({"RECOIL_HOME": str(project / "h"), "RECOIL_SANDBOX": "landlock"})
    argv = [*small, sys.executable, "-c", ON_A_SMALL_DISK]
    printed = subprocess.check_output(argv, env=variables, text=True)
    assert printed.startswith(str(7 * MIB)) and "so not kept: data." in printed
    assert f"The disk that holds {project}/p is full" in printed and printed.endswith(" start\n")
