"""Downloads have the network. Build code has only what a session has."""

import pytest
from support.indexes import source_files, write_files
from support.pythons import make_venv

from recoil.errors import RecoilError

pytestmark = pytest.mark.slow


def calling(index, log):
    """Code that tries to reach the index, and notes that it ran."""
    return (
        "import urllib.request as request\n"
        f"open({str(log)!r}, 'a').write('ran')\n"
        f"try: request.urlopen('{index.url}/from-code', timeout=20)\n"
        "except OSError: pass\n"
    )


def reached(index):
    return "/simple/from-code" in index.requests


@pytest.mark.parametrize("sandbox", ["auto", "landlock"])
async def test_sdists_and_their_build_requirements_build_offline(open_bench, index, sandbox):
    bench = await open_bench(sandbox=sandbox)
    code = calling(index, bench.project / "log")
    for name in ("tool", "asked-for", "runtime"):
        index.add_wheel(name)
    index.add_sdist("built-tool", build_code=code)
    index.add_sdist(
        "source",
        build_requires=["tool", "built-tool"],
        asks_for=["asked-for"],
        requires=["runtime"],
        build_code=code + "import tool, built_tool",
        static=False,
    )
    assert (await bench.install("source")).installed == {"runtime": "1.0", "source": "1.0"}
    assert (bench.project / "log").exists()
    assert not reached(index)


@pytest.mark.parametrize("option", ["", "-e "])
async def test_a_folder_with_dynamic_metadata_builds_offline(bench, index, option):
    index.add_wheel("asked-for")
    index.add_wheel("runtime")
    code = calling(index, bench.project / "log")
    details = {"asks_for": ["asked-for"], "requires": ["runtime"], "build_code": code}
    write_files(bench.project / "lib", source_files("local", static=False, **details))
    assert (await bench.install(f"{option}./lib")).installed == {"local": "1.0", "runtime": "1.0"}
    assert not reached(index)


async def test_code_planted_in_the_environment_never_gets_the_network(bench, index):
    make_venv(bench.project / ".venv")
    code = calling(index, bench.project / "log")
    write_files(
        (await bench.environment()).site_packages[0], {"a.pth": f"import os; exec({code!r})"}
    )
    write_files(bench.project, {"uv.toml": "compile-bytecode = true"})
    index.add_wheel("hooked", files={"hooked.pth": f"import os; exec({code!r})"})
    index.add_sdist("source", build_requires=["hooked"], requires=["hooked"])
    await bench.install("source")
    assert (bench.project / "log").exists()
    assert not reached(index)


@pytest.mark.parametrize("listed", [False, True])
async def test_build_code_gets_the_network_that_sessions_have(open_bench, index, listed):
    bench = await open_bench(network=index.url.split("/")[2] if listed else "on")
    index.add_sdist("source", build_code=calling(index, bench.project / "log"))
    await bench.install("source")
    assert reached(index)


async def test_build_code_cannot_write_outside_and_its_failure_is_shown(bench, index, home):
    index.add_sdist("source", build_code=f"open({str(home / 'planted')!r}, 'w')")
    with pytest.raises(RecoilError, match=r"(?s)Failed to build `source==1\.0`.*Errno"):
        await bench.install("source")
    assert not (home / "planted").exists()
