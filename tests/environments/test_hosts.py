"""With the network off, an install reaches its indexes and the allowed hosts, and no others."""

import mcp
import pytest
from support.client import Client, serve_command, server_variables
from support.indexes import serve_index, source_files, write_files, write_wheel
from support.pythons import make_venv

from recoil.environments.manifest.named_urls import hosts_in
from recoil.errors import RecoilError

PROJECT = '[project]\nname = "app"\nversion = "1"\n'
LOCK = """version = 1
requires-python = ">=3.9"
[[package]]
name = "app"
version = "1"
source = {{ virtual = "." }}
dependencies = [{{ name = "far" }}]
[package.metadata]
requires-dist = [{{ name = "far" }}]
[[package]]
name = "far"
version = "1.0"
source = {{ registry = "{index}" }}
wheels = [{{ url = "{url}" }}]
"""


@pytest.fixture
def other(tmp_path):
    """A server that is no index. `wheel` is the URL of a package on it."""
    with serve_index(tmp_path / "other") as served:
        served.wheel = f"{served.url}/far/{served.add_wheel('far').name}"
        served.host = served.url.split("/")[2]
        yield served


async def refused(attempt, other):
    with pytest.raises(RecoilError) as caught:
        await attempt
    assert other.requests == []
    assert f"recoil allow net {other.host} " in str(caught.value)


@pytest.mark.parametrize(
    "files",
    [
        {"requirements.txt": "\ufeff-r a/b.txt\r\n", "a/b.txt": "-c c.txt", "a/c.txt": "far @ URL"},
        {
            "requirements.txt": "-e ./lib",
            "lib/pyproject.toml": PROJECT + "dependencies=['far@URL']",
        },
        {"requirements.txt": "-f links.html\nfar", "links.html": '<a href="URL">far</a>'},
        {"pyproject.toml": PROJECT + "[dependency-groups]\ndev = ['far @ URL']"},
        {"pyproject.toml": PROJECT + "dependencies = ['far']\n[tool.uv.sources]\nfar.url = 'URL'"},
        {"pyproject.toml": PROJECT + "[build-system]\nrequires = ['far @ git+URL']"},
        {"pyproject.toml": "[tool.poetry.dependencies]\nfar = { url = 'URL' }"},
        {"requirements.txt": "far", "uv.toml": "override-dependencies = ['far @ URL']"},
    ],
)
async def test_a_manifest_cannot_lead_to_another_host(bench, index, other, files):
    make_venv(bench.project / ".venv")
    write_files(bench.project, {name: t.replace("URL", other.wheel) for name, t in files.items()})
    await refused(bench.sync(), other)


async def test_a_requirement_or_a_local_package_cannot_either(bench, index, other):
    needs = [f"far @ {other.wheel}"]
    wheel = write_wheel(bench.project, "near", "1.0", {}, needs)
    write_files(bench.project / "lib", source_files("computed", requires=needs, static=False))
    # The second time, the folder's metadata is in the cache.
    for text in (*needs, f"./{wheel}", "./lib", "./lib"):
        await refused(bench.install(text), other)


async def test_an_allowed_host_and_a_url_on_the_index_work(open_bench, index, other):
    bench = await open_bench(network=other.host)
    make_venv(bench.project / ".venv")
    near = f"near @ {index.url}/near/{index.add_wheel('near').name}"
    assert set((await bench.install(f"far @ {other.wheel}", near)).installed) == {"far", "near"}


async def test_a_locked_file_may_lie_only_where_the_index_keeps_its_files(
    bench, index, other, monkeypatch
):
    make_venv(bench.project / ".venv")
    page = index.add_wheel("far").parent
    (extra := other.folder / "extra/far").mkdir(parents=True)
    name = write_wheel(extra, "far", "1.0", {})
    (extra / "index.html").write_text(f'<a href="{name}">{name}</a>')
    monkeypatch.setenv("UV_INDEX", (other.folder / "extra").as_uri())
    monkeypatch.setenv("UV_FIND_LINKS", str(other.folder / "simple/far"))
    manifest = PROJECT + 'requires-python = ">=3.9"\ndependencies = ["far"]'
    lock = LOCK.format(index=index.url, url=other.wheel)
    write_files(bench.project, {"pyproject.toml": manifest, "uv.lock": lock})
    await refused(bench.sync(), other)
    (page / "index.html").write_text(f'<a href="{other.wheel}">far-1.0-py3-none-any.whl</a>')
    assert (await bench.sync()).installed == {"far": "1.0"}
    assert other.requests


@pytest.mark.parametrize(
    ("text", "host"),
    [
        ("a @ HTTPS://me:pw@X.test/a.whl ; os_name == 'posix'", "x.test:443"),
        ("a @ git+ssh://git@x.test/a@v1", "x.test:22"),
        ("a @ http:x.test/a.whl", "x.test:80"),
        ("a @ http://x.test\\@index.test/a.whl", "x.test:80"),
        ("a @ http://x.test:81?@index.test/a.whl", "x.test:81"),
        ("-rhttp://x.test/a.txt", "x.test:80"),
        ("http://index\t.x.test/a.whl", "index.x.test:80"),
    ],
)
def test_a_host_is_read_as_the_installer_reads_it(text, host):
    assert list(map(str, hosts_in(text))) == [host]


@pytest.mark.slow
async def test_the_user_is_asked_about_the_host(project, index, other):
    questions = []

    async def answer(context, request):
        questions.append(request.message)
        (field,) = request.requested_schema["properties"]
        return mcp.types.ElicitResult(action="accept", content={field: "session"})

    make_venv(project / ".venv")
    command, *args = serve_command(project, python=None)
    server = mcp.StdioServerParameters(command=command, args=args, env=server_variables())
    async with mcp.Client(server, elicitation_callback=answer) as sdk:
        call = {"action": "install", "packages": [f"far @ {other.wheel}"], "wait": 45}
        first = await Client(sdk).call("packages", **call)
        assert (first.code, other.requests) == ("PACKAGE_ERROR", [])
        assert f"reach {other.host}?" in questions[0]
        assert "run it again" in first.text and "recoil allow" not in first.text
        assert "far==1.0" in (await Client(sdk).call("packages", **call)).text


@pytest.mark.parametrize("file", ["pyproject.toml", "uv.toml"])
async def test_a_project_that_pins_another_uv_keeps_its_other_settings(bench, index, file):
    make_venv(bench.project / ".venv")
    (bench.project / "wheels").mkdir()
    write_wheel(bench.project / "wheels", "local", "1.0", {})
    index.add_wheel("alpha"), index.add_wheel("alpha", "2.0")
    settings = 'required-version = "<0.2"\nfind-links = ["wheels"]\nresolution = "lowest"\n'
    manifest = PROJECT + 'dependencies = ["local>=1", "alpha>=1"]\n'
    files = {"pyproject.toml": f"{manifest}[tool.uv]\npackage = false\n"}
    files[file] = files.get(file, "") + settings
    write_files(bench.project, files)
    report = await bench.sync()
    assert report.installed == {"alpha": "1.0", "local": "1.0"}
    assert report.notices[0].fields["required"] == "<0.2"
    await bench.install("alpha==2.0", save=True)
