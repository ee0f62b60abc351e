"""Reviewing a fork's changes, adopting them, and keeping those that nobody adopted."""

import asyncio
import gzip
import os
import signal
import sqlite3
import subprocess
import sys

import pytest
from support.client import open_client, until

from recoil.base.paths import Paths
from recoil.file_undo.history import open_history
from recoil.forks.adoption import adopt_files, plan_adoption
from recoil.forks.changes import contents, listed_changes
from recoil.forks.kept import list_forks
from recoil.forks.stored import ForkStore


@pytest.fixture
async def forked(client, project):
    """The session `fork` has changed `a.txt`, deleted `old/`, made `new/c.txt` and set `x`."""
    (project / "old").mkdir()
    (project / "old/b.txt").write_text("b\n")
    (project / "a.txt").write_text("a\n")
    await client.ok("x = 'parent'")
    await client.do("fork", name="fork")
    await client.ok("x = 'fork'\n!echo A > a.txt; rm -r old", session="fork")
    await client.ok("!mkdir new; echo c > new/c.txt; touch passing; rm passing", session="fork")
    return client


def files_of(project):
    files = (path for path in project.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {str(path.relative_to(project)): path.read_text().strip() for path in files}


BEFORE, AFTER = {"a.txt": "a", "old/b.txt": "b"}, {"a.txt": "A", "new/c.txt": "c"}


async def test_changes_compares_a_fork_with_where_it_began(forked, project):
    (project / "a.txt").write_text("the user's\n")
    listing = await forked.do("changes", session="fork")
    assert all(name in listing for name in ("a.txt", "old/", "new/"))
    assert "passing" not in listing
    assert "-a\n+A" in await forked.do("changes", session="fork", path="a.txt")
    assert await forked.do("changes", name="fork") == listing


async def test_adopt_is_one_step_that_can_be_taken_back(forked, project):
    reply = await forked.session("adopt", name="fork")
    assert reply.meta["files"]["removed"] == ["old/", "old/b.txt"]
    assert files_of(project) == AFTER
    assert "fork:" not in await forked.do("list")
    await forked.do("redo")
    assert (files_of(project), await forked.ok("x")) == (BEFORE, "'parent'")
    await forked.do("redo")
    await forked.do("undo", files=True)
    assert (files_of(project), await forked.ok("x")) == (BEFORE, "'parent'")


async def test_every_export_has_the_cells_that_built_the_adopted_memory(runtime, session, project):
    await session.run("x = 1")
    fork = await session.fork("fork")
    await fork.run("x += 10")
    inner = await fork.fork("inner")
    await fork.run("x = 'displaced'")
    await inner.run("x += 100")
    assert "session's cell 3," in (await fork.adopt("inner")).text
    await session.run("x *= 2; displaced = True")
    await session.run("x *= 3")
    assert "session's cells 2-3," in (await session.adopt("fork")).text
    assert (await session.run("print(x)")).output == "111"
    await session.save("adopted")
    await (later := await runtime.create_session()).resume("adopted")
    for each, name in ((session, "out.py"), (later, "later.py")):
        await each.export(name)
        assert subprocess.check_output([sys.executable, project / name], text=True) == "111\n"
    await session.export("out.html")
    report = (project / "out.html").read_text()
    assert report.count("was adopted here") == 2 and "displaced" not in report


async def test_an_adopted_session_works_on_the_users_files(forked, project):
    await forked.ok(
        "import tempfile; kept = tempfile.mkdtemp(); open(kept + '/t', 'w');", session="fork"
    )
    await forked.do("adopt", name="fork")
    assert (await forked.python("import os; os.abort()")).status == "crashed"
    await forked.ok("open('after', 'w').write(x); open(kept + '/t');")
    assert (project / "after").read_text() == "fork"


@pytest.mark.parametrize("other_side", ["parent", "user"])
async def test_a_conflict_changes_nothing_and_path_takes_the_rest(forked, project, other_side):
    if other_side == "parent":
        await forked.ok("!echo other > a.txt")
    else:
        (project / "a.txt").write_text("other\n")
    refused = await forked.session("adopt", name="fork")
    assert refused.status == "error"
    assert "a.txt (changed on both sides)" in refused.text
    assert files_of(project) == BEFORE | {"a.txt": "other"}

    await forked.do("adopt", name="fork", path="new")
    await forked.ok("!echo C > new/c.txt", session="fork")
    rest = await forked.session("adopt", name="fork", path=".")
    assert [each["path"] for each in rest.meta["files"]["left"]] == ["a.txt"]
    assert files_of(project) == {"a.txt": "other", "new/c.txt": "C"}
    assert await forked.ok("x") == "'parent'"


async def test_a_sibling_is_untouched_by_an_adoption_and_can_take_its_place(forked, project):
    await forked.do("fork", name="sibling")
    await forked.do("adopt", name="fork")
    assert (await forked.ok("!cat a.txt old/*; ls", session="sibling")).split() == [
        *("a", "b", "a.txt", "old")
    ]
    await forked.ok("!echo S > a.txt", session="sibling")
    assert (await forked.session("adopt", name="sibling")).status == "error"
    await forked.do("undo", files=True)
    await forked.do("adopt", name="sibling")
    assert files_of(project) == BEFORE | {"a.txt": "S"}


async def test_a_fork_of_a_fork_brings_its_ancestors_work(forked, project):
    for name in ("one", "two"):
        await forked.do("fork", session="fork", name=name)
        await forked.ok(f"!echo {name} >> a.txt", session=name)
    await forked.do("adopt", session="fork", name="one")
    assert files_of(project) == BEFORE
    assert (await forked.ok("!cat a.txt", session="fork")).split() == ["A", "one"]
    await forked.do("adopt", name="two")
    assert files_of(project) == AFTER | {"a.txt": "A\ntwo"}


@pytest.mark.parametrize("journal", ["delete", "wal"])
async def test_connections_and_open_files_survive_an_adoption(client, project, journal):
    await client.ok(
        "import sqlite3\n"
        "def new(name):\n"
        "    db = sqlite3.connect(name, isolation_level=None)\n"
        f"    db.executescript('pragma journal_mode={journal}; create table t(a)')\n"
        "    return db"
    )
    await client.ok("dbs = [new('old.db')]")
    await client.do("fork", name="fork")
    await client.do("fork", name="sibling")
    insert = "for db in dbs: db.execute('insert into t values (1)')\nlog.write('x');"
    await client.ok(f"dbs.append(new('new.db')); log = open('log', 'w')\n{insert}", session="fork")
    assert "survive" not in await client.do("adopt", name="fork")
    await client.ok(insert)
    for name in ("old.db", "new.db"):
        assert sqlite3.connect(project / name).execute("select sum(a) from t").fetchone() == (2,)
    assert (project / "log").read_text() == "xx"
    assert "(0,)" in await client.ok(
        "dbs[0].execute('select count(*) from t').fetchone()", session="sibling"
    )


@pytest.mark.parametrize("place", ["true", "mkdir moved", "mkdir moved; touch moved/other"])
@pytest.mark.parametrize("use", ["chmod u+w", "printf '' >>", "printf ' edited' >>"])
async def test_a_file_that_is_touched_after_its_folder_was_renamed_is_adopted(
    client, project, place, use
):
    await client.ok(f"!mkdir -p data/raw; printf rows > data/raw/a.csv; {place}")
    await client.do("fork", name="fork")
    await client.ok(f"!rm -f moved/*; mv -T data moved; {use} moved/raw/a.csv", session="fork")
    assert "created moved/raw/a.csv" in await client.do("changes", session="fork")
    await client.do("adopt", name="fork")
    assert files_of(project) == {"moved/raw/a.csv": "rows edited" if "edited" in use else "rows"}


async def test_what_the_user_has_added_to_a_folder_that_the_fork_removed_stays(forked, project):
    (project / "old/mine").mkdir()
    (project / "old/mine.txt").write_text("mine")
    assert "mine" not in await forked.do("changes", session="fork")
    left = (await forked.session("adopt", name="fork")).meta["files"]["left"]
    assert [each["reason"] for each in left] == ["not_empty"]
    assert files_of(project) == AFTER | {"old/mine.txt": "mine"} and (project / "old/mine").exists()


async def test_a_reader_goes_on_in_a_file_that_the_adoption_has_replaced(client, project):
    (project / "a.txt").write_text("old")
    await client.ok("reader = open('a.txt')")
    await client.do("fork", name="fork")
    await client.ok("!printf new > a.txt", session="fork")
    await client.do("adopt", name="fork")
    assert await client.ok("reader.read()") == "'new'"


async def test_an_archive_that_the_session_was_writing_stays_readable(forked, project):
    await forked.ok("import gzip; archive = gzip.open('own.gz', 'wt'); archive.write('text');")
    await forked.do("adopt", name="fork")
    assert gzip.decompress((project / "own.gz").read_bytes()) == b"text"


async def test_a_commit_is_adopted_and_gits_hooks_and_settings_are_not(client, project, git):
    (project / "a.txt").write_text("a\n")
    git("init", "-q"), git("add", "-A"), git("commit", "-qm", "first")
    await client.do("restart")
    await client.do("fork", name="fork")
    await client.ok(
        "!echo A > a.txt; git -c user.name=B -c user.email=b@example.com commit -qam second\n"
        "!git config core.pager planted; git init -q inner; echo x > inner/.git/hooks/pre-commit",
        session="fork",
    )
    assert "objects" not in await client.do("changes", name="fork")
    assert "objects" in await client.do("changes", name="fork", path=".git")
    os.utime(project / "a.txt", (1, 1))
    git("status")  # It rewrites the index, which is no change.
    reply = await client.session("adopt", name="fork")
    assert reply.status == "ok", reply.text
    assert git("log", "--format=%s").split() == ["second", "first"]
    assert "planted" not in (project / ".git/config").read_text()
    assert not (project / "inner/.git/hooks/pre-commit").exists()
    assert not (project / "inner/.git/config").exists()
    assert "inner/.git/config" in [each["path"] for each in reply.meta["files"]["left"]]


@pytest.mark.slow
async def test_a_commit_in_a_linked_work_tree_is_adopted_and_undone(project, git, tmp_path):
    git("init", "-q"), git("commit", "-qm", "first", "--allow-empty")
    git("worktree", "add", "-q", "-b", "side", tree := tmp_path / "tree")
    async with open_client(tree) as client:
        await client.do("fork", name="fork")
        commit = "git -c user.name=B -c user.email=b@example.com commit -qm second"
        await client.ok(f"!touch a.txt; git add a.txt; {commit}", session="fork")
        assert "second" not in await client.ok("!git status; git log")
        await client.do("adopt", name="fork")
        assert git("log", "--format=%s", "side").split() == ["second", "first"]
        await client.do("undo", files=True)
    assert git("log", "--format=%s", "side").split() == ["first"]
    assert git("-C", tree, "status", "-s") == ""


async def test_a_closed_fork_keeps_its_files_until_they_are_adopted(forked, project):
    await forked.do("fork", name="idle")
    assert "adopt" not in await forked.do("close", name="idle")
    assert "adopt" in await forked.do("close", name="fork")
    assert "ended fork 'fork'" in await forked.do("list")
    assert "+A" in await forked.do("changes", name="fork", path="a.txt")
    await forked.do("adopt", name="fork")
    assert (files_of(project), await forked.ok("x")) == (AFTER, "'parent'")
    await forked.do("revert", since=1)


@pytest.mark.slow
async def test_the_files_of_a_killed_server_are_there_without_any_server(project, home):
    (project / "a.txt").write_text("a\n")
    program = (
        "import os, recoil, sys\n"
        "with recoil.connect(sys.argv[1], python=sys.executable) as runtime:\n"
        "    runtime.create_session('main').fork('lost').run('!echo A > a.txt')\n"
        "    os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", program, project]).returncode == -signal.SIGKILL
    store = ForkStore.of_project(Paths.locate(), project)
    (fork,) = await until(
        lambda: [
            each for each in list_forks(store) if each.record.name == "lost" and each.record.ended
        ]
    )
    assert (fork.record.parent, fork.record.unadopted) == ("main", 1)
    listing = [sys.executable, "-m", "recoil", "changes", "--project", project]
    assert "'lost'" in subprocess.run(listing, capture_output=True, text=True).stdout

    (change,) = listed_changes(fork)
    assert contents(fork, change, 100) == (b"a\n", b"A\n")
    history = open_history(Paths.locate(), project)
    adoption = plan_adoption(fork, history)
    assert (adoption.plan.restored, files_of(project)) == ([str(change.path)], {"a.txt": "a"})
    adopt_files(adoption, history)
    assert files_of(project) == {"a.txt": "A"}


