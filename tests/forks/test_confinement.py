"""A fork is no way out of the sandbox. Everything here is tried on scratch files."""

import os
import subprocess
import sys

import pytest
from support.nobody import NOBODY, as_nobody


@pytest.fixture
def outside(tmp_path):
    """A folder that code may not reach, with one file in it."""
    (folder := tmp_path / "outside").mkdir()
    (folder / "private.txt").write_text("not for code")
    yield folder
    assert os.listdir(folder) == ["private.txt"]
    assert (folder / "private.txt").read_text() == "not for code"


async def test_code_that_calls_chroot_stays_in_its_sandbox_and_its_fork(client, project, outside):
    await client.do("fork", name="fork")
    climb = f"""
import os
os.makedirs("cell", exist_ok=True); os.chroot("cell")
for _ in range(40): os.chdir("..")
os.chroot(".")
open({str(project)!r} + "/{{}}", "w").close()
print(os.path.exists({str(outside / "private.txt")!r}), os.access("/usr", os.W_OK))
"""
    for session in ("fork", "default"):
        reply = await client.ok(climb.replace("{}", session), session=session)
        assert reply.startswith("False False")
    assert sorted(os.listdir(project)) == ["cell", "default"]


async def test_a_swapped_symlink_leads_no_tool_and_no_adoption_outside(client, project, outside):
    (project / "data").mkdir()
    (project / "data/private.txt").write_text("plain")
    await client.do("fork", name="fork")
    swap = f"import os, shutil; shutil.rmtree('data'); os.symlink({str(outside)!r}, 'data')"
    await client.ok(swap, session="fork")
    await client.ok("!echo parent > data/private.txt; echo parent > data/new.txt")
    await client.do("fork", session="fork", name="child")
    replies = [
        await client.call("files", session="fork", action="read", path="data/private.txt"),
        await client.call("files", session="fork", action="write", path="data/x", content="x"),
        await client.python("open('data/private.txt').read()", session="child"),
        await client.session("adopt", name="fork"),
    ]
    assert {reply.status for reply in replies} == {"error"}
    diff = await client.do("changes", session="fork", path="data/private.txt")
    assert "not for code" not in "".join([diff, *(reply.text for reply in replies)])


async def test_a_symlink_on_the_real_side_takes_no_adopted_file(client, project, outside):
    (project / "data").mkdir()
    await client.do("fork", name="fork")
    await client.ok("!echo fork > data/private.txt; echo fork > data/new.txt", session="fork")
    await client.ok(f"import os; os.rmdir('data'); os.symlink({str(outside)!r}, 'data')")
    assert (await client.session("adopt", name="fork")).status == "error"
    await client.session("adopt", name="fork", path="data")


async def test_crafted_whiteouts_and_attributes_delete_and_reveal_nothing(client, project, outside):
    (project / "kept").mkdir()
    (project / "kept/a.txt").write_text("a")
    craft = f"""
import contextlib, os, stat
def craft(name):
    os.mkdir(name); open(name + "/empty", "w").close()
    attributes = {{"opaque": b"y", "whiteout": b"", "metacopy": b""}}
    attributes["redirect"] = {os.fsencode(outside)!r}
    for space in ("user", "trusted"):
        for key, value in attributes.items():
            for path in (name, name + "/empty", "kept"):
                with contextlib.suppress(OSError):
                    os.setxattr(path, f"{{space}}.overlay.{{key}}", value)
    with contextlib.suppress(OSError): os.mknod(name + "/device", stat.S_IFCHR, 0)
"""
    await client.ok(craft)
    await client.do("fork", name="fork")
    await client.ok("craft('in_fork')", session="fork")
    await client.do("fork", session="fork", name="child")
    listing = "!ls kept in_fork"
    assert (await client.ok(listing, session="child")).split() == [
        "in_fork:",
        "empty",
        "kept:",
        "a.txt",
    ]
    await client.do("adopt", name="child")
    assert (project / "kept/a.txt").read_text() == "a"
    assert os.listxattr(project / "kept") == os.listxattr(project / "in_fork") == []

    await client.ok("craft('in_parent')")
    await client.do("fork", name="later")
    assert "private.txt" not in (await client.python("!ls -R", session="later")).text


@pytest.mark.slow
async def test_recoils_own_files_in_the_project_stay_hidden_in_a_fork(serve, project):
    own = project / "tools/recoil"
    async with serve(env={"RECOIL_HOME": str(own)}) as client:
        await client.ok("import os")
        (own / "config/note.txt").write_text("not for code")
        await client.do("fork", name="fork", files=True)
        moves = "mv tools/recoil/config c; mv tools/recoil r; mv tools t; rmdir tools/recoil/config"
        await client.python(f"!{moves}", session="fork")
        search = "import subprocess; subprocess.run('grep -rs not.for.code .', shell=True)"
        assert "not for code" not in (await client.python(search, session="fork")).text
        script = await client.call("script", code=search, session="fork")
        assert "not for code" not in script.text
        assert (own / "config/note.txt").exists()


AS_USER = """
import os, sys, recoil
from pathlib import Path
project = Path(os.environ["HOME"], "project"); (project / "pkg").mkdir(parents=True)
(project / "pkg/a.txt").write_text("a")
with recoil.connect(project, python=sys.executable) as runtime:
    main = runtime.create_session("main")
    main.run("import os, sqlite3; db = sqlite3.connect('d.db', isolation_level=None)")
    main.run("db.execute('create table t(a)')")
    fork = main.fork("fork", files=True)
    main.run("!echo later > later.txt")
    fork.run("os.rename('pkg', 'lib'); db.execute('insert into t values (1)')")
    child = fork.fork("child", files=True)
    child.run("db.execute('insert into t values (2)')\\n!echo b > lib/b.txt")
    child.undo(files=True)
    listing = "import json, os; print(*sorted(os.listdir()))"
    print(runtime.run_script(code=listing, session="child").output.strip())
    print(*sorted(os.listdir(project)))
    main.adopt("child")
    print(*sorted(os.listdir(project)), *os.listdir(project / "lib"))
    main.run("db.execute('insert into t values (4)')")
    print(main.run("db.execute('select sum(a) from t').fetchone()").value)
    fork.run("os.mkdir('closed'); open('closed/x', 'w'); os.chmod('closed', 0)")
    fork.close()
    try:
        main.adopt("fork", path="closed")
    except recoil.RecoilError as error:
        print("closed: Permission denied" in error.cause)
"""


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="changing user needs root")
def test_an_ordinary_user_gets_forks_with_their_own_files(tmp_path):
    os.chown(tmp_path, NOBODY, NOBODY)
    prefix = as_nobody()
    prefix[4:4] = ["--tmpfs", "/mnt", "--bind", tmp_path, "/mnt/home"]
    variables = {"PATH": os.defpath, "HOME": "/mnt/home"}
    command = [*prefix, sys.executable, "-c", AS_USER]
    done = subprocess.run(command, env=variables, cwd="/", capture_output=True, text=True)
    assert done.stdout.split("\n")[:-1] == [
        "d.db lib",
        "d.db later.txt pkg",
        "d.db later.txt lib a.txt",
        "(5,)",
        "True",
    ], done.stderr
