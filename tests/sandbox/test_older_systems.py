"""The sandbox on older or trimmed kernels, on shared disks, and with 32-bit programs."""

import os
import socket
import struct
import sys
from contextlib import closing

import pytest
from support.fuse import fuse_view

import recoil
from recoil.sandbox.detect import choose_sandbox
from recoil.sandbox.linux import sandbox as linux_sandbox
from recoil.sandbox.network import loopback

EARLY_LANDLOCK = {"RECOIL_LANDLOCK_ABI": "2", "RECOIL_SANDBOX": "landlock"}
# mov eax, 1; xor ebx, ebx; int 0x80
EXIT_ON_I386 = bytes.fromhex("b801000000 31db cd80")


async def test_truncate_works_in_the_project_under_early_landlock(serve, project, tmp_path):
    (inside := project / "notes.txt").write_text("original")
    (outside := tmp_path / "outside.txt").write_text("original")
    (project / "link").symlink_to(outside)
    async with serve(env=EARLY_LANDLOCK) as client:
        await client.ok("import os; os.truncate('notes.txt', 4)")
        assert inside.read_text() == "orig"
        await client.do("revert")
        assert inside.read_text() == "original"
        for name in (str(outside), "link"):
            refusal = (await client.python(f"os.truncate({name!r}, 0)")).text
            assert "PermissionError" in refusal
            assert "recoil allow write" in refusal
        for name, error in (
            ("'none', 0", "NotFound"),
            ("'.', 0", "IsADir"),
            ("'notes.txt', -1", "22"),
        ):
            assert error in (await client.python(f"os.truncate({name})")).text
    assert (inside.read_text(), outside.read_text()) == ("original", "original")


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="the program is for x86")
async def test_a_32_bit_program_is_ended_with_advice(serve, project):
    base, code_at = 0x8048000, 84
    size = code_at + len(EXIT_ON_I386)
    header = struct.pack(
        "<16sHH5I6H", b"\x7fELF\1\1\1", 2, 3, 1, base + code_at, 52, 0, 0, 52, 32, 1, 0, 0, 0
    )
    segment = struct.pack("<8I", 1, 0, base, base, size, size, 5, 4096)
    (program := project / "old").write_bytes(header + segment + EXIT_ON_I386)
    program.chmod(0o755)
    async with serve() as client:
        for code in ("import subprocess; subprocess.run('./old', check=True)", "!./old; true"):
            assert "ends 32-bit programs" in (await client.python(code)).text


@pytest.mark.parametrize("mode", ["bwrap", "landlock"])
async def test_code_reaches_only_its_own_servers_without_diagnostics(mode, project, monkeypatch):
    for module in (loopback, linux_sandbox):
        monkeypatch.setattr(module, "has_diagnostics", lambda: False)
    async with recoil.open_runtime(project, python=sys.executable, sandbox=mode) as runtime:
        first, second = await runtime.create_session("one"), await runtime.create_session("two")
        listen = "import socket; server = socket.create_server(('', 0)); server.getsockname()[1]"
        port = (await first.run(listen)).output
        connect = "import socket; socket.socket().connect_ex(('127.0.0.1', {})) == 0".format
        with socket.create_server(("127.0.0.1", 0)) as outside:
            assert (await second.run(connect(outside.getsockname()[1]))).output == "False"
        for session in (first, second):
            assert (await session.run(connect(port))).output == "True"


def test_diagnostics_and_the_table_find_the_same_listener(monkeypatch):
    assert loopback.has_diagnostics()
    with socket.create_server(("127.0.0.1", 0)) as server:
        port, inode = server.getsockname()[1], os.fstat(server.fileno()).st_ino
        for _ in range(2):
            with closing(loopback.Listeners.of_this_network()) as listeners:
                assert listeners.find("127.0.0.1", port) == [inode]
                assert listeners.find("127.0.0.2", port) == []
            monkeypatch.setattr(loopback, "has_diagnostics", lambda: False)


async def test_a_share_that_loses_landlocks_rules_is_named(project, tmp_path):
    with fuse_view(project.parent, tmp_path / "share", stable_inodes=False) as share:
        with pytest.raises(recoil.RecoilError, match=r"project's fuse\.share file system") as error:
            await choose_sandbox("landlock", [share / project.name])
        assert "Move the project to a Linux disk" in str(error.value)


async def test_a_share_that_keeps_its_inodes_has_the_whole_sandbox(project, tmp_path):
    with fuse_view(project.parent, tmp_path / "share") as share:
        for mode in ("bwrap", "landlock"):
            assert (await choose_sandbox(mode, [share / project.name])).abi