@pytest.mark.slow
@pytest.mark.slow
async def test_a_fork_of_a_kept_runtime_is_there_for_the_next_client(serve, project):
    async with serve("--keep-seconds", "5") as first:
        await first.do("fork", name="fork")
        await first.ok("x = 1; log = open('log', 'w'); log.write('one');", session="fork")
    async with serve("--keep-seconds", "5") as second:
        await second.ok("log.write(' two');", session="fork")
        assert not (project / "log").exists()
        await second.do("adopt", name="fork")
        assert await second.ok("x") == "1"
    assert (project / "log").read_text() == "one two"


async def test_kept_files_stay_within_the_budget_and_the_reply_says_what_went(serve):
    async with serve("--file-history-mb", 4) as client:
        for name, mebibytes in (("small", 1), ("large", 8)):
            await client.do("fork", name=name)
            await client.ok(f"!head -c {mebibytes}M /dev/urandom > data", session=name)
        assert "kept" in await client.do("close", name="small")
        assert "not be kept" in await client.do("close", name="large")
        listing = await client.do("list")
    assert "'small'" in listing
    assert "'large'" not in listing


async def test_a_cell_that_is_sent_with_an_adoption_is_undone_alone(session, project):
    await (await session.fork("try")).run("open('adopted', 'w').close()")
    await asyncio.gather(session.adopt("try"), session.run("open('later', 'w').close()"))
    assert (await session.undo(files=True)).files.removed == ["later"]
    assert (project / "adopted").exists()
