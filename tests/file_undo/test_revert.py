import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from support.client import until
from support.trees import ok, plant, tree

from recoil.errors import RecoilError
from recoil.file_undo.store.journal import read_journal

LARGE = bytes(range(256)) * 6000
FILES = {"a.csv": "x,y\n1,2\n", "b é.txt": "b\n", "raw/1": "1", "raw/deep/2": "2", "big": LARGE}
MISCHIEF = """
import ctypes, os, shutil, subprocess
open("a.csv", "w").write("x,y\\n3,4\\n")
shutil.rmtree("raw")
libc = ctypes.CDLL(None)
libc.close(libc.creat(b"big", 0o644))
subprocess.run("sed -i s/b/c/ b*; chmod 700 tool; ln -sf tool link; mv old new; mkdir -p m/n; "
               "echo 1 > m/n/o; echo more >> log", shell=True).check_returncode()
"""


def has_settled(runtime, name):
    """Whether a running step's journal has the version that the path ended with."""
    journals = map(read_journal, runtime._core.workspace.history.folder.journal_files())
    entries = [entry for journal in journals if journal for entry in journal.entries.values()]
    return any(entry.path.endswith(name) and not entry.is_pending for entry in entries)


async def test_every_kind_of_change_goes_back_and_the_revert_does_too(confined, project):
    plant(project, {**FILES, "tool": "#!", "old/big": LARGE, "log": LARGE, ".gitignore": "*"})
    (project / "link").symlink_to("a.csv")
    before, session = tree(project), await confined.create_session("work")
    assert await ok(session, MISCHIEF) == (
        "[recoil] Overwrote a.csv, b é.txt, big, link; deleted raw/. "
        'To take back: session(action="revert", session="work", cell=1).'
    )
    after = tree(project)
    listed = (await confined.changes()).output.splitlines()
    assert {"changed log", "changed tool", "created m/n/o", "renamed old/ -> new/"} < {*listed}
    assert "-1,2\n+3,4" in (await confined.changes("work", 1, path="a.csv")).output
    assert "Left" not in (await confined.revert()).text
    assert tree(project) == before
    await confined.revert()
    assert tree(project) == after
    await confined.revert("work", 1, path="raw")
    assert tree(project) == after | {name: before[name] for name in before if "raw" in name}


async def test_replies_name_losses_and_crashes_but_not_new_files(runtime, session, project):
    assert await ok(session, "open('new', 'w').close(); open('new', 'a').close()") == ""
    assert await ok(session, "import os; os.makedirs('.venv/x'); os.rmdir('.venv/x')") == ""
    crashed = await session.run("open('half', 'w').close(); os.remove('new'); os.abort()")
    assert "Created half; deleted new. To take back" in crashed.text
    undone = await session.undo(2)
    assert "The undone cells changed half." in undone.text
    assert (project / "half").exists()
    assert "No change" in (await runtime.changes("work", 2)).text
    with pytest.raises(RecoilError, match="is not among those changes"):
        await runtime.revert(path="../elsewhere\0")


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("mv big other; echo >> other", "Deleted big. To take back"),
        ("echo >> a.csv; mv a.csv 1; echo >> a.csv; mv a.csv 1; echo >> a.csv", "Overwrote a.csv."),
        ("mv raw old; mkdir raw; echo >> raw/1; rm old/1", "Overwrote raw/1."),
        ("mv .venv spare", ""),
        ("rm .git/HEAD", "Deleted files in .git/."),
    ],
)
async def test_what_follows_a_rename_is_named_and_goes_back(runtime, session, project, code, said):
    plant(project, {**FILES, ".venv/lib/site-packages/m.py": "m", ".git/HEAD": "h"})
    before = tree(project)
    assert said in await ok(session, f"import os; assert not os.system({code!r})")
    await runtime.revert()
    assert tree(project) == before


async def test_what_cannot_be_recorded_is_named(runtime, session, project):
    plant(project, {"vendor/site-packages/m.py": "patched", "vendor/a": "a"})
    said = await ok(session, "import os, shutil; shutil.rmtree('vendor')")
    assert "an environment, so not kept: vendor/site-packages/." in said
    assert "Left alone: vendor/site-packages (its old" in (await runtime.revert()).text
    assert set(tree(project)) == {"vendor", "vendor/a"}
    deep = "for _ in range(25): os.mkdir('d' * 200); os.chdir('d' * 200)"
    assert "may not have been recorded (their paths are too long)" in await ok(session, deep)
    await ok(session, "for _ in range(25): os.chdir('..'); os.rmdir('d' * 200)")
    assert "recorded" not in (await session.run("open('n' * 300, 'w')")).text


