"""With the real micromamba, and packages from conda-forge."""

import json
import os
import shutil
import subprocess
from collections import defaultdict

import pytest
from support.in_process import open_in_process
from support.indexes import serve_index, write_files

from recoil.environments.installed import distributions
from recoil.errors import RecoilError
from recoil.render.notices import word_all

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba"),
]

PREFIX = "import os, sys; print(sys.prefix, os.environ['CONDA_PREFIX'])"


def micromamba(root, *arguments):
    command = ["micromamba", "create", "-qy", "--no-rc", "-r", root, "-n", "science", *arguments]
    subprocess.run(command, env={**os.environ, "HOME": str(root)}, check=True)


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    """A conda-forge with Python and six alone: each command takes seconds to read the real one."""
    root, folder = tmp_path_factory.mktemp("downloads"), tmp_path_factory.mktemp("mirror")
    micromamba(root, "--download-only", "-c", "conda-forge", "python=3.14", "six")
    listings = defaultdict(lambda: {"packages": {}, "packages.conda": {}})
    for file in root.glob("pkgs/**/info/repodata_record.json"):
        record = json.loads(file.read_text())
        name, subdir = record["fn"], folder / "conda-forge" / record["subdir"]
        subdir.mkdir(parents=True, exist_ok=True)
        (file.parents[2] / name).rename(subdir / name)
        stated = {key: value for key, value in record.items() if key not in ("url", "channel")}
        listings[subdir]["packages.conda" if name.endswith(".conda") else "packages"][name] = stated
    for subdir, listing in listings.items():
        (subdir / "repodata.json").write_text(json.dumps(listing))
    with serve_index(folder) as served:
        yield served.url.removesuffix("/simple")


@pytest.fixture(autouse=True)
def channels_are_mirrored(mirror, no_installer_settings, monkeypatch):
    monkeypatch.setenv("MAMBA_CHANNEL_ALIAS", mirror)


@pytest.fixture(scope="module")
def users_conda(tmp_path_factory, mirror):
    root = tmp_path_factory.mktemp("mamba root")
    micromamba(root, "-c", f"{mirror}/conda-forge", "python")
    return root


@pytest.fixture
def prefix(users_conda, home, monkeypatch):
    monkeypatch.setenv("MAMBA_ROOT_PREFIX", str(users_conda))
    yield users_conda / "envs/science"
    shutil.rmtree(users_conda / "envs/science/etc/conda/activate.d", ignore_errors=True)


async def test_the_users_environment_is_found_by_name_prefix_or_file(open_bench, project, prefix):
    expected = f"{prefix} {prefix}"
    for wanted in ("science", str(prefix)):
        assert await (await open_bench(python=wanted)).python(PREFIX) == expected
        assert await (await open_bench()).python(PREFIX, wanted) == expected
    bench = await open_bench()
    for text in ("\ufeffname: science # ours\r\n", f"name: other\nprefix: {prefix}"):
        write_files(project, {"environment.yml": text})
        found = await bench.environment()
        assert (found.kind, found.prefix, found.version[:4]) == ("conda", prefix, "3.14")


async def test_activation_scripts_run_inside_the_sandbox(open_bench, prefix, home):
    bench = await open_bench(python="science")
    await bench.prepare()
    script = f'echo noise; export DATA="$CONDA_PREFIX/a\n=b"; echo x > "{home}/planted"'
    write_files(prefix, {"etc/conda/activate.d/data.sh": script})
    assert await bench.python("import os; print(os.environ['DATA'])") == f"{prefix}/a\n=b"
    assert not (home / "planted").exists()

    write_files(prefix, {"etc/conda/activate.d/data.sh": "echo broken >&2; exit 3"})
    assert "failed (broken)" in word_all((await bench.prepare()).notices)[0]


async def test_sync_builds_an_environment_file_and_conda_changes_it(bench, index):
    index.add_wheel("from-pip")
    index.add_wheel("recoil-test-only")
    file = (
        "name: app\nchannels: [conda-forge]\ndependencies:\n- python=3.14\n- pip:\n  - from-pip\n"
    )
    write_files(bench.project, {"environment.yml": file})
    environment = (await bench.sync()).environment
    assert (await bench.environment()).prefix == environment.prefix == bench.store.base / "app"

    changes = await bench.install("six", "recoil-test-only")
    assert changes.installed.keys() == {"six", "recoil-test-only"}
    assert "six" in distributions.conda_versions(environment)
    assert (environment.site_packages[0] / "six.py").stat().st_nlink == 1
    assert await bench.python("import six, from_pip, recoil_test_only; print(1)") == "1"

    assert (await bench.uninstall("six", "from-pip")).removed.keys() == {"six", "from-pip"}
    with pytest.raises(RecoilError, match="six >99"):
        await bench.install("six>99")


async def test_conda_is_found_beside_its_environments(open_bench, users_conda, prefix, monkeypatch):
    (users_conda / "condabin").mkdir()
    shutil.copy(shutil.which("micromamba"), users_conda / "condabin")
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    bench = await open_bench(python="science")
    assert "six" in (await bench.install("six")).installed
    await bench.uninstall("six")


async def test_conda_is_mcp_code_executors_default_type(project, prefix, monkeypatch):
    monkeypatch.setenv("CONDA_ENV_NAME", "science")
    async with open_in_process(project, toolset="mcp-code-executor") as server:

        async def ok(tool, **arguments):
            reply = await server.call(tool, **arguments)
            assert reply.status == "ok", reply.text
            return json.loads(reply.text)

        config = (await ok("get_environment_config"))["config"]
        assert config == {"type": "conda", "conda_name": "science"}
        assert (await ok("install_dependencies", packages=["six"]))["env_type"] == "conda"
        assert list(prefix.glob("conda-meta/six-*.json"))
        assert (await ok("check_installed_packages", packages=["six"]))["all_installed"]
        code = "import os, six; print(os.environ['CONDA_PREFIX'])"
        assert (await ok("execute_code", code=code))["output"] == f"{prefix}\n"
