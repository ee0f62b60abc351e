import re
from pathlib import Path

import pytest
from support.pythons import make_venv

SECRET = 'very"secret-8f3a91c2'


@pytest.fixture(scope="module")
def storage(root):
    return root / "not yet" / "storage"


@pytest.fixture(scope="module")
async def server(open_json, root, storage, index_variables):
    async with open_json(
        "mcp-code-executor",
        root / "project",
        CODE_STORAGE_DIR=storage,
        ENV_TYPE="venv-uv",
        UV_VENV_PATH=make_venv(root / "uv venv"),
        VENV_PATH=make_venv(root / "pip venv", "pip"),
        SERVICE_TOKEN=SECRET,
        **index_variables,
    ) as opened:
        assert storage.is_dir()
        yield opened


async def descriptions(server):
    return {tool.name: tool.description for tool in (await server.sdk.list_tools()).tools}


def installer_of(prefix, distribution):
    return next(prefix.glob(f"lib/*/site-packages/{distribution}-*/INSTALLER")).read_text().strip()


async def test_the_tools_and_their_required_arguments_are_the_originals(server):
    tools = (await server.sdk.list_tools()).tools
    assert {tool.name: tool.input_schema.get("required", []) for tool in tools} == {
        "execute_code": ["code"],
        "initialize_code_file": ["content"],
        "append_to_code_file": ["file_path", "content"],
        "execute_code_file": ["file_path"],
        "read_code_file": ["file_path"],
        "install_dependencies": ["packages"],
        "check_installed_packages": ["packages"],
        "configure_environment": ["type"],
        "get_environment_config": [],
    }


async def test_code_runs_from_a_kept_file_in_the_storage_folder(server, storage, root):
    code = "import os, sys; x = 1; print(os.getcwd(), sys.prefix, __file__, sep='\\n')"
    body = await server.ok("execute_code", code=code, unknown="ignored")
    path = storage / body["generated_filename"]
    assert re.fullmatch(r"code_[0-9a-f]{8}\.py", path.name)
    assert body == {
        "status": "success",
        "output": f"{storage}\n{root / 'uv venv'}\n{path}\n",
        "file_path": str(path),
        "generated_filename": path.name,
    }
    assert path.read_text() == code
    assert "NameError" in (await server.fails("execute_code", code="x"))["error"]


@pytest.mark.parametrize("filename", ["report.py", "report", "my $(résumé); 'x'"])
async def test_a_filename_gets_a_random_suffix(server, filename):
    body = await server.ok("execute_code", code="print(1)", filename=filename)
    stem = re.escape(filename.removesuffix(".py"))
    assert re.fullmatch(stem + r"_[0-9a-f]{8}\.py", body["generated_filename"])


@pytest.mark.parametrize("filename", ["../out", "..\\out", "/out", "a\0b"])
async def test_a_filename_cannot_leave_the_storage_folder(server, storage, filename):
    for tool in ("execute_code", "initialize_code_file"):
        body = await server.fails(tool, code="1", content="1", filename=filename)
        assert body["status"] == "error" and "cannot be a filename" in body["error"]
    assert list(storage.parent.iterdir()) == [storage]


async def test_a_failed_run_has_its_traceback_in_both_error_and_output(server):
    body = await server.fails("execute_code", code="print('before'); 1 / 0")
    assert body.keys() == {"status", "error", "output", "file_path", "generated_filename"}
    assert body["status"] == "error"
    assert body["output"].startswith("before\nTraceback") and body["error"].startswith("Traceback")
    assert "ZeroDivisionError" in body["error"] and "ZeroDivisionError" in body["output"]


async def test_a_traceback_that_the_code_printed_is_not_taken_for_its_error(server):
    code = "print('Traceback (most recent call last):\\nhandled é'); 1 / 0"
    error = (await server.fails("execute_code", code=code))["error"]
    assert error.startswith("Traceback (most recent call last):\n  File")


