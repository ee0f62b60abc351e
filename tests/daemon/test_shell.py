import os
import re
import signal
from pathlib import Path

import pytest
from support.client import until

from recoil.base.paths import Paths
from recoil.daemon import control

PICTURE = "import PIL.Image; PIL.Image.new('RGB', (4, 4))"
SLEEPS = "import time; open('started', 'w').close(); time.sleep(1000)"


@pytest.mark.slow
async def test_cells_from_a_shell_share_a_kept_session(shell, project, tmp_path):
    def run(*words, **options):
        done = shell("run", *words, env={"TMPDIR": str(tmp_path)}, **options)
        return done.returncode, done.stdout + done.stderr

    assert run("-c", "x = 41") == (0, "")
    assert run("-", stdin="x + 1") == run(stdin="print(x + 1)") == (0, "42\n")
    (project / "my célls.py").write_bytes("\ufeffy = '''é\r\n'''\r\n\r\ny\r\n".encode())
    assert run("my célls.py", "--project", project) == (0, "'é\\n'\n")
    assert run("-c", "input('Name? ')", stdin="Ada\n")[1].endswith("'Ada'\n")
    for words, status, said in [
        (("-c", "x", "--session", "other"), 1, "NameError"),
        (("-c", "input()"), 1, "interrupted"),
        (("-c", "while True: pass", "--timeout", 0.1), 1, "timeout"),
        (("-c", "1", "--session", "a\nb"), 1, "printable"),
        (("none.py",), 1, "Cannot read none.py"),
        (("-c", "1", "my célls.py"), 2, "not both"),
        (("-c", "1", "--checkpoints", -1), 1, "--checkpoints"),
    ]:
        done = run(*words)
        assert (done[0], said in done[1]) == (status, True), done

    picture = re.search("Picture: (.*)", run("-c", PICTURE)[1])[1]
    assert Path(picture).read_bytes().startswith(b"\x89PNG")
    whole = re.search("output: (.*)", run("-c", "print(*range(9000), sep='\\n')")[1])[1]
    assert Path(whole).read_text().split() == list(map(str, range(9000)))

    with shell.start("run", "-c", SLEEPS) as running:
        await until((project / "started").exists)
        assert run("-c", "1", "--session", "other") == (0, "1\n")
        running.send_signal(signal.SIGINT)
        assert (running.wait(60), "interrupted" in running.stderr.read()) == (1, True)

    listed = (await shell.here("sessions")).stdout
    assert re.search(r"\d MB, kept until .* in 1(19|20) minutes\n  default: idle", listed)
    save = re.search(
        "--resume (kept-default.*?)`", (await shell.here("stop", "--project", project)).stdout
    )[1]
    assert (await shell.here("sessions")).stdout == "No sessions are live or kept.\n"
    assert shell("run", "--resume", save, "-c", "x").stdout == "41\n"
    assert "Resumed" in shell("run", "--resume", save).stderr


async def test_a_cell_outlives_a_shell_that_is_killed(shell, project):
    code = (
        "import os, time\nopen('started', 'w')\nwhile not os.path.exists('go'): time.sleep(.02)\n7"
    )
    with shell.start("run", "-c", code) as running:
        await until((project / "started").exists)
        running.kill()
    assert "default: running" in (await shell.here("sessions")).stdout
    (project / "go").touch()
    assert shell("run").stdout == "7\n"
    assert (await shell.here("stop", "--all")).exit_code == 0


@pytest.mark.slow
def test_eight_commands_at_once_share_one_session(shell):
    started = [shell.start("run", "-c", "n = globals().get('n', 0) + 1; n") for _ in range(8)]
    assert sorted(int(each.communicate()[0]) for each in started) == list(range(1, 9))


@pytest.mark.slow
async def test_stop_says_so_if_the_runtime_is_killed_while_it_saves(shell, project):
    shell("run", "-c", f"class Slow:\n    def __reduce__(self): {SLEEPS}\nslow = Slow()")
    (runtime,) = await control.list_runtimes(Paths.locate())
    with shell.start("stop") as stopping:
        await until((project / "started").exists)
        os.kill(runtime.pid, signal.SIGKILL)
        assert (stopping.wait(60), "the variables are gone" in stopping.stdout.read()) == (1, True)


async def test_a_cell_keeps_its_accents_in_an_ascii_locale_and_outlasts_the_limit_on_waits(shell):
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    ascii_only["RECOIL_MAX_WAIT_SECONDS"] = "0.001"
    done = shell("run", "-c", "print(len('é'), 'é', len(input()))", stdin="ü\n", env=ascii_only)
    assert (done.returncode, done.stdout.split()[-3:]) == (0, ["1", "é", "1"]), done.stderr
