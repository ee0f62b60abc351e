import base64
import hashlib
import os
import shutil
import sys

import pytest
from support.indexes import write_files
from support.pythons import make_venv

from recoil.environments.find.interpreters import server_python
from recoil.errors import RecoilError
from recoil.render.notices import word_all

PREFIX = "import sys; print(sys.prefix)"


@pytest.mark.parametrize("name", [".venv", "venv"])
async def test_the_projects_own_environment_is_used(bench, name):
    prefix = make_venv(bench.project / name)
    found = await bench.environment()
    assert (found.kind, found.prefix, found.reason) == ("venv", prefix, f"the project's {name}")
    assert await bench.python(PREFIX) == str(prefix)
    code = "import os, shutil; print(shutil.which('python'), os.environ['VIRTUAL_ENV'])"
    assert await bench.python(code) == f"{prefix}/bin/python {prefix}"


async def test_a_project_without_one_gets_the_default_and_never_the_servers(open_bench):
    bench = await open_bench()
    prepared = await bench.prepare()
    assert (prepared.environment.name, prepared.notices) == ("default", ())
    assert await bench.python(PREFIX) == str(bench.store.base / "default")
    assert "No module named 'pytest'" in await bench.python("import pytest")


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("pyproject.toml", '\ufeff[project]\r\nname = "a"\r\ndependencies = ["six"]\r\n'),
        ("pyproject.toml", '[tool.poetry.dependencies]\npython = "^3.9"\nsix = "*"\n'),
        ("requirements.txt", "six\n".encode("utf-16")),
        ("environment.yml", "name: nowhere\ndependencies: [six]\n"),
    ],
)
async def test_declared_dependencies_without_an_environment_bring_a_notice(bench, file, text):
    write_files(bench.project, {file: text})
    [notice] = word_all((await bench.prepare()).notices)
    assert file in notice
    assert 'packages(action="sync")' in notice


async def test_a_broken_or_hostile_project_file_does_not_stop_code_from_running(bench):
    write_files(bench.project, {"pyproject.toml": "[project"})
    os.mkfifo(bench.project / ".env")
    notices = " ".join(word_all((await bench.prepare()).notices))
    assert "pyproject.toml" in notices
    assert ".env was not loaded" in notices


async def test_the_same_answer_comes_back_until_something_changes(bench):
    first = await bench.prepare()
    write_files(bench.project, {"notes.txt": "unrelated"})
    assert await bench.prepare() is first

    prefix = make_venv(bench.project / ".venv")
    second = await bench.prepare()
    assert second.environment.prefix == prefix

    (second.environment.site_packages[0] / "new-1.0.dist-info").mkdir()
    assert (await bench.prepare()).launch.stamp != second.launch.stamp

    (bench.project / "src").mkdir()
    assert (await bench.prepare()).launch.import_paths == (bench.project / "src",)

    shutil.rmtree(prefix)
    assert (await bench.environment()).name == "default"


async def test_a_workspace_member_uses_the_environment_at_the_root(open_bench, project):
    workspace = '[tool.uv.workspace]\nmembers = ["libs/*"]\nexclude = ["libs/out"]\n'
    files = {
        "pyproject.toml": workspace,
        "libs/in/pyproject.toml": "",
        "libs/out/pyproject.toml": "",
    }
    prefix = make_venv(write_files(project, files) / ".venv")
    assert await (await open_bench(project / "libs/in")).python(PREFIX) == str(prefix)
    assert (await (await open_bench(project / "libs/out")).environment()).name == "default"


async def test_poetrys_environment_is_found_in_its_cache(bench, home):
    write_files(bench.project, {"pyproject.toml": '[tool.poetry]\nname = "My_App"\n'})
    digest = base64.urlsafe_b64encode(hashlib.sha256(bytes(bench.project)).digest()).decode()
    venvs = home / ".cache/pypoetry/virtualenvs"
    active = make_venv(venvs / f"my-app-{digest[:8]}-py3.11")
    make_venv(venvs / f"my-app-{digest[:8]}-py3.12")
    write_files(venvs, {"envs.toml": f'["my-app-{digest[:8]}"]\nminor = "3.11"\n'})
    assert await bench.python(PREFIX) == str(active)


async def test_a_windows_layout_is_recognised(bench):
    prefix = write_files(
        bench.project / ".venv",
        {
            "pyvenv.cfg": "home = C:\\Python312\r\nversion = 3.12.4\r\n",
            "Scripts/python.exe": "",
            "Lib/site-packages/six.py": "",
        },
    )
    found = await bench.environment()
    assert (found.python, found.version) == (prefix / "Scripts/python.exe", "3.12.4")
    assert found.site_packages == (prefix / "Lib/site-packages",)


