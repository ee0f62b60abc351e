import subprocess
import sys

import pytest
from support.client import until

PROGRAMS = {
    "identity": "import sys\nprint(__name__, __file__, sys.argv, sys.path[0], sorted(globals()))",
    "stdin": "import sys\nprint(input(), repr(sys.stdin.read()), sys.stdin.name)",
    "sibling": "import helper\nprint(helper.N)",
    "exit code": "import sys\nprint('out')\nsys.exit(3)",
    "exit message": "raise SystemExit('why')",
    "exception": "def f(): raise KeyError(1)\nf()",
    "syntax error": "x = (",
    "ending": """import atexit, threading, time
class Last:
    def __del__(self): print("finalized")
last = Last()
atexit.register(print, "atexit")
threading.Thread(target=lambda: (time.sleep(0.05), print("thread"))).start()""",
    "hook": "import sys\nsys.excepthook = lambda *a: print('hooked', a[1])\n1 / 0",
    "workers": """import multiprocessing as mp
def square(n): return n * n
if __name__ == "__main__":
    with mp.get_context("spawn").Pool(1) as pool: print(pool.map(square, [2, 3]))""",
    "as Windows saves it": "\ufeffimport os\r\n\r\nprint('é')\r\n",
}


async def test_a_script_does_what_python_does(runtime, project):
    (project / "tools").mkdir()
    (project / "tools/helper.py").write_text("N = 5")
    arguments, stdin = ["a b", "--x", "$HOME"], "one\ntwo\n"
    for name, source in PROGRAMS.items():
        path = f"tools/{name}.py"
        (project / path).write_bytes(source.encode())
        real = subprocess.run(
            [sys.executable, "-u", path, *arguments],
            cwd=project,
            input=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        result = await runtime.run_script(path, args=arguments, stdin=stdin)
        assert (name, result.output) == (name, real.stdout.removesuffix("\n"))
        assert result.status == ("error" if real.returncode else "ok")
        assert not real.returncode or f"exited with code {real.returncode}" in result.text


async def test_modules_code_variables_and_unclosed_files(runtime, project):
    (project / "helper.py").write_text("f = open('out', 'w'); f.write('flushed')")
    assert (await runtime.run_script(module="json.tool", stdin="[]")).text == "[]"
    code = "import helper, os; print(os.environ['A'])"
    assert (await runtime.run_script(code=code, env={"A": "1"})).text == "1"
    assert (project / "out").read_text() == "flushed"
    assert "EOFError" in (await runtime.run_script(code="input()")).text
    assert "No module named" in (await runtime.run_script(module="nothing_here")).text
    crash = await runtime.run_script(code="import ctypes; ctypes.string_at(0)")
    assert (crash.status, "SIGSEGV" in crash.text) == ("crashed", True)


async def test_an_uncaught_exception_comes_back_as_data(runtime):
    code = "print('Traceback (most recent call last):', end='')\nint('x')"
    result = await runtime.run_script(code=code)
    assert (result.error.type, result.error.line) == ("ValueError", 2)
    assert result.error.traceback.count("Traceback") == 1
    assert f"{result.output}\n" == f"Traceback (most recent call last):{result.error.traceback}"
    assert (await runtime.run_script(code="raise SystemExit(3)")).error is None
    giving_up = "try: import cv2\nexcept ImportError: raise SystemExit('No OpenCV')"
    for program in ({"code": "import cv2"}, {"module": "cv2.a"}, {"code": giving_up}):
        result = await runtime.run_script(**program)
        assert result.error.name == "cv2" and "opencv-python" in result.text
        assert bool(result.error.traceback) == ("Traceback" in result.output)
    forging = """import os
details = '[' * 700 + ']' * 700
body = ('{"op": "raised", "error": {"details": %s}}' % details).encode()
os.write(200, len(body).to_bytes(4, 'big') + body); raise SystemExit(2)"""
    assert "exited with code 2" in (await runtime.run_script(code=forging)).text
    closed = await runtime.run_script(code="import os; os.closerange(3, 1000); 1 / 0")
    assert "ZeroDivisionError" in closed.output and "exited with code 1" in closed.text


async def test_plots_come_back_as_images(runtime):
    code = "import matplotlib.pyplot as plt\nplt.plot([1]); plt.show(); plt.plot([2])"
    result = await runtime.run_script(code=code, env={"MPL_IGNORE_SYSTEM_FONTS": "1"})
    assert (result.text, len(result.images)) == ("", 2)


@pytest.mark.parametrize("ending", ["finish", "interrupt", "timeout"])
async def test_a_long_script_is_polled_like_a_cell(client, project, ending):
    code = """import os, time
open('started', 'w')
while not os.path.exists('go'): time.sleep(0.01)
print('end')"""
    first = await client.call("script", code=code, wait=0)
    assert first.status == "running"
    await until((project / "started").exists)
    assert (await client.python("1", session=first.session)).code == "SESSION_ERROR"
    if ending == "finish":
        (project / "go").touch()
    elif ending == "interrupt":
        await client.session("interrupt", session=first.session)
    last = await client.python(session=first.session, timeout=0.1 if ending == "timeout" else None)
    assert last.status == {"finish": "ok", "interrupt": "interrupted"}.get(ending, ending)
    assert ("end" if ending == "finish" else "KeyboardInterrupt") in last.text
