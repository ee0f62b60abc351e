import json
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nbclient import NotebookClient
from support.indexes import write_files, write_wheel
from support.pythons import make_venv

from recoil.environments.manifest.inline import read_metadata
from recoil.errors import RecoilError
from recoil.model.results import CellError, Display, Entry
from recoil.sessions.export import render


def history(*cells):
    """Each cell is its code, or (code, status, the line at which it stopped)."""
    triples = [(cell, "ok", None) if isinstance(cell, str) else cell for cell in cells]
    return [
        Entry(
            number, code, status, "", "", (), None if status == "ok" else CellError("E", "", line)
        )
        for number, (code, status, line) in enumerate(triples, 1)
    ]


AWKWARD = history(
    "state = {}\ndef early(x: int): pass",
    ('state["text"] = """a\n  b\n"""\nif True:\n\t1 / 0\nstate["late"] = 1', "error", 1),
    ("def broken(:", "error", None),
    "from __future__ import annotations\ndef late(x: Unknown): pass",
    "import asyncio\njob = asyncio.create_task(asyncio.sleep(0, 'done'))\nawait asyncio.sleep(0)",
    ("state['job'] = await job\ndef last(x: Unknown): '\\n'\n1 / 0", "error", 1),
    "state['run'] = asyncio.run(asyncio.sleep(0, 5))",
    ("state['exit'] = 1; exit()", "error", 1),
    (
        "state['begun'] = 1\nwhile True:\n    if 1:\n        pass\nstate['never'] = 1",
        "timeout",
        4,
    ),
    "import sys\ndef finish(): sys.exit(0)",
    "finish(); state['after exit'] = 1",
    "global state\r\nstate['crlf'] = '''é\r\n'''",
    "# only a comment",
    "state['hints'] = [repr(f.__annotations__['x']) for f in (early, late, last)]",
    "import json; print(json.dumps(state))",
)
STATE = {
    "text": "a\n  b\n",
    "job": "done",
    "run": 5,
    "exit": 1,
    "begun": 1,
    "crlf": "é\n",
    "hints": ["<class 'int'>", "'Unknown'", "'Unknown'"],
}


def notebook(entries):
    parsed = nbformat.reads(render(entries, Path("a.ipynb"), "3.12.1").decode(), as_version=4)
    nbformat.validate(parsed)
    return parsed


def test_running_the_script_rebuilds_the_state(tmp_path):
    script = tmp_path / "session.py"
    script.write_bytes(render(AWKWARD, script, "3.12.1"))
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert json.loads(done.stdout) == STATE
    assert "ZeroDivisionError" in done.stderr


def test_running_the_notebook_rebuilds_the_state(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    executed = NotebookClient(notebook(AWKWARD), timeout=60).execute(cwd=tmp_path)
    assert json.loads(executed.cells[-1].outputs[0].text) == STATE


@pytest.mark.slow
async def test_a_real_session_is_exported_without_what_was_undone_or_unfinished(client, project):
    await client.ok("import time\nseen = ['first']")
    await client.python("seen.append('raised'); 1 / 0")
    await client.ok("seen.append('undone')")
    await client.do("undo")
    await client.python("seen.append('begun')\nwhile True:\n    time.sleep(0.01)", timeout=1)
    await client.ok("seen.append(await __import__('asyncio').sleep(0, 'awaited')); exit()")
    shown = await client.ok("print(seen)")
    await client.do("export", path="out/session.py")
    done = subprocess.run([sys.executable, project / "out/session.py"], capture_output=True)
    assert (
        done.stdout.decode().strip() == shown.strip() == "['first', 'raised', 'begun', 'awaited']"
    )
    assert (await client.session("export", path="../session.py")).code == "FILE_ERROR"


def test_ordinary_cells_stand_in_the_script_as_they_were_written():
    entries = history("from __future__ import annotations\nimport os", "x: int = 1\nx")
    script = render(entries, Path("a.py"), "3.12.1").decode()
    assert "\nimport os\n" in script
    assert script.endswith("# %% Cell 2\nx: int = 1\nx\n")
    assert "_run_cell" not in script


def test_the_notebook_holds_output_images_results_and_errors():
    error = "Traceback (most recent call last):\n  File ...\nValueError: bad \udce9"
    entries = [
        Entry(
            1,
            "plot()",
            "ok",
            "drawn\n",
            "42",
            (),
            displays=(Display(1, 6, 0, {"image/png": "iVBORw=="}),),
        ),
        Entry(4, "fail()", "error", "", error, (), CellError("ValueError", "bad \udce9")),
    ]
    first, second = notebook(entries).cells
    stream, image, result = first.outputs
    assert (stream.text, image.data["image/png"]) == ("drawn\n", "iVBORw==")
    assert result.data["text/plain"] == "42"
    assert (second.execution_count, second.outputs[0].ename) == (4, "ValueError")


def test_an_empty_history_gives_a_valid_notebook():
    assert notebook([]).cells == []


def test_another_suffix_is_refused_with_those_that_work():
    with pytest.raises(RecoilError, match=r"\.ipynb.*\.py"):
        render([], Path("session.pdf"), "3.12.1")


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    text=st.text(" \n\t\f#a{é\u2028"),
    quotes=st.sampled_from(['"""', "'''"]),
    tail=st.sampled_from(["", "\n1 / 0", "\n'''\"\"\"'''; 1 / 0", "\nglobal y; 1 / 0"]),
)
def test_a_string_means_the_same_in_the_script(text, quotes, tail):
    cell = (f"value = {quotes}{text}{quotes}{tail}", "error" if tail else "ok", 1)
    namespace = {}
    exec(render(history(cell), Path("a.py"), "3.12.1"), namespace)
    assert namespace["value"] == text