async def test_a_next_step_names_only_this_toolsets_tools(server, storage):
    (storage / "binary").write_bytes(b"\0")
    for name, step in [("binary", "Open it with execute_code."), ("absent", "Check the path.")]:
        assert (await server.fails("read_code_file", file_path=name))["error"].endswith(step)


async def test_success_follows_the_exit_status(server):
    code = "import warnings; print('a'); warnings.warn('Error: old'); print('b')"
    assert re.fullmatch(
        "(?s)a\n.*Error: old.*b\n", (await server.ok("execute_code", code=code))["output"]
    )
    body = await server.fails("execute_code", code="print('a'); raise SystemExit(3)")
    assert body["output"] == "a\n" and "exited with code 3" in body["error"]


async def test_output_past_a_mebibyte_comes_back_whole(server):
    body = await server.ok("execute_code", code="print('é漢🙂' * 400_000)")
    assert body["output"] == "é漢🙂" * 400_000 + "\n"


async def test_output_past_the_limit_keeps_its_start_and_end(server):
    code = "print('start'); print('x' * 11_000_000); print('end')"
    output = (await server.ok("execute_code", code=code))["output"]
    assert output.startswith("start\n") and output.endswith("end\n")
    assert "characters left out" in output and len(output) <= 10_000_000


async def test_input_meets_the_end_of_the_file(server):
    assert "EOFError" in (await server.fails("execute_code", code="input()"))["error"]


async def test_a_file_is_built_in_parts_then_read_and_run(server, storage):
    made = await server.ok("initialize_code_file", content="print('ca", filename="parts.py")
    assert made.keys() == {"status", "message", "file_path", "filename"}
    path = made["file_path"]
    assert Path(path) == storage / made["filename"]
    added = await server.ok("append_to_code_file", file_path=path, content="fé')")
    assert added.keys() == {"status", "message", "file_path"}
    assert await server.ok("read_code_file", file_path=made["filename"]) == {
        "status": "success",
        "content": "print('café')",
        "file_path": path,
    }
    ran = await server.ok("execute_code_file", file_path=path)
    assert ran == {"status": "success", "output": "café\n", "file_path": path}


@pytest.mark.parametrize("tool", ["append_to_code_file", "execute_code_file", "read_code_file"])
async def test_a_missing_file_or_one_outside_is_refused(server, storage, root, tool):
    (outside := root / "outside.py").write_text("print('private')")
    for path in (storage / "missing.py", outside):
        body = await server.fails(tool, file_path=str(path), content="x")
        assert body.keys() == {"status", "error", "file_path"} and body["file_path"] == str(path)
    assert outside.read_text() == "print('private')" and not (storage / "missing.py").exists()


async def test_the_sandbox_stays_on_and_the_network_is_open(server, root, index):
    await server.fails("execute_code", code=f"open({str(root / 'planted')!r}, 'w')")
    assert not (root / "planted").exists()
    code = f"import urllib.request as r; print(r.urlopen({index.url!r}).status)"
    assert (await server.ok("execute_code", code=code))["output"] == "200\n"


async def test_secrets_are_masked_in_every_key(server, storage):
    (storage / "notes.txt").write_text(SECRET)
    for tool, arguments in [
        ("read_code_file", {"file_path": "notes.txt"}),
        ("read_code_file", {"file_path": SECRET}),
        ("execute_code", {"code": "raise ValueError(open('notes.txt').read())"}),
    ]:
        shown = str((await server.call(tool, **arguments))[0])
        assert "8f3a91c2" not in shown and "[masked:SERVICE_TOKEN]" in shown


async def test_a_missing_import_points_at_this_toolsets_installer(server):
    body = await server.fails("execute_code", code="import yaml")
    assert 'install_dependencies(packages=["pyyaml"])' in body["error"]


