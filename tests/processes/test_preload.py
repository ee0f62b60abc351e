import signal
import subprocess

import psutil
import pytest
from support.client import until
from support.pythons import find_python, make_venv
from support.raw import raw_server

import recoil

HANGS = """
import ctypes, posix
with open("pid", "w") as file: file.write(str(posix.getpid()))
while True: ctypes.PyDLL(None).sleep(600)
"""


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_an_import_that_hangs_ends_with_the_server_where_sigio_is_ignored(project, tmp_path):
    """macOS ignores it by default."""
    venv = make_venv(tmp_path / "venv")
    (next(venv.glob("lib/*/site-packages")) / "hangs.py").write_text(HANGS)
    flags = ("--python", venv / "bin/python", "--sandbox", "off", "--keep-seconds", 0)
    ignoring = {"preexec_fn": lambda: signal.signal(signal.SIGIO, signal.SIG_IGN)}
    with raw_server(project, *flags, **ignoring) as server:
        server.send("tools/call", name="script", arguments={"code": "import hangs"})
        pid = project / "pid"
        template = psutil.Process(int(await until(lambda: pid.exists() and pid.read_text())))
        server.kill()
        try:
            await until(lambda: has_ended(template))
        finally:
            if not has_ended(template):
                template.kill()


READS_SETTINGS = """
import os, pathlib
from os import stat
RUN = os.urandom(4).hex()
MODE = [open("mode.ini").read() if pathlib.Path("mode.ini").exists() else None]
MODE.append(os.listdir("plugins"))
assert os.stat in os.supports_fd
"""


@pytest.mark.parametrize("version", ["3.9", "3.14"])
async def test_a_script_or_a_restart_sees_the_files_that_an_import_reads(tmp_path, version):
    (tmp_path / "plugins").mkdir()
    subprocess.run([find_python(version), "-m", "venv", "--without-pip", tmp_path / ".venv"])
    (next(tmp_path.glob(".venv/lib/*/site-packages")) / "styled.py").write_text(READS_SETTINGS)
    code = "import styled\nprint(styled.RUN, type(styled.stat) is type(len), styled.MODE)"
    (tmp_path / "main.py").write_text(code)
    async with recoil.open_runtime(tmp_path) as runtime:
        session = await runtime.create_session()

        async def check(expected):
            await session.restart()
            assert (await session.run(code)).text.endswith(f"True {expected}")
            text = (await runtime.run_script(tmp_path / "main.py")).text.strip()
            assert text.endswith(f"True {expected}")
            return text

        await check([None, []])
        assert await check([None, []]) == await check([None, []])  # One import serves both.
        for mode in ("a", "b"):
            (tmp_path / "mode.ini").write_text(mode)
            await check([mode, []])
        (tmp_path / "plugins/new").touch()
        await check(["b", ["new"]])
        (tmp_path / "mode.ini").unlink()
        await check([None, ["new"]])
