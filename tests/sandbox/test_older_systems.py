"""The sandbox on older or trimmed kernels, on shared disks, and with 32-bit programs."""

import os
import struct

import pytest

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
