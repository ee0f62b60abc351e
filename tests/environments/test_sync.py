import subprocess
import tomllib

import pytest
from support.indexes import source_files, write_files
from support.pythons import make_venv
from uv import find_uv_bin

from recoil.environments.installed import distributions
from recoil.errors import RecoilError
from recoil.render.notices import word_all

pytestmark = pytest.mark.slow


def pyproject(*dependencies, name="app", more=""):
    return f'[project]\nname = "{name}"\nversion = "1"\ndependencies = {list(dependencies)}\n{more}'


def lock(project):
    subprocess.run([find_uv_bin(), "lock", "-q", "--no-cache"], cwd=project, check=True)
    return (project / "uv.lock").read_text()


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": pyproject("one<2", more='[dependency-groups]\ndev = ["two"]')},
        {
            "pyproject.toml": pyproject(
                "one<2", more='[project.optional-dependencies]\ntest = ["two"]'
            )
        },
        {"requirements.txt": "one<2", "pyproject.toml": '[dependency-groups]\ndev = ["two"]'},
        {"requirements.txt": "one<2\r\n".encode("utf-16"), "requirements-dev.txt": "two"},
        {
            "pyproject.toml": '[tool.poetry]\nname = "app"\n[tool.poetry.dependencies]\n'
            'python = "^3.9"\none = "*"\n[tool.poetry.group.dev.dependencies]\ntwo = "^1.0"',
            "poetry.lock": '[[package]]\nname = "one"\nversion = "1.0"',
        },
    ],
    ids=["groups", "extras", "both", "requirements", "poetry"],
)
async def test_sync_creates_the_projects_venv_and_leaves_the_default_alone(bench, index, files):
    for name, version in [("one", "1.0"), ("one", "2.0"), ("two", "1.0"), ("two", "2.0a1")]:
        index.add_wheel(name, version)
    write_files(bench.project, files)
    default = await bench.environment()
    changes = await bench.sync()
    assert changes.installed == {"one": "1.0", "two": "1.0"}
    assert (
        changes.environment.prefix == (await bench.environment()).prefix == bench.project / ".venv"
    )
    assert await bench.python("import one, two; print(one.VERSION)") == "1.0"
    assert distributions.versions(default) == {}
    assert {path.name for path in bench.project.iterdir()} == {".venv", *files}
    with pytest.raises(RecoilError, match="never changes the default"):
        await bench.sync("default")


async def test_sync_keeps_to_uv_lock_and_save_updates_it(bench, index):
    for name in ("one", "later", "unsaved"):
        index.add_wheel(name)
    index.add_sdist("source")
    write_files(bench.project, source_files("app", requires=["one", "source"], asks_for=["later"]))
    locked = lock(bench.project)
    index.add_wheel("one", "2.0")
    assert (await bench.sync()).installed == {"app": "1.0", "one": "1.0", "source": "1.0"}
    assert (bench.project / "uv.lock").read_text() == locked
    assert await bench.python("import app; print(app.__file__)") == f"{bench.project}/src/app.py"

    await bench.install("unsaved")
    assert word_all((await bench.install("later", save=True)).notices) == (
        "Saved in pyproject.toml and uv.lock.",
    )
    assert 'name = "later"' in (bench.project / "uv.lock").read_text()
    assert (await bench.sync()).removed == {}


async def test_sync_honours_requires_python(bench, index, other_python):
    other_python("3.9")
    write_files(bench.project, {"pyproject.toml": pyproject(more='requires-python = "~=3.9.0"')})
    assert (await bench.sync()).environment.version.startswith("3.9.")
    write_files(bench.project, {"pyproject.toml": pyproject(more='requires-python = ">=3.12"')})
    with pytest.raises(RecoilError, match=r"requires Python >=3\.12, and \.venv has 3\.9"):
        await bench.sync()


@pytest.mark.parametrize("locked", [False, True])
async def test_a_workspace_member_syncs_into_the_roots_venv(open_bench, project, index, locked):
    index.add_wheel("one")
    sources = "[tool.uv.sources]\nsibling = { workspace = true }"
    index.add_wheel("tool")
    root = '[tool.uv.workspace]\nmembers = ["*"]\nexclude = [".*"]\n'
    root += '[dependency-groups]\ndev = ["tool"]'
    write_files(project, {"pyproject.toml": root})
    write_files(project / "app", {"pyproject.toml": pyproject("one", "sibling", more=sources)})
    write_files(project / "sibling", source_files("sibling"))
    if locked:
        lock(project)
    bench = await open_bench(project / "app")
    assert (await bench.sync()).environment.prefix == project / ".venv"
    assert await bench.python("import one, sibling, tool; print(sibling.VALUE)") == "1"


