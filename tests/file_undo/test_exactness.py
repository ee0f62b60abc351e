"""What a way back must bring back besides contents, and what it must leave."""

import os
import struct
import subprocess
import sys
import time

import pytest
from support.nobody import NOBODY, as_nobody
from support.trees import exact_tree, ok, plant

import recoil
from recoil.file_undo.steps import Selection

# An access control list that lets user 12345 read.
ACL = struct.pack("<I", 2) + b"".join(
    struct.pack("<HHi", *entry)
    for entry in [(1, 6, -1), (2, 4, 12345), (4, 4, -1), (16, 4, -1), (32, 0, -1)]
)


def git(project, *words):
    command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", *words]
    return subprocess.run(command, cwd=project, check=True, capture_output=True, text=True).stdout


@pytest.mark.parametrize("writer", ["thread", "child"])
async def test_a_background_writer_loses_nothing_at_the_edges_of_cells(session, project, writer):
    plant(project, {f"data/{number}": f"first {number}" for number in range(1500)})
    before = exact_tree(project)
    await session.checkpoint("clean")
    code = "for n in range(1500): open(f'data/{n}', 'w').write('ruined')"
    start = {
        "thread": f"t = threading.Thread(target=exec, args=[{code!r}]); t.start(); "
        "done = lambda: not t.is_alive()",
        "child": f"p = subprocess.Popen([sys.executable, '-c', {code!r}]); "
        "done = lambda: p.poll() is not None",
    }
    await ok(session, f"import subprocess, sys, threading; {start[writer]}")
    for _ in range(100):
        if (await session.run("done()")).value:
            break
    await ok(session, "import time\nwhile not done(): time.sleep(0.01)")
    assert not (await session.restore("clean", files=True)).files.left
    assert exact_tree(project) == before


@pytest.mark.parametrize(
    "command",
    [
        "mv both moved",
        "printf one > both/a; printf two > both/b",
        "printf one > both/a; rm both/a",
        "rm -r both",
        "cp both/a copy; mv copy both/b",
        "cp both/a twin; cp both/a other; mv twin other",
    ],
)
async def test_hard_links_come_back(session, project, command):
    plant(project, {"both/a": "original"})
    os.link(project / "both/a", project / "both/b")
    before = exact_tree(project)
    await ok(session, f"!{command}")
    assert not (await session.undo(files=True)).files.left
    assert exact_tree(project) == before


async def test_a_cells_writes_through_two_names_are_not_taken_for_anothers(session, project):
    plant(project, {"a": "original", "c": "other"})
    os.link(project / "a", project / "b")
    before = exact_tree(project)
    await ok(session, "!mv b c")
    await ok(session, "!printf two > a; printf three > c")
    assert not (await session.undo(steps=2, files=True)).files.left
    assert exact_tree(project) == before


async def test_a_folder_that_is_renamed_between_two_changes_of_mode_goes_back(session, project):
    plant(project, {"old/a": "a"})
    before = exact_tree(project)
    await ok(session, "import os; os.chmod('old', 448); os.rename('old', 'x'); os.chmod('x', 504)")
    assert not (await session.undo(files=True)).files.left
    assert exact_tree(project) == before


async def test_a_folder_comes_back_after_its_own_subfolder_has_replaced_it(session, project):
    plant(project, {"data/notes": "mine", "data/data/rows": "1"})
    before = exact_tree(project)
    assert "Deleted data/." in await ok(session, "!mv data/data inner; rm -r data; mv inner data")
    assert not (await session.undo(files=True)).files.left
    assert exact_tree(project) == before


async def test_a_file_comes_back_though_a_folder_that_leaves_has_its_twin(session, project):
    plant(project, {"out/table": "rows"})
    await ok(session, "!mv out old; mkdir out; cp old/table out")
    after = exact_tree(project)
    await session.revert()
    assert not (await session.revert()).files.left
    assert exact_tree(project) == after


async def test_an_append_long_after_an_overwrite_is_no_mere_append(session, project):
    plant(project, {"log": "old"})
    code = "import time; open('log', 'w').write('new'); time.sleep(1); open('log', 'a').write('er')"
    assert "Overwrote log" in await ok(session, code)


async def test_equal_files_do_not_come_back_as_one(session, project):
    plant(project, {"a": bytes(range(250)) * 300, "b": bytes(range(250)) * 300})
    before = exact_tree(project)
    await ok(session, "!mv a b")
    await session.revert()
    assert exact_tree(project) == before


async def test_holes_and_access_lists_and_attributes_come_back(session, project):
    with (path := project / "sparse").open("wb") as file:
        file.write(b"start")
        file.seek(400 << 20)
        file.write(b"end")
    os.setxattr(path, "user.origin", b"survey")
    os.setxattr(path, "system.posix_acl_access", ACL)
    await ok(session, "!printf x > sparse; rm sparse")
    await session.revert()
    assert (path.stat().st_size, path.stat().st_blocks * 512 < 1 << 20) == ((400 << 20) + 3, True)
    assert os.getxattr(path, "user.origin") == b"survey"
    assert os.getxattr(path, "system.posix_acl_access") == ACL


async def test_a_restored_source_is_built_again(session, project):
    build = "!if [ ! -e out ] || [ src -nt out ]; then cp src out; fi; cat out"
    plant(project, {"src": "good"})
    await ok(session, build)
    time.sleep(0.02)  # Longer than a tick of the file system's clock.
    await ok(session, "!printf broken > src")
    assert (await ok(session, build)).startswith("broken")
    await session.revert(2)
    assert (await ok(session, build)).startswith("good")


