"""Projects on a real 9p share, as WSL's Windows drives are, and on real NFS. See init.sh."""

import sys
import tempfile
from pathlib import Path

import pytest
from support.shared_runtime import text

import recoil


def new_folder(disk):
    return Path(tempfile.mkdtemp(dir=f"/mnt/{disk}"))


async def test_landlocks_rule_holds_for_an_allowed_folder_on_9p(tmp_path):
    data = new_folder("9p")
    (data / "table.csv").write_text("a,b")
    settings = {"python": sys.executable, "sandbox": "landlock", "allow_read": [data]}
    async with recoil.open_runtime(tmp_path, **settings) as runtime:
        session = await runtime.create_session()
        assert await text(session, f"open('{data}/table.csv').read()") == "'a,b'"


@pytest.mark.parametrize("sandbox", ["bwrap", "landlock"])
async def test_checkpoints_keep_no_deleted_file_on_nfs(sandbox):
    project = new_folder("nfs")
    async with recoil.open_runtime(project, python=sys.executable, sandbox=sandbox) as runtime:
        session = await runtime.create_session()
        await text(
            session,
            "import os, pathlib, shutil, sqlite3; os.mkdir('data')\n"
            "db = sqlite3.connect('data/a.db'); _ = db.execute('create table t (n)')\n"
            "pathlib.Path('data/text').write_text('abc'); file = open('data/text', 'rb', 0)\n"
            "_ = file.read(1)",
        )
        use = "file.read(1), db.execute('select count(*) from t').fetchone()"
        assert await text(session, use) == "(b'b', (0,))"
        await session.undo()
        assert await text(session, use) == "(b'b', (0,))"
        await text(session, "db.close(); file.close()")
        assert (await session.run("shutil.rmtree('data')")).status == "ok"
        assert not (project / "data").exists()
        assert "`file`" in (await session.undo(3)).text