async def test_a_venv_whose_python_is_gone_is_an_error_not_a_fallback(bench):
    for link in (make_venv(bench.project / ".venv") / "bin").glob("python*"):
        link.unlink()
    with pytest.raises(RecoilError, match="no working interpreter"):
        await bench.prepare()


@pytest.mark.parametrize("minor", ["3.9", "3.13"])
async def test_any_supported_interpreter_works_as_it_is(open_bench, other_python, minor):
    bench = await open_bench(python=str(other_python(minor)))
    found = await bench.environment()
    assert (found.kind, found.version.rpartition(".")[0]) == ("system", minor)
    assert (
        await bench.python("import sqlite3, ssl, sys; print(sys.version[:4].strip('.'))") == minor
    )


async def test_an_older_interpreter_is_refused_by_version(open_bench, other_python):
    bench = await open_bench(python=str(other_python("3.8")))
    with pytest.raises(RecoilError, match=r"is Python 3\.8\.\d+, and Recoil needs Python 3\.9"):
        await bench.prepare()


async def test_the_setting_takes_a_folder_an_interpreter_a_command_or_a_name(
    open_bench, bench, tmp_path, monkeypatch
):
    outside = make_venv(tmp_path / "elsewhere", copies=True)
    make_venv(bench.project / ".venv")
    named = await bench.store.create("named")
    monkeypatch.setenv("PATH", f"{outside}/bin:{os.environ['PATH']}")
    for setting, prefix in [
        (outside, outside),
        (outside / "bin/python", outside),
        ("python3", outside),
        ("named", named.prefix),
    ]:
        assert await (await open_bench(python=str(setting))).python(PREFIX) == str(prefix)


async def test_a_shim_stands_for_the_interpreter_that_it_starts(open_bench, tmp_path):
    python = server_python()
    manager = write_files(
        tmp_path / "manager", {"shims/python": f'#!/bin/sh\nexec "{python}" "$@"'}
    )
    (manager / "shims/python").chmod(0o755)
    bench = await open_bench(python=str(manager / "shims/python"))
    assert (await bench.environment()).python == python
    assert await bench.python(PREFIX) == sys.base_prefix


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("no-such-python", "No environment or interpreter"), ("/bin/true", "did not start as")],
)
async def test_a_wrong_setting_is_an_error_not_a_fallback(open_bench, setting, cause):
    with pytest.raises(RecoilError, match=cause):
        await (await open_bench(python=setting)).prepare()


async def test_an_argument_stays_within_what_the_user_allowed(bench, tmp_path):
    outside = make_venv(tmp_path / "outside")
    inside = make_venv(bench.project / "tools/env")
    (bench.project / "link").symlink_to(outside)
    assert (await bench.environment("tools/env")).prefix == inside
    assert (await bench.environment("tools/env/bin/python")).prefix == inside
    refused = [
        outside,
        outside / "bin/python",
        "../outside",
        "link",
        "link/bin/python",
        "..",
        "a\0",
    ]
    for argument in [*refused, sys.executable, "python3", "x" * 5000]:
        with pytest.raises(RecoilError):
            await bench.prepare(str(argument))


async def test_a_forged_environment_opens_no_other_folder(bench, tmp_path):
    secret = write_files(tmp_path / "private", {"bin/key": "x", "pyproject.toml": ""})
    prefix = make_venv(bench.project / ".venv")
    site = (await bench.environment()).site_packages[0]
    origin = f'{{"url": "{secret.as_uri()}", "dir_info": {{"editable": true}}}}'
    write_files(site, {"a.pth": str(secret), "a-1.dist-info/direct_url.json": origin})
    with open(prefix / "pyvenv.cfg", "a") as settings:
        settings.write(f"home = {secret}/bin\n")
    prepared = await bench.prepare()
    assert not any(path.is_relative_to(secret) for path in prepared.launch.policy.read)
    assert f"recoil allow read {secret}" in word_all(prepared.notices)[0]


@pytest.mark.parametrize("inside_project", [True, False])
async def test_the_users_editable_installs_import(open_bench, tmp_path, project, inside_project):
    library = write_files(tmp_path / "library", {"src/mine.py": "print(7)", "pyproject.toml": ""})
    prefix = make_venv(project / ".venv" if inside_project else tmp_path / "outside")
    origin = f'{{"url": "{library.as_uri()}", "dir_info": {{"editable": true}}}}'
    files = {"mine.pth": str(library / "src"), "mine-1.dist-info/direct_url.json": origin}
    write_files(next(prefix.glob("lib/*/site-packages")), files)
    assert await (await open_bench(python=str(prefix))).python("import mine") == "7"