async def test_a_version_range_reaches_the_installer_and_no_shell(server, storage, root):
    body = await server.ok("install_dependencies", packages=["ranged>=1,<2"])
    assert body.keys() == {"status", "env_type", "installed_packages", "output", "warnings"}
    assert (body["env_type"], body["installed_packages"]) == ("venv-uv", ["ranged>=1,<2"])
    assert "ranged" in body["output"] and installer_of(root / "uv venv", "ranged") == "uv"
    ran = await server.ok("execute_code", code="import ranged; print(ranged.VERSION)")
    assert ran["output"] == "1.5\n"
    for packages in (["ranged>=9"], ["ranged; touch =9"], []):
        body = await server.fails("install_dependencies", packages=packages)
        assert body.keys() == {"status", "error", "env_type"}
    assert not list(root.rglob("=9"))


async def test_packages_are_checked_by_really_importing_them(server):
    await server.ok("install_dependencies", packages=["two-names", "broken", "crashing"])
    names = ["json", "other_name", "Two-Names", "broken", "crashing", "absent", "x'); y"]
    body = await server.ok("check_installed_packages", packages=names)
    details = body.pop("package_details")
    assert body == {
        "status": "success",
        "env_type": "venv-uv",
        "all_installed": False,
        "not_installed": names[3:],
    }
    assert details["other_name"] == details["Two-Names"]
    assert details["Two-Names"]["version"] == "1.0"
    assert details["Two-Names"]["location"].endswith("other_name.py")
    assert details["broken"] == {"installed": False, "error": "RuntimeError: no driver"}
    assert "SIGABRT" in details["crashing"]["error"]
    assert (await server.ok("check_installed_packages", packages=["os.path"]))["all_installed"]


async def test_a_change_of_environment_lasts_and_shows_in_the_descriptions(server, root):
    paths = {"uv_venv_path": str(root / "uv venv"), "venv_path": str(root / "pip venv")}
    assert "the venv-uv environment" in (await descriptions(server))["execute_code"]
    body = await server.ok("configure_environment", type="venv", venv_path=paths["venv_path"])
    try:
        assert body.keys() == {"status", "message", "previous", "current"}
        assert body["previous"] == {"type": "venv-uv", **paths}
        assert body["current"] == {"type": "venv", **paths}
        assert (await server.ok("get_environment_config"))["config"] == body["current"]
        assert "the venv environment" in (await descriptions(server))["execute_code"]
        await server.ok("install_dependencies", packages=["ranged"])
        assert installer_of(root / "pip venv", "ranged") == "pip"
        ran = await server.ok("execute_code", code="import ranged; print(ranged.VERSION)")
        assert ran["output"] == "2.0\n"
    finally:
        await server.ok("configure_environment", type="venv-uv", uv_venv_path=paths["uv_venv_path"])


async def test_an_environment_that_cannot_be_used_changes_nothing(server, root):
    before = await server.ok("get_environment_config")
    for arguments, cause in [
        ({"type": "venv"}, "needs `venv_path`"),
        ({"type": "poetry"}, "'conda', 'venv' or 'venv-uv'"),
        ({"type": "conda", "conda_name": "absent"}, "was found"),
        ({"type": "conda", "conda_name": str(root / "uv venv")}, "not a conda environment"),
        ({"type": "venv", "venv_path": str(make_venv(root / "other"))}, "recoil allow read"),
    ]:
        assert cause in (await server.fails("configure_environment", **arguments))["error"]
    assert await server.ok("get_environment_config") == before


async def test_a_type_without_its_variable_says_so_until_one_is_configured(open_json, project):
    async with open_json("mcp-code-executor", project, ENV_TYPE="venv") as server:
        body = await server.fails("execute_code", code="print(1)")
        assert "VENV_PATH is not set" in body["error"] and "generated_filename" in body
        venv = make_venv(project / "own")
        await server.ok("configure_environment", type="venv", venv_path="own")
        body = await server.ok("execute_code", code="import sys; print(sys.prefix)")
        assert body["output"] == f"{venv}\n"
