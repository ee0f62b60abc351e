"""Going back on disks that are full, or that hide changes or names."""

import os
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest
from support.trees import exact_tree, ok, plant, tree

import recoil
from recoil.file_undo.store.eviction import make_room


@asynccontextmanager
async def session_in(project, **settings):
    project.mkdir(exist_ok=True)
    async with recoil.open_runtime(project, python=sys.executable, **settings) as runtime:
        yield await runtime.create_session()


def stored_bytes(session):
    history = session.services.workspace.history
    history.finish_background_work()
    return sum(p.stat().st_blocks * 512 for p in history.folder.path.rglob("*") if p.is_file())


@pytest.fixture
def overlay(tmp_path):
    """A function that mounts an overlay on the folder `lower`, and returns its place."""
    lower, upper, work, place = (tmp_path / name for name in ("lower", "upper", "work", "place"))
    for folder in (lower, upper, work, place):
        folder.mkdir()

    def mount():
        options = f"lowerdir={lower},upperdir={upper},workdir={work},index=off"
        if subprocess.run(["mount", "-t", "overlay", "-o", options, "overlay", place]).returncode:
            pytest.skip("needs the right to mount")
        return place

    yield mount
    subprocess.run(["umount", "--lazy", place], capture_output=True)


@pytest.fixture
def caseless_disk(tmp_path):
    """An exFAT disk, which like a Mac's takes `Data` and `data` for one name."""
    if os.geteuid() or not shutil.which("mount.exfat-fuse"):
        pytest.skip("needs root and exfat-fuse")
    image, place = tmp_path / "image", tmp_path / "caseless"
    place.mkdir()
    with image.open("wb") as file:
        file.truncate(16 << 20)
    subprocess.run(["mkfs.exfat", image], check=True, capture_output=True)
    subprocess.run(["mount", "-t", "exfat-fuse", "-o", "loop", image, place], check=True)
    yield place
    subprocess.run(["umount", "--lazy", place], check=True)


@pytest.mark.parametrize("sandbox", ["bwrap", "off"])
@pytest.mark.parametrize(
    "code",
    [
        "os.rename('Data', 'step'); os.rename('step', 'data')",
        "os.rename('Report.csv', 'step'); os.rename('step', 'report.csv')",
        "open('Report.csv', 'w').write('one'); open('report.csv', 'w').write('two')",
        # FUSE caches a file's status for a second, under each spelling apart.
        "open(os.getcwd()[:-7] + 'PROJECT/data/A', 'w').write('two'); time.sleep(1.1)",
    ],
)
async def test_a_disk_that_ignores_case_loses_nothing(caseless_disk, code, sandbox):
    plant(project := caseless_disk / "project", {"Data/a": "first", "Report.csv": "first"})
    before = tree(project)
    async with session_in(project, sandbox=sandbox) as session:
        if (await session.run(f"import os, time; {code}")).status == "ok":
            after = tree(project)
            for expected in (before, after, before):  # Each revert takes back the one before.
                assert not (await session.revert()).files.left
                assert tree(project) == expected
        else:
            assert tree(project) == before


async def test_a_full_disk_refuses_the_undo_and_room_lets_it_through(small_disk, monkeypatch):
    monkeypatch.setenv("RECOIL_HOME", str(small_disk.path / "home"))
    async with session_in(project := small_disk.path / "project") as session:
        plant(project, {"data": (old := os.urandom(10 << 20))})
        await ok(session, "n = 1")
        await ok(session, "n = 2; open('data', 'w').write('short')")
        stored_bytes(session)
        with small_disk.filled(4 << 20):
            with (folder := session.services.workspace.history.folder).locked():
                assert not make_room(folder)
            with pytest.raises(recoil.RecoilError, match="Free some"):
                await session.undo(files=True)
        assert ((project / "data").read_text(), await session.get("n")) == ("short", 2)
        await session.undo(files=True)
        assert ((project / "data").read_bytes() == old, await session.get("n")) == (True, 1)


@pytest.mark.parametrize("size", [1000, 4_000_000])
async def test_a_write_through_a_mapping_on_tmpfs_comes_back(small_disk, size):
    async with session_in(project := small_disk.path / "project") as session:
        plant(project, {"array": bytes(size)})
        await ok(session, "import numpy; m = numpy.memmap('array', mode='r+'); m[:] = 1")
        await ok(session, "m[500] = 9")
        assert (await session.undo(files=True)).files.restored == ["array"]
        assert set((project / "array").read_bytes()) == {1}


@pytest.mark.parametrize("command", ["mv a moved", "printf more >> a"])
async def test_a_linked_file_of_a_lower_layer_comes_back(overlay, tmp_path, command):
    plant(tmp_path / "lower", {"a": (old := os.urandom(200_000))})
    os.link(tmp_path / "lower/a", tmp_path / "lower/b")
    async with session_in(project := overlay()) as session:
        await ok(session, f"!{command}")
        assert not (await session.revert()).files.left
        assert {path.name: path.read_bytes() == old for path in project.iterdir()} == {
            "a": True,
            "b": True,
        }


async def test_a_mapping_without_a_descriptor_is_followed_on_an_overlay(overlay, tmp_path):
    plant(tmp_path / "lower", {"a": b"o" * 4096})
    async with session_in(project := overlay()) as session:
        await ok(
            session,
            "import ctypes, os; libc = ctypes.CDLL(None); libc.mmap.restype = ctypes.c_void_p\n"
            "fd = os.open('a', os.O_RDWR); at = libc.mmap(None, 4096, 3, 1, fd, 0); os.close(fd)",
        )
        await ok(session, "ctypes.memset(at, ord('n'), 10);")
        await session.undo(files=True)
        assert (project / "a").read_bytes() == b"o" * 4096


@pytest.mark.slow
async def test_files_that_a_cell_makes_and_deletes_take_no_room(project):
    async with session_in(project, file_history_mb=1) as session:
        await ok(
            session,
            "import os\n"
            "for n in range(14): open('big', 'wb').write(os.urandom(3 << 20)); os.remove('big')\n"
            "for n in range(8000): open(f't{n}', 'w').close(); os.remove(f't{n}')",
        )
        assert stored_bytes(session) <= 1 << 20


async def test_churn_pushes_out_no_only_copy(project):
    plant(project, {"notes": "the only copy", "model": os.urandom(2 << 20)})
    async with session_in(project, file_history_mb=12) as session:
        before = exact_tree(project)
        await ok(session, "import os; os.remove('notes')")
        await session.checkpoint("named")
        for _ in range(20):
            await ok(session, "open('model', 'wb').write(os.urandom(2 << 20))")
        await session.restore("named", files=True)
        await session.revert(1)
        assert exact_tree(project) == before


async def test_a_restore_whose_files_are_gone_is_refused_by_name(project):
    async with session_in(project, file_history_mb=2) as session:
        await ok(session, "import os; n = 1")
        await session.checkpoint("early")
        await ok(session, "n = 2; open('result', 'wb').write(os.urandom(5 << 20))")
        await session.checkpoint("late")
        assert "result" in await ok(session, "n = 3; open('result', 'w').close()")
        with pytest.raises(recoil.RecoilError, match="result"):
            await session.restore("late", files=True)
        assert await session.get("n") == 3