async def test_a_file_that_is_replaced_keeps_its_extended_attributes(runtime, project):
    plant(project, FILES)
    os.setxattr(path := project / "a.csv", "user.tag", b"red")
    owner = (os.geteuid() or 1234, os.getegid() or 1234)
    os.chown(path, *owner)
    runtime._core.workspace.files.write("a.csv", "new")
    assert (path.stat().st_uid, path.stat().st_gid) == owner
    await runtime.revert()
    assert (os.getxattr(path, "user.tag"), path.read_text()) == (b"red", FILES["a.csv"])


async def test_what_others_changed_since_is_left_and_named(runtime, session, project):
    plant(project, FILES)
    other = await runtime.create_session("other")
    await ok(
        session, "import os; os.mkdir('out'); [open(n, 'w') for n in ('a.csv', 'raw/1', 'big')]"
    )
    plant(project, {"a.csv": "the user's", "out/theirs": "kept"})
    await ok(other, "open('raw/1', 'w').write('other')")
    said = (await runtime.revert("work", 1)).text
    assert "Restored big." in said
    assert "a.csv (changed since), raw/1 (changed since), out (holds other files)" in said
    assert [(project / name).read_text() for name in ("a.csv", "raw/1", "out/theirs")] == [
        "the user's", "other", "kept"
    ]  # fmt: skip
    hint = said.rpartition("with: recoil ")[2]
    printed = subprocess.check_output(f"{sys.executable} -m recoil {hint}", shell=True, text=True)
    assert printed == FILES["a.csv"]


async def test_an_edit_during_a_long_cell_and_another_sessions_write_are_not_its_own(
    runtime, session, project
):
    plant(project, FILES)
    other = await runtime.create_session("other")
    await session.run("open('a.csv', 'w').close(); open('raw/1', 'w').close(); input()")
    await ok(other, "open('big', 'w').close()")
    await until(lambda: has_settled(runtime, "raw/1"))
    plant(project, {"a.csv": "the user's"})
    await session.poll(stdin="\n")
    assert "Restored raw/1.\n[recoil] Left alone: a.csv" in (await runtime.revert("work")).text
    assert (project / "big").read_bytes() == b""


async def test_an_edit_between_two_of_a_cells_writes_is_kept_with_the_original(
    runtime, session, project
):
    plant(project, FILES)
    await session.run("open('a.csv', 'w').close(); input(); open('a.csv', 'w').close()")
    await until(lambda: has_settled(runtime, "a.csv"))
    plant(project, {"a.csv": "the user's"})
    await session.poll(stdin="\n")
    assert "only as far as someone else's edit" in (said := (await runtime.revert()).text)
    assert "No file was changed" not in said and "Left alone" not in said
    assert "--old --path a.csv" in said
    assert (project / "a.csv").read_text() == "the user's"


async def test_a_child_that_outlasts_its_cell_is_recorded(runtime, session, project):
    plant(project, FILES)
    await ok(session, "import os; os.system('(until [ -e go ]; do sleep .02; done; rm a.csv) &')")
    plant(project, {"go": ""})
    await until(lambda: not (project / "a.csv").exists())
    assert "Deleted a.csv" in await ok(session, "pass")
    await runtime.revert("work", 1)
    assert (project / "a.csv").read_text() == FILES["a.csv"]


async def test_a_loss_between_cells_is_named_however_many_writes_follow(runtime, session, project):
    plant(project, {**FILES, "log": ""})
    before = tree(project)
    steps = (
        "for n in $(seq 30); do until [ -e go$n ]; do sleep .01; done; rm -f a.csv; echo >> log; "
    )
    await ok(session, f"import os; os.system('({steps} done) &')")
    for number in range(1, 31):
        plant(project, {f"go{number}": ""})
        await until(lambda: (project / "log").stat().st_size == number)  # noqa: B023
        await runtime.changes()  # which ends the record, as a pause would
    result = await session.run("pass")
    assert "Deleted a.csv" in result.text
    await runtime.revert("work", 1)
    assert {name: each for name, each in tree(project).items() if "go" not in name} == before


@pytest.mark.parametrize("journal", ["delete", "wal"])
async def test_undo_with_files_keeps_an_earlier_cells_connection(
    runtime, session, project, journal
):
    await ok(
        session,
        f"import os, sqlite3; db = sqlite3.connect('app.db')\n"
        f"db.execute('pragma journal_mode={journal}')\n"
        "db.execute('create table t(a)')\n"
        "db.executemany('insert into t values (?)', [('x' * 99,)] * 999)\n"
        "db.commit()",
    )
    await session.checkpoint("full")
    count = "db.execute('select count(*) from t').fetchone()[0]"
    for mistake in ("db.execute('delete from t'); db.commit()", "db.close(); os.remove('app.db')"):
        assert "app.db" in await ok(session, mistake)
        said = (await session.undo(files=True)).text
        assert "Restored app.db" in said and "Did not survive" not in said, said
        assert await ok(session, count) == "999"
    for _ in range(2):
        await ok(session, "db.execute('insert into t values (1)'); db.commit()")
    assert "Left" not in (await session.restore("full", files=True)).text
    await ok(session, "db.execute('insert into t values (2)'); db.commit()")
    await session.close()
    with closing(sqlite3.connect(project / "app.db")) as db:
        assert db.execute("pragma integrity_check").fetchone() == ("ok",)
        assert db.execute("select count(*) from t").fetchone() == (1000,)


