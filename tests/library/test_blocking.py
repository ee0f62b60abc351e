"""`recoil.connect`, values and host functions."""

import asyncio
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.pythons import find_python

import recoil


@pytest.fixture(scope="module")
def connected(tmp_path_factory):
    with recoil.connect(tmp_path_factory.mktemp("library"), python=sys.executable) as runtime:
        yield runtime


def test_values_and_functions_cross(connected):
    with connected.create_session("work", functions={"lookup": lambda n: n * 10}) as session:
        session.set(rows=[1, 2, 3])
        result = session.run("total = sum(map(lookup, rows)); total")
        assert (result.value, result.text, result.error) == (60, "60", None)
        assert session.get("total") == 60
        assert session.run("{'a': (b'x', {1})}").value == {"a": (b"x", {1})}
        assert str(session.run("float('nan')").value) == "nan"
        assert session.run("'\\udce9'").value == "\udce9"
        assert session.run("2**70").value == 2**70
        assert session.run("total;").value is None
        error = session.run("x = 1\nrows[9]").error
        assert (error.type, error.line) == ("IndexError", 2) and "rows[9]" in error.traceback
    assert "work" not in [each.name for each in connected.list_sessions()]


def test_arrays_and_frames_cross(connected):
    session, frame = connected.create_session(), pd.DataFrame({"a": [1, 2], "b": ["x", None]})
    session.set(array=np.arange(2_000_000), frame=frame)
    too_large = session.run("array += 1; array").value
    assert "8,388,608 bytes" in too_large.reason
    assert session.get("_")[-1] == session.get("array")[-1] == 2_000_000
    pd.testing.assert_frame_equal(session.run("frame").value, frame)


def test_nothing_that_a_cell_makes_is_unpickled(connected, tmp_path):
    session, mark = connected.create_session(), tmp_path / "mark"
    code = f"class Odd:\n    def __reduce__(self): return open, ({str(mark)!r}, 'w')"
    assert isinstance(session.run(code + "\nodd = Odd(); odd").value, recoil.Opaque)
    for name, reason in (("odd", "Odd is not plain data"), ("absent", "no such variable")):
        with pytest.raises(recoil.RecoilError, match=reason):
            session.get(name)
    assert not mark.exists()


def test_a_set_is_one_step_and_sets_all_or_nothing(connected):
    session = connected.create_session()
    session.set(a=1)
    session.set(a=2, b=3)
    for refused in ({"a": 4, "c": print}, {"a": 4, "not a name": 1}):
        with pytest.raises(recoil.RecoilError):
            session.set(**refused)
    assert session.run("import os; os._exit(1)").status == "crashed"
    assert session.get("a") == 2
    session.undo()
    assert session.run("a, 'b' in dir()").value == (1, False)


def test_host_functions_outlive_forks_restarts_and_saves(connected):
    async def later(value, *, times):
        await asyncio.sleep(0)
        return value * times

    def stop():
        raise recoil.StopCell

    functions = {"later": later, "fail": lambda: {}["key"], "odd": object, "stop": stop}
    session = connected.create_session(functions=functions)
    assert "fail raised KeyError: 'key'" in session.run("fail()").error.message
    assert "cannot be sent" in session.run("odd()").error.message
    assert "cannot be sent" in session.run("later(print, times=1)").error.message
    assert session.run("try: stop()\nexcept Exception: pass\n1 / 0").status == "ok"
    assert session.fork("copy").run("later(b'a', times=2)").value == b"aa"
    session.run("kept = later")
    session.run("lines = !echo a\nfrom IPython.display import display")
    assert "Not saved" not in session.save("functions").text
    session.restart()
    session.resume("functions")
    assert session.run("kept(1, times=2), later(2, times=2), lines.s").value == (2, 4, "a")


def test_functions_run_side_by_side_and_a_stuck_one_can_be_left(connected):
    meeting, release = threading.Barrier(3, timeout=60), threading.Event()
    session = connected.create_session(functions={"meet": meeting.wait, "hang": release.wait})
    code = "from concurrent.futures import ThreadPoolExecutor as P\n"
    assert session.run(code + "set(P(3).map(lambda _: meet(), 'abc'))").value == {0, 1, 2}
    assert session.run("hang()", timeout=0.2).status == "timeout"
    assert session.run("1").value == 1
    release.set()


def test_ctrl_c_interrupts_the_cell(connected):
    def press():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    session = connected.create_session(functions={"press": press})
    with pytest.raises(KeyboardInterrupt):
        session.run("import time; kept = 1; press(); time.sleep(100)")
    assert session.run("kept", wait=60).value == 1


def test_the_oldest_python_takes_values_and_names_a_missing_library(project):
    with recoil.connect(project, python=find_python("3.9")) as runtime:
        session = runtime.create_session(functions={"home": Path.home})
        session.set(data={1: b"x"})
        assert session.run("data, home()").value == ({1: b"x"}, Path.home())
        with pytest.raises(recoil.RecoilError, match="numpy is not installed"):
            session.set(array=np.zeros(1))
    with pytest.raises(recoil.RecoilError, match="closed"):
        session.run("1")


def test_a_program_that_never_closes_its_runtime_still_ends(project):
    program = "import recoil, sys; print(recoil.connect(python=sys.executable).session().run('1'))"
    done = subprocess.run([sys.executable, "-c", program], cwd=project, capture_output=True)
    assert (done.returncode, done.stderr, b"output='1'" in done.stdout) == (0, b"", True)


@pytest.mark.slow
def test_best_of_n_example(project):
    example = Path(__file__).parents[2] / "examples/best_of_n.py"
    printed = subprocess.check_output([sys.executable, example], cwd=project, text=True)
    assert "careless   0 of 3" in printed
    assert "Best: regex. The project has ['slug.py', 'test_slug.py']" in printed