def install(site, name, version, *modules):
    write_files(site, dict.fromkeys(modules, ""))
    write_files(site / f"{name}-{version}.dist-info", {"RECORD": ",,\n".join(modules)})


@pytest.mark.anyio
async def test_a_script_declares_the_installed_packages_that_it_imports(serve, project):
    make_venv(project / ".venv")
    site = next(project.glob(".venv/lib/*/site-packages"))
    install(site, "Py_Shapes", "1.2", "shapes/__init__.py")
    install(site, "cloud_store", "2.0", "cloud/store.py")
    install(site, "cloud_queue", "2.1", "cloud/queue.py")
    for name in ("indirect", "dynamic", "captured", "unused", "undone", "helper"):
        install(site, name, "3", f"{name}.py")
    own = {"helper/__init__.py": "from . import deep", "helper/deep.py": "import indirect"}
    write_files(project, own)
    async with serve(python=None) as client:
        await client.ok("import json, shapes as s, helper\nfrom cloud import store")
        await client.ok("__import__('dynamic')\ntry: import absent\nexcept ImportError: pass")
        await client.ok("%%capture\nimport captured")
        await client.ok("text = '''\n# /// script\n# dependencies = ['x']\n# ///\n'''")
        await client.ok("print(len(text))")
        await client.ok("import undone")
        await client.do("undo")
        assert "verwrote" not in await client.do("export", path="again.py")
        ran = await client.call("script", path="again.py", wait=150)
        assert (ran.status, ran.text.strip()) == ("ok", "43")
    declared = read_metadata((project / "again.py").read_text())
    assert declared.requires_python == "=={}.{}.*".format(*sys.version_info)
    pins = ("captured==3", "cloud-store==2.0", "dynamic==3", "indirect==3", "py-shapes==1.2")
    assert declared.dependencies == pins


@pytest.mark.slow
@pytest.mark.anyio
async def test_an_exported_script_runs_where_its_package_is_no_longer_installed(serve, project):
    make_venv(project / ".venv")
    wheel = write_wheel(project, "shapes", "1.0", {"shapes.py": "SIDES = 4"})
    async with serve(python=None) as client:
        await client.call("packages", action="install", packages=[str(wheel)], wait=150)
        await client.ok("import shapes; print(shapes.SIDES)")
        await client.do("export", path="again.py")
        gone = await client.call("packages", action="uninstall", packages=["shapes"], wait=150)
        assert gone.status == "ok", gone.text
        ran = await client.call("script", path="again.py", wait=150)
        assert (ran.status, ran.text.strip()) == ("ok", "4"), ran.text


@pytest.mark.anyio
async def test_an_export_says_what_it_overwrote(client, serve, project):
    (project / "notes.py").write_text("mine = 1")
    await client.ok("x = 1")
    assert "verwrote notes.py" in await client.do("export", path="notes.py")
    await client.do("revert")
    assert (project / "notes.py").read_text() == "mine = 1"
    async with serve("--file-history-mb", 0) as unrecorded:
        await unrecorded.ok("x = 1")
        assert "overwrote" in await unrecorded.do("export", path="notes.py")
