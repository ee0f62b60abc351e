"""Images, tables and `variables`."""

import io

import PIL.Image
import pytest

NOISE = """import os, PIL.Image
noise = PIL.Image.frombytes('RGB', (1600, 400), os.urandom(2_000_000))
"""


def size_of(image):
    assert len(image.data) <= 1 << 20
    return PIL.Image.open(io.BytesIO(image.data)).size


async def test_a_figure_comes_back_when_it_changes_and_stays_open(session, project):
    async def count(code):
        result = await session.run(code)
        assert result.status == "ok", result.text
        return len(result.images)

    assert await count("import matplotlib.pyplot as plt\nfig, ax = plt.subplots(); fig") == 1
    assert await count("x = 1") == 0
    assert await count("ax.plot([1, 2]); plt.savefig('plot.png')") == 1
    assert PIL.Image.open(project / "plot.png").size == (640, 480)
    assert await count("plt.close(); plt.plot([1]); plt.show(); plt.plot([2]); plt.show()") == 2

    result = await session.run("for _ in range(10): plt.figure(figsize=(1, 1)).text(0, 0, 'a')")
    assert len(result.images) == 8
    assert "first 8 images" in result.text
    huge = await session.run("plt.close('all'); _ = plt.subplots(figsize=(90, 20), dpi=300)")
    assert max(size_of(huge.images[0])) <= 1568


async def test_pictures_are_bounded(session):
    assert max(size_of((await session.run(NOISE + "noise")).images[0])) <= 1568
    assert size_of((await session.run("PIL.Image.new('F', (3, 2)).show()")).images[0]) == (3, 2)
    code = "class Chart:\n    def _repr_png_(self): return {}\nChart()"
    png = "PIL.Image.new('RGB', (4000, 40))._repr_png_()"
    assert size_of((await session.run(code.format(png))).images[0]) == (1568, 15)
    broken = await session.run(code.format("b'junk'"))
    assert (broken.images, "left out" in broken.text) == ((), True)
    assert (await session.run("Chart")).status == "ok"


@pytest.mark.parametrize("library", ["pandas", "polars"])
async def test_a_wide_frame_shows_its_shape_and_columns(session, library):
    columns = "{f'col{n}': ['x' * 90] * 500 for n in range(60)}"
    text = (await session.run(f"import {library}\n{library}.DataFrame({columns})")).text
    assert "[500 rows x 60 columns]" in text or "(500, 60)" in text
    assert "col30 (" in text
    assert "left out" not in text


async def test_variables_survive_hostile_reprs_and_skim_huge_objects(session):
    await session.run("""
import collections, ctypes, numpy
class Loop:
    def __repr__(self): return str(sum(range(10**13)))
class Crash:
    def __repr__(self): ctypes.string_at(0)
class Noisy:
    def __repr__(self): print("noise"); touched.append(1); raise SystemExit
loop, crash, noisy, touched = Loop(), Crash(), Noisy(), []
array, blob, number = numpy.zeros((2000, 3000)), bytes(50_000_000), 1 << 10_000_000
table = collections.defaultdict(int, dict.fromkeys(range(1_000_000), 0))
""")
    found = {each.name: each for each in (await session.variables()).listed}
    assert "hangs or crashes" in found["loop"].preview
    assert "hangs or crashes" in found["crash"].preview
    assert "SystemExit" in found["noisy"].preview
    assert (found["array"].type, found["array"].size) == ("ndarray", "shape (2000, 3000) float64")
    assert (found["table"].size, found["blob"].size) == ("length 1000000", "length 50000000")
    assert found["table"].preview.startswith("{0: 0, 1: 0")
    assert all(len(each.preview) <= 80 for each in found.values())
    assert (await session.run("touched")).text == "[]"
    assert "49: 0" in (await session.variables("table")).listed[0].preview
