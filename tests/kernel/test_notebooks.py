"""Notebooks give the same outputs here as under ipykernel, and their exports run."""

import base64
import io
import itertools
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nbclient import NotebookClient

from recoil.kernel.cell.magics import Magics
from recoil.kernel.cell.portable_magics import PortableMagics
from recoil.model.commands import Run
from recoil.sessions.cells import ipython_syntax
from recoil.sessions.export import script as export_script

NOTEBOOKS = sorted((Path(__file__).parent / "notebooks").glob("*.ipy"))


def cells_of(path):
    return [cell.strip("\n") for cell in path.read_text().split("# ---\n")]


def with_streams_joined(outputs):
    """ipykernel flushes on a timer, which can fall in the middle of a line."""
    for name, group in itertools.groupby(outputs, key=lambda output: output.get("name")):
        if name is None:
            yield from group
        else:
            text = "".join(output.text for output in group)
            yield nbformat.v4.new_output("stream", name=name, text=text)


def summary(cell):
    """A cell's outputs in order, without what differs from run to run."""
    found = []
    for output in with_streams_joined(cell.outputs):
        if output.output_type == "error":
            found.append(("error", output.ename))
        elif output.output_type == "stream":
            lines = [line.rstrip() for line in output.text.splitlines()]
            timeless = (re.sub(r"(CPU times|Wall time).*|.*per loop.*", "time", x) for x in lines)
            found += [("line", line) for line in timeless]
        elif "image/png" in output.data:
            size = PIL.Image.open(io.BytesIO(base64.b64decode(output.data["image/png"]))).size
            found.append(("picture", [round(side / 50) for side in size]))
        elif rich := {k: v for k, v in output.data.items() if k != "text/plain"}:
            found.append((output.output_type, rich))
        else:
            found.append((output.output_type, output.data["text/plain"]))
    return found


@pytest.mark.parametrize(
    "path",
    [pytest.param(path, id=path.stem, marks=pytest.mark.slow) for path in NOTEBOOKS],
)
async def test_a_notebook_runs_as_under_ipykernel(path, session, project, tmp_path):
    codes = cells_of(path)
    theirs = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code) for code in codes])
    (tmp_path / "jupyter").mkdir()
    await NotebookClient(theirs, allow_errors=True).async_execute(cwd=tmp_path / "jupyter")
    for code in codes:
        await session.run(code)
    await session.export("out.ipynb")
    ours = nbformat.read(project / "out.ipynb", as_version=4)
    nbformat.validate(ours)
    for mine, expected in zip(ours.cells, theirs.cells, strict=True):
        assert (mine.source, summary(mine)) == (expected.source, summary(expected))


async def test_an_exported_script_runs_its_magics_without_recoil(session, project, tmp_path):
    for code in [
        "%matplotlib inline\nstate = []\nif True:\n    %config X.y = 1",
        "%%writefile part.py\nstate.append('run')",
        "%run -i part.py\nfound = !echo {state[0]}\nstate += found\nlen?",
        "%%time\nimport asyncio\n%env COLOUR=red\nstate.append(await asyncio.sleep(0, 'timed'))",
        "%who_ls",
        "%%capture quiet\n!echo $COLOUR",
        "    state.append(quiet.stdout)\n    6 * 7",
        "state.append(_); task = asyncio.create_task(asyncio.sleep(0, 'task'))",
        "state.append(await task)\n%store state\nstate.append('never')",
    ]:
        await session.run(code)
    await session.run("!true\nstate.append('begun')\n!sleep 100\nstate.append('never')", timeout=1)
    shown = (await session.run("display(state)")).text
    assert shown == repr(["run", "run", "timed", "red\n", 42, "task", "begun"])
    await session.export("out.py")
    done = subprocess.run(
        [sys.executable, "-S", project / "out.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.splitlines()[-1] == shown, done.stderr


def test_a_script_leaves_out_the_magics_that_it_cannot_run():
    added = (name.partition("_") for name in set(dir(Magics)) - set(dir(PortableMagics)))
    names = [name for kind, _, name in added if kind in ("line", "cell", "any")]
    assert names and all(map(export_script._SESSION_ONLY.fullmatch, names))


PIECES = ["!", "%", "%%", "?", "a", " ", "=", "\n", "\r\n", "\\", "(", "'", '"""', "#", "\f", "\0"]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_text_is_transformed_or_left_alone(text):
    python = ipython_syntax.to_python(text)
    assert python is None or "get_ipython" not in python


def test_a_cell_with_too_many_magics_is_left_alone():
    assert ipython_syntax.to_python("!" + "x" * 3_000_000) is None


@pytest.mark.slow
async def test_plotly_and_altair_charts(session):
    code = "import plotly.graph_objects as go\nfig = go.Figure(go.Bar(x=['a', 'b'], y=[1, 2]))\n"
    shown = await session.run(code + "fig.update_layout(title='Sales', xaxis_title='day').show()")
    assert shown.text == (
        "<plotly figure 'Sales': x=day, bar (2 points)> Install kaleido to see it as a picture."
    )
    assert (await session.run("fig")).text == shown.text
    old = "import plotly.offline as o; o.init_notebook_mode(); o.iplot(fig)"
    assert (await session.run(old)).text == shown.text
    code = "import altair as alt, pandas as pd\nrows = pd.DataFrame({'a': range(6000)})\n"
    drawn = await session.run(
        code + "c = alt.Chart(rows).mark_bar().encode(x='count()'); c.show(); c"
    )
    assert (len(drawn.images), drawn.text) == (2, "<Altair chart: bar, x=count>")
    plotly, *_, altair = (entry.displays[0].bundle for entry in await session.history())
    assert plotly["application/vnd.plotly.v1+json"]["data"][0]["type"] == "bar"
    assert any("vegalite" in mime for mime in altair)
    absent = await session.run("import sys; sys.modules['vl_convert'] = None; c")
    assert "Install vl-convert-python" in absent.text


@pytest.mark.slow
async def test_numba_takes_cache_for_a_cells_function(session):
    code = "import numba\n@numba.njit(cache=True)\ndef twice(n): return 2 * n\ntwice(21)"
    assert (await session.run(code)).text == "42"


async def test_a_cell_of_a_drop_in_toolset_is_plain_python(session):
    async def run(code):
        return (await session.request(Run(code, interactive=False))).text

    assert await run("1;") == "1"
    assert "SyntaxError" in await run("%pwd")
    assert "object at 0x" in await run("type('A', (), {'_repr_html_': lambda _: 'words'})()")
