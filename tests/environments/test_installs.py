import asyncio

import pytest
from support.indexes import source_files, write_files
from support.pythons import make_venv

from recoil.environments.installed import distributions
from recoil.environments.installed.missing_imports import missing_import_advice
from recoil.environments.installed.package_check import check
from recoil.errors import ErrorCode, RecoilError
from recoil.render.notices import word


async def test_an_install_resolves_extras_ranges_and_markers(bench, index):
    index.add_wheel("base", "1.0")
    index.add_wheel("base", "2.0")
    index.add_wheel("bonus")
    index.add_wheel("top", requires=["base", "bonus; extra == 'more'"])
    progress = []
    changes = await bench.install(
        "top[more]", "base>=1,<2", "absent; python_version < '3'", on_output=progress.append
    )
    assert changes.installed == {"base": "1.0", "bonus": "1.0", "top": "1.0"}
    assert "+ top==1.0" in "".join(progress)
    assert await bench.python("import base; print(base.VERSION)") == "1.0"

    index.add_wheel("later", requires=["base"])
    assert (await bench.install("later")).installed == {"later": "1.0"}
    assert not any("base-2.0" in path for path in index.requests)

    changes = await bench.uninstall("TOP", "never-there")
    assert changes.removed == {"top": "1.0"}
    assert "never-there" in word(changes.notices[0])


async def test_installed_files_are_copies_with_valid_bytecode(bench, index):
    index.add_wheel("pure")
    for name in ("first", "second"):  # The second takes its bytecode from the cache.
        make_venv(bench.store.base / name)
        environment = (await bench.install("pure", into=name)).environment
        assert (environment.site_packages[0] / "pure.py").stat().st_nlink == 1
        code = "import importlib.machinery as m; m.SourceFileLoader.source_to_code = None\n"
        assert await bench.python(code + "import pure; print(pure.VERSION)", name) == "1.0"


async def test_a_failure_gives_the_resolvers_reason_and_changes_nothing(bench, index):
    index.add_wheel("good")
    index.add_wheel("needy", requires=["good>=5"])
    with pytest.raises(RecoilError, match=r"needy.* on good>=5") as failure:
        await bench.install("needy", "good")
    assert failure.value.code == ErrorCode.PACKAGE_ERROR
    assert len(str(failure.value)) < 600
    assert distributions.versions(await bench.environment()) == {}


@pytest.mark.slow
async def test_local_folders_wheels_and_editables_install(bench, index):
    wheel = index.add_wheel("wheeled")
    index.add_wheel("needed")
    wheel.rename(bench.project / wheel.name)
    write_files(bench.project / "my lib", source_files("fixed", requires=["needed"]))
    write_files(bench.project / "live", source_files("live"))
    changes = await bench.install("./my lib", "-e live", wheel.name)
    assert changes.installed.keys() == {"fixed", "live", "needed", "wheeled"}

    write_files(
        bench.project, {"my lib/src/fixed.py": "VALUE = 2", "live/src/live.py": "VALUE = 33"}
    )
    code = "import sys; del sys.path[0]; import fixed, live; print(fixed.VALUE, live.VALUE)"
    assert await bench.python(code) == "1 33"
    await bench.install("./my lib")
    assert await bench.python(code) == "2 33"


async def test_check_takes_either_kind_of_name_and_imports_nothing(bench, index):
    trap = f"open({str(bench.project / 'imported')!r}, 'w')"
    index.add_wheel("Py.YAML", "6.0", files={"yaml/__init__.py": trap, "space/sub/x.py": ""})
    environment = (await bench.install("py-yaml")).environment
    names = ["yaml", "PY_YAML", "space.sub", "space.other", "nothing", "../x"]
    found = [(one.distribution, one.version) for one in check(environment, names)]
    assert found == [("py-yaml", "6.0")] * 3 + [(None, None)] * 3
    assert list(map(str, check(environment, ["py-yaml>7", "sklearn", "json"]))) == [
        "py-yaml>7: another version is present (py-yaml 6.0)",
        "sklearn: not installed (its package is scikit-learn)",
        f"json: installed (standard library {environment.version})",
    ]
    assert not (bench.project / "imported").exists()


async def test_a_missing_import_names_its_distribution(bench):
    environment = await bench.environment()
    for module, name in [("yaml", "pyyaml"), ("sklearn", "scikit-learn"), ("my_tool", "my-tool")]:
        assert f'packages=["{name}"]' in word(missing_import_advice(module, environment))
    for module in ("tkinter", "_ssl", "pandas.typo"):
        assert missing_import_advice(module, environment) is None


async def test_a_cancelled_install_leaves_the_environment_free(bench, index):
    index.add_wheel("slow")
    index.gate.clear()
    install = asyncio.create_task(bench.install("slow"))
    await asyncio.to_thread(index.asked.wait)
    install.cancel()
    await asyncio.wait([install])
    index.gate.set()
    assert distributions.versions(await bench.environment()) == {}
    assert not list(bench.resolver.services.installer_folder("runs").iterdir())
    assert (await bench.install("slow")).installed == {"slow": "1.0"}


async def test_only_environments_that_the_user_opened_are_changed(open_bench, project, tmp_path):
    (project / ".venv").symlink_to(make_venv(tmp_path / "another-projects"))
    linked = await open_bench()
    assert await linked.python("print(1)") == "1"
    with pytest.raises(RecoilError, match="outside the writable folders"):
        await linked.install("six")
    bare = await open_bench(python=str((project / ".venv/bin/python").resolve()))
    with pytest.raises(RecoilError, match="bare interpreter"):
        await bare.install("six")


async def test_an_installed_package_cannot_open_other_folders(open_bench, index, tmp_path):
    secret = write_files(tmp_path / "private", {"key": "x"})
    index.add_wheel("nosy", files={"nosy.pth": str(secret)})
    bench = await open_bench(python=str(make_venv(tmp_path / "users")))
    await bench.install("nosy")
    assert secret not in (await bench.prepare()).launch.policy.read


async def test_a_venvs_own_pip_installs_when_preferred(open_bench, index, project, monkeypatch):
    index.add_wheel("one")
    monkeypatch.setenv("PIP_INDEX_URL", index.url)
    make_venv(project / ".venv", "pip")
    bench = await open_bench(network="on")
    changes = await bench.install("one", prefer_pip=True)
    assert distributions.distributions(changes.environment)["one"].read("INSTALLER") == "pip\n"
