import signal

import psutil
from support.client import until
from support.pythons import make_venv
from support.raw import raw_server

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