async def test_unreadable_settings_above_the_project_do_not_stop_uv(open_bench, project, index):
    index.add_wheel("one")
    write_files(project, {"pyproject.toml": pyproject(name="outer"), "uv.toml": ""})
    write_files(project / "inner", source_files("inner", requires=["one"]))
    lock(project / "inner")
    bench = await open_bench(project / "inner", sandbox="landlock")
    assert (await bench.sync()).installed == {"inner": "1.0", "one": "1.0"}
    assert (await bench.install("one")).installed == {}


async def test_a_venv_is_synced_from_the_file_that_suits_it(bench, index):
    index.add_wheel("one")
    make_venv(bench.project / ".venv")
    write_files(bench.project, {"environment.yml": "dependencies: [numpy]"})
    with pytest.raises(RecoilError, match="needs a conda environment"):
        await bench.sync()
    write_files(bench.project, {"requirements.txt": "one"})
    assert (await bench.sync()).installed == {"one": "1.0"}


async def test_a_failed_sync_leaves_no_environment_to_be_found(bench, index):
    with pytest.raises(RecoilError, match=r"no pyproject\.toml"):
        await bench.sync()
    write_files(bench.project, {"requirements.txt": "absent"})
    with pytest.raises(RecoilError, match="absent"):
        await bench.sync()
    assert [path.name for path in bench.project.iterdir()] == ["requirements.txt"]


async def test_what_was_saved_is_what_a_new_sync_installs(bench, index):
    index.add_wheel("one", "1.5")
    index.add_wheel("two")
    write_files(bench.project / "lib", source_files("local"))
    await bench.install("one", "two", "-e ./lib", save=True)
    await bench.uninstall("two", save=True)
    saved = tomllib.loads((bench.project / "pyproject.toml").read_text())
    assert saved["project"]["dependencies"] == ["one>=1.5", "local"]
    assert (await bench.sync()).installed == {"local": "1.0", "one": "1.5"}


async def test_a_save_among_hashes_says_so_and_a_local_folder_is_unsaved(bench, index):
    hashed = "other==1 --hash=sha256:0\n"
    write_files(bench.project, {"requirements.txt": hashed})
    wheel = index.add_wheel("local")
    wheel.rename(bench.project / wheel.name)
    assert "has no hashes" in word_all((await bench.install(wheel.name, save=True)).notices)[1]
    await bench.uninstall("local", save=True)
    assert (bench.project / "requirements.txt").read_text() == hashed


async def test_a_save_says_when_sync_reads_another_file(bench, index):
    index.add_wheel("one")
    write_files(bench.project, {"environment.yml": "dependencies: [numpy]\n"})
    saved, warning = word_all((await bench.install("one", save=True)).notices)
    assert saved == "Saved in pyproject.toml."
    assert warning.startswith("sync reads environment.yml")


async def test_a_poetry_lock_that_could_not_be_updated_is_named(bench, index):
    index.add_wheel("one")
    stated = '[tool.poetry.dependencies]\npython = "^3.9"\n'
    write_files(bench.project, {"pyproject.toml": stated, "poetry.lock": ""})
    _, said = word_all((await bench.install("one", save=True)).notices)
    assert "poetry.lock is now out of date" in said
    assert "`poetry lock`" in said


async def test_a_build_that_writes_beside_the_member_says_what_to_allow(open_bench, project, index):
    sources = "[tool.uv.sources]\nsibling = { workspace = true }"
    sibling = source_files("sibling")
    sibling["backend.py"] += "\nopen('built', 'w')\n"
    write_files(project, {"pyproject.toml": '[tool.uv.workspace]\nmembers = ["app", "sibling"]'})
    write_files(project / "app", {"pyproject.toml": pyproject("sibling", more=sources)})
    write_files(project / "sibling", sibling)
    with pytest.raises(RecoilError, match="recoil allow write"):
        await (await open_bench(project / "app")).sync()