async def test_unstaging_is_listed_and_goes_back(session, project):
    plant(project, {"a": "1"})
    for words in (["init"], ["add", "a"], ["commit", "-m", "First"]):
        git(project, *words)
    plant(project, {"a": "2"})
    git(project, "add", "a")
    await ok(session, "open('earlier', 'w').close()")
    await ok(session, "!git restore --staged a")
    await ok(session, "!git status")
    await session.revert()
    assert git(project, "status", "--short").splitlines() == ["M  a", "?? earlier"]


async def test_the_users_git_status_keeps_no_commit_from_going_back(session, project):
    plant(project, {"a": "1"})
    for words in (["init"], ["add", "a"], ["commit", "-m", "First"]):
        git(project, *words)
    for text in "23":
        commit = "git -c user.name=A -c user.email=a@example.com commit -qam Next"
        await ok(session, f"!printf {text} > a; {commit}")
        os.utime(project / "a", (1, int(text)))
        git(project, "status")
    listed = (await session.changes(since=0)).output
    assert "overwritten .git/index" in listed
    assert ".git/objects" not in listed
    assert not (await session.revert(since=0)).files.left
    assert (git(project, "log", "--format=%s"), git(project, "status", "-s")) == ("First\n", "")


async def test_a_new_repository_stays_whole_once_the_user_has_added_to_it(session, project):
    plant(project, {"sub/a": "1"})
    commit = "git -c user.name=A -c user.email=a@example.com commit -qm First"
    await ok(session, f"!cd sub && git init -q && git add a && {commit}")
    git(project / "sub", "tag", "mine")
    before = exact_tree(project)
    assert (await session.revert()).files.left
    assert exact_tree(project) == before


@pytest.mark.skipif(os.geteuid() != 0, reason="changing user needs root")
def test_a_file_in_a_read_only_folder_comes_back_for_an_ordinary_user(tmp_path):
    program = """
import os, sys, recoil
os.makedirs("/tmp/own/project/locked"); os.chdir("/tmp/own/project")
open("locked/a", "w").write("old"); os.chmod("locked", 0o555)
with recoil.connect(".", python=sys.executable) as runtime:
    session = runtime.create_session()
    session.run("open('locked/a', 'w').write('new')")
    print(session.revert().files.restored, open("locked/a").read(), oct(os.stat("locked").st_mode))
"""
    (scratch := tmp_path / "own").mkdir()
    os.chown(scratch, NOBODY, NOBODY)
    prefix = as_nobody()
    at = prefix.index("setpriv")
    prefix[at:at] = ["--bind", scratch, "/tmp/own"]
    variables = {"PATH": os.environ["PATH"], "HOME": "/tmp/own", "TMPDIR": "/tmp/own"}
    ran = subprocess.run(
        [*prefix, sys.executable, "-c", program], env=variables, capture_output=True, text=True
    )
    assert ran.stdout == "['locked/a'] old 0o40555\n", ran.stderr


async def test_edits_and_jobs_go_back_with_a_restore(client, project):
    plant(project, {"app.py": "x  =  1\n", "notes": "mine"})
    before = exact_tree(project)
    await client.do("checkpoint", name="start")
    await client.call("files", action="write", path="notes", content="ruined")
    await client.call("script", code="open('app.py', 'a').write('y = 2'); open('new', 'w')")
    reply = await client.session("restore", name="start", files=True)
    assert reply.files == {"restored": ["app.py", "notes"], "removed": ["new"], "left": []}
    assert exact_tree(project) == before


async def test_a_revert_stays_when_a_later_cell_is_undone(session, project):
    plant(project, {"data": "good"})
    for code in ("open('data', 'w').write('ruined')", "pass", "pass"):
        await ok(session, code)
    await session.revert(1)
    await session.undo(files=True)
    assert (project / "data").read_text() == "good"


async def test_the_temporary_folder_and_the_home_go_back_without_a_word(session):
    await ok(session, "import os, tempfile; kept = tempfile.TemporaryDirectory()")
    await ok(session, "open(kept.name + '/a', 'w').write('first')")
    await session.checkpoint("start")
    listing = "sorted(os.listdir(tempfile.gettempdir())), sorted(os.listdir(os.environ['HOME']))"
    before = await ok(session, listing)
    for _ in range(3):
        leak = "open(os.path.expanduser('~/.leak'), 'x'); tempfile.mkstemp(); kept.cleanup()"
        assert await ok(session, leak) == ""
        assert (await session.restore("start", files=True)).files == recoil.FileOutcome()
        assert await ok(session, listing) == before
        assert await ok(session, "open(kept.name + '/a').read()") == "'first'"


async def test_an_undone_background_write_is_not_reported_afterwards(session, project):
    plant(project, {"a": "old"})
    await ok(session, "import subprocess")
    write = "while [ ! -e go ]; do sleep 0.01; done; echo new > a"
    await ok(session, f"p = subprocess.Popen({write!r}, shell=True)")
    (project / "go").touch()
    while (project / "a").read_text() != "new\n":
        time.sleep(0.01)
    await session.undo(files=True)
    assert (project / "a").read_text() == "old"
    assert await ok(session, "pass") == ""


async def test_a_renamed_folder_is_one_entry_each_way(runtime, session, project):
    plant(project, {f"data/{number}": "x" for number in range(200)})
    await ok(session, "import os; os.rename('data', 'old')")
    await session.undo(files=True)
    reader = runtime._core.workspace.history.reader
    entries = reader.entries(Selection(reader.steps(session.step_owner.id)))
    assert all(entry.moved_to for entry in entries)
    assert len(os.listdir(project / "data")) == 200