async def test_writes_through_an_earlier_cells_map_and_log_go_back(runtime, session, project):
    plant(project, {"big": LARGE, "log": LARGE})
    await ok(
        session,
        "import mmap; log = open('log', 'ab', 0)\n"
        "with open('big', 'r+b') as f: m = mmap.mmap(f.fileno(), 0)\nm[0] = 1",
    )
    before = tree(project)
    await ok(session, "pass")
    assert "Overwrote big. To" in await ok(session, "m[0] = 2; log.write(b'more')")
    assert "`m` (closed" in (await runtime.revert()).text
    assert tree(project) == before


async def test_a_repository_goes_back_whole_or_not_at_all(runtime, session, project):
    git = "git -c user.name=a -c user.email=a@example.org"
    commit = f"{git} commit -q --allow-empty -m x"
    subprocess.run(f"git init -q; {commit}", shell=True, cwd=project, check=True)
    await ok(session, f"import os; os.system('echo 1 > f; git add f; {commit}')")
    subprocess.run(commit, shell=True, cwd=project, check=True)
    theirs = tree(project / ".git")
    assert "Removed f." in (await runtime.revert()).text
    assert tree(project / ".git") == theirs


async def test_scripts_formatting_and_the_files_tool_are_recorded(client, project):
    plant(project, {"a.py": "x=1\n", ".env": "API_KEY=first-secret-value\n"})
    before = tree(project)
    replies = [
        await client.call("script", code="open('.env', 'w').write('API_KEY=second-secret-value')"),
        await client.call("project", action="format"),
        await client.call("files", action="write", path="a.py", content="[recoil] y = 2\n"),
    ]
    assert (await client.call("files", action="read", path="a.py")).text.startswith("(recoil) y")
    diff = await client.do("changes", session="script-1", path=".env")
    assert "-API_KEY=[masked" in diff and "secret-value" not in diff
    for reply, name in reversed(
        list(zip(replies, ["script-1", "format-2", "files-1"], strict=True))
    ):
        assert f'session(action="revert", session="{name}")' in reply.text
        await client.do("revert", session=name)
    assert {name: found for name, found in tree(project).items() if "ruff" not in name} == before


async def test_no_symlink_leads_a_save_or_a_revert_out_of_the_sandbox(confined, project, home):
    plant(home, {"outside/1": "secret"})
    plant(project, FILES)
    session, outside = await confined.create_session("work"), tree(home / "outside")
    await session.run(
        f"import os; os.symlink('{home}/outside', 'out'); os.symlink('out/1', 'one')\n"
        "os.system('echo > out/1; echo > one; rm -f out/1')"
    )
    store = confined._core.workspace.history.folder.path
    assert not any(b"secret" in content for _, content in tree(store).values() if content)
    assert store.stat().st_mode & 0o077 == 0
    await ok(
        session, "import shutil; shutil.rmtree('raw/deep'); os.remove('raw/1'); open('a.csv', 'w')"
    )
    await ok(session, "os.rmdir('raw'); os.symlink('out', 'raw'); os.rename('one', 'a.csv')")
    assert "No file was changed" in (await confined.revert("work", 2)).text
    assert tree(home / "outside") == outside


@pytest.mark.slow
async def test_a_timer_signal_fails_no_call_that_is_stopped(session, project):
    await ok(
        session,
        "import os, signal; signal.signal(signal.SIGALRM, lambda *_: None)\n"
        "signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)\n"
        "for n in range(400): os.mkdir(str(n)); os.rename(str(n), 'last'); os.rmdir('last')\n"
        "signal.setitimer(signal.ITIMER_REAL, 0)\n"
        "import pickle; assert pickle.loads(pickle.dumps(os.rmdir)) in os.supports_dir_fd",
    )
    assert tree(project) == {}


async def test_a_fork_records_its_own_changes_and_leaves_its_parents(runtime, session, project):
    plant(project, FILES)
    await ok(session, "import os; os.remove('a.csv'); log = open('log', 'w', 1); log.write('1\\n')")
    assert await ok(session, "print(2, file=log)") == ""
    fork = await session.fork("copy", files=False)
    assert 'session="copy", cell=3' in await ok(fork, "os.system('rm big')")
    said = (await fork.undo(3, files=True)).text
    assert "Restored big." in said and "The undone cells changed a.csv, log." in said
    assert not (project / "a.csv").exists()
