import asyncio
import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp.shared.exceptions import MCPError
from support.client import until
from support.pythons import make_venv

from recoil.compat.python_executor.schemas import split_requirements

RUN_KEYS = {"stdout", "stderr", "venvName", "error", "hasError"}
MINOR = "{}.{}".format(*sys.version_info)


@pytest.fixture(scope="module")
def base(root):
    """As the original left it, then saved by an editor on Windows."""
    make_venv(root / "venvs" / "old")
    metadata = json.dumps({"old": {"description": "Données"}}, indent=2, ensure_ascii=False)
    (root / "venvs" / "venv_metadata.json").write_text(metadata, "utf-8-sig", newline="\r\n")
    return root / "venvs"


@pytest.fixture(scope="module")
async def server(open_json, root, base, index_variables):
    async with open_json(
        "python-executor",
        root / "project",
        VENVS_BASE_PATH=base,
        DEFAULT_VENV_NAME="main",
        OUTPUT_PATH=root / "results",
        **index_variables,
    ) as opened:
        yield opened


async def venvs(server):
    return {venv["name"]: venv for venv in (await server.ok("list_venvs"))["venvs"]}


async def test_the_tools_and_their_required_arguments_are_the_originals(server):
    tools = (await server.sdk.list_tools()).tools
    assert {tool.name: tool.input_schema.get("required", []) for tool in tools} == {
        "execute_python": [],
        "execute_python_file": ["filePath"],
        "install_packages": ["packages"],
        "uninstall_packages": ["packages"],
        "list_packages": [],
        "list_venvs": [],
        "create_venv": ["venvName"],
        "delete_venv": ["venvName"],
        "set_venv_description": ["venvName", "description"],
        "health_check": [],
        "analyze_code": ["code"],
    }


async def test_a_run_creates_its_venv_and_keeps_the_streams_apart(server, base):
    code = "import sys; x = 1; print(sys.prefix, input(), input()); sys.stderr.write('Error: no')"
    assert await server.ok("execute_python", code=code, inputData=["é", 2], other=1) == {
        "stdout": f"{base / 'main'} é 2\n",
        "stderr": "Error: no",
        "venvName": "main",
        "error": None,
        "hasError": False,
    }
    assert "NameError" in (await server.fails("execute_python", code="x"))["error"]


async def test_files_run_by_either_tool(server, root):
    (script := root / "project" / "echo it.py").write_bytes(b"\xef\xbb\xbfprint(input())\r\n")
    for tool, key in (("execute_python", "scriptPath"), ("execute_python_file", "filePath")):
        body = await server.ok(tool, **{key: str(script)}, inputData=["hi"], venvName="old")
        assert (body["stdout"], body["venvName"]) == ("hi\n", "old")


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("raise KeyError('k')", "KeyError: 'k'"),
        ("input()", "EOFError: EOF when reading a line"),
        ("import sys; sys.exit(3)", "The script exited with code 3."),
        ("import os; os.abort()", "The script was killed by SIGABRT (signal 6)."),
    ],
)
async def test_a_failed_run_keeps_its_keys_and_its_output(server, code, error):
    body = await server.fails("execute_python", code=f"print('before')\n{code}")
    assert body.keys() == RUN_KEYS
    assert (body["stdout"], body["error"], body["hasError"]) == ("before\n", error, True)
    assert "[recoil]" not in body["stderr"]


async def test_long_output_has_no_broken_characters(server):
    code = "import sys; text = 'é漢🙂' * 300_000; print(text); sys.stderr.write(text)"
    body = await server.ok("execute_python", code=code)
    assert body["stdout"] == body["stderr"] + "\n" == "é漢🙂" * 300_000 + "\n"


async def test_scripts_write_to_the_output_folder_and_not_beside_it(server, root):
    code = "import os; open(os.path.join(os.environ['OUTPUT_PATH'], {!r}), 'w').write('1')"
    await server.ok("execute_python", code=code.format("kept"))
    await server.fails("execute_python", code=code.format("../planted"))
    assert (root / "results" / "kept").read_text() == "1" and not (root / "planted").exists()


async def test_code_has_the_network(server, index):
    code = f"import urllib.request as r; print(r.urlopen({index.url!r}).status)"
    assert (await server.ok("execute_python", code=code))["stdout"] == "200\n"


@pytest.mark.parametrize(
    ("tool", "arguments", "cause"),
    [
        ("execute_python", {}, "exactly one of code and scriptPath"),
        ("execute_python_file", {}, "filePath"),
        ("execute_python_file", {"filePath": "missing.py"}, "missing.py"),
        ("execute_python_file", {"filePath": "../outside.py"}, "outside the allowed folders"),
        ("install_packages", {"packages": "--index-url=x"}, "it is an option"),
        ("install_packages", {"packages": " , "}, "packages"),
        ("list_packages", {"venvName": "absent"}, "no named environment absent"),
        ("set_venv_description", {"venvName": "absent", "description": "x"}, "absent"),
    ],
)
async def test_a_refused_call_names_its_cause_and_its_venv(server, tool, arguments, cause):
    body = await server.fails(tool, **arguments)
    assert cause in body.pop("message")
    assert body == {"status": "error", "venvName": arguments.get("venvName", "main")}


@pytest.mark.parametrize("name", ["../up", "a b", "x" * 65, "TMP", "Temp", "node_modules", "é"])
async def test_a_bad_or_reserved_name_is_refused_by_every_tool(server, name):
    for tool in ("create_venv", "delete_venv", "execute_python", "install_packages"):
        body = await server.fails(tool, venvName=name, code="1", packages=["ranged"])
        assert "cannot be the name" in body["message"]


async def test_packages_are_installed_listed_and_removed(server):
    body = await server.ok("install_packages", packages="ranged>=1,<2, Two-Names", venvName="new")
    assert body.keys() == {"status", "message", "venvName", "installedPackages", "stdout", "stderr"}
    assert body["status"] == "success"
    assert body["installedPackages"] == {"ranged": "1.5", "two-names": "1.0"}
    body = await server.ok("install_packages", packages=["ranged>=2", "two-names"], venvName="new")
    assert body["installedPackages"] == {"ranged": "2.0"}
    assert await server.ok("list_packages", venvName="new") == {
        "status": "success",
        "packages": {"ranged": "2.0", "two-names": "1.0"},
        "venvName": "new",
    }
    assert (await venvs(server))["new"]["packages"] == 2
    code = "import ranged; print(ranged.VERSION)"
    assert (await server.ok("execute_python", code=code, venvName="new"))["stdout"] == "2.0\n"
    assert (
        'install_packages(packages=["ranged"])'
        in (await server.fails("execute_python", code=code))["stderr"]
    )

    body = await server.ok("uninstall_packages", packages="ranged", venvName="new")
    assert {"message", "venvName", "stdout", "stderr"} < body.keys()
    outcome = ("status", "uninstalledPackages", "failedPackages")
    assert [body[key] for key in outcome] == ["success", ["ranged"], []]
    body = await server.ok("uninstall_packages", packages=["ranged", "two-names"], venvName="new")
    assert [body[key] for key in outcome] == ["partial", ["two-names"], ["ranged"]]
    assert "absent" in (await server.fails("install_packages", packages="absent"))["message"]


REQUIREMENTS = st.sampled_from(
    ["a", "a>=1,<2", "b >=1, !=1.5, ~=1.0", "c[x,y]==1", "d; os_name in 'a,b'", "./lib", "~/lib"]
)


@given(st.lists(REQUIREMENTS), st.sampled_from([",", ", ", " ,\n", "\r\n"]))
def test_joined_requirements_split_back_into_themselves(requirements, separator):
    assert split_requirements(separator.join(requirements)) == requirements


async def test_an_existing_folder_opens_as_it_is(server, base):
    assert (await venvs(server))["old"] == {
        "name": "old",
        "path": str(base / "old"),
        "isDefault": False,
        "packages": 0,
        "description": "Données",
    }


async def test_a_venv_is_created_described_and_deleted_twice_over(server, base):
    for version in (MINOR, None):
        about = {"description": "First"} if version else {}
        body = await server.ok("create_venv", venvName="v-1", pythonVersion=version, **about)
        assert body.pop("message") and body == {
            "status": "created",
            "venvName": "v-1",
            "path": str(base / "v-1"),
            "description": "First",
            "pythonVersion": version or "system default",
        }
    body = await server.ok("set_venv_description", venvName="v-1", description="Second")
    assert body.pop("message")
    assert body == {"status": "updated", "venvName": "v-1", "description": "Second"}
    metadata = json.loads((base / "venv_metadata.json").read_text())
    assert [metadata[name]["description"] for name in ("old", "v-1")] == ["Données", "Second"]
    for _ in range(2):
        body = await server.ok("delete_venv", venvName="v-1")
        assert body.pop("message") and body == {"status": "deleted", "venvName": "v-1"}
    assert not (base / "v-1").exists()


async def test_the_default_venv_is_deleted_only_when_confirmed_and_comes_back(server, base):
    await server.ok("execute_python", code="1")
    assert (await server.ok("delete_venv", venvName="main"))["status"] == "confirmation_required"
    assert (await venvs(server))["main"]["isDefault"]
    assert (await server.ok("delete_venv", venvName="main", confirm=True))["status"] == "deleted"
    assert not (base / "main").exists()
    assert (await server.ok("execute_python", code="print(1)"))["stdout"] == "1\n"


async def test_health_counts_runs_and_describes_a_venv(server, root, base):
    code = "import os\nopen('started', 'w').close()\nwhile os.path.exists('started'): pass"
    run = asyncio.create_task(server.ok("execute_python", code=code))
    await until((root / "project" / "started").exists)
    assert await server.ok("health_check") == {
        "status": "ok",
        "server": "recoil",
        "venvManager": "initialized",
        "activeExecutions": 1,
    }
    (root / "project" / "started").unlink()
    await run
    for name, exists in (("old", True), ("absent", False)):
        body = await server.ok("health_check", venvName=name)
        expected = {"name": name, "exists": exists, "path": str(base / name), "packageCount": 0}
        assert (body["venv"], body["activeExecutions"]) == (expected, 0)


async def test_analysis_has_three_parts_that_switch_off(server):
    code = "import os\ndef f(x):\n    if x:\n        return eval(x)\n"
    body = await server.ok("analyze_code", code=code)
    (risk,) = body["security"]["results"]
    assert (risk["test_id"], risk["line_number"]) == ("B307", 4)
    assert body["security"]["stats"] == {"total": 1}
    assert "F401" in [finding["message-id"] for finding in body["style"]]
    assert [*body["complexity"].values()] == [
        [{"name": "f", "complexity": 2, "lineno": 2, "endline": 4, "type": "function"}]
    ]
    off = dict.fromkeys(("enableSecurity", "enableStyle", "enableComplexity"), False)
    assert await server.ok("analyze_code", code=code, **off) == dict.fromkeys(body)
    assert (await server.ok("analyze_code", code="def (", **off))["errors"]
    assert (await server.ok("analyze_code", code=""))["style"] == []


async def test_each_prompt_holds_its_arguments_as_they_were_given(server):
    prompts = (await server.sdk.list_prompts()).prompts
    assert {p.name: {a.name: a.required for a in p.arguments} for p in prompts} == {
        "execute-python": {"task": True, "requirements": False},
        "debug-python": {"code": True, "error": True},
        "install-packages": {"packages": True, "purpose": False},
        "create-venv": {"purpose": True, "python_version": False},
    }
    for prompt in prompts:
        arguments = {each.name: f"{{{each.name}}} %s é" for each in prompt.arguments}
        (message,) = (await server.sdk.get_prompt(prompt.name, arguments)).messages
        assert all(value in message.content.text for value in arguments.values())
    with pytest.raises(MCPError, match="needs error"):
        await server.sdk.get_prompt("debug-python", {"code": "1"})


@pytest.mark.slow
async def test_the_variables_set_the_limits(open_json, project, home, index, index_variables):
    variables = {"EXECUTION_TIMEOUT_MS": 2000, "PACKAGE_TIMEOUT_MS": 500}
    variables |= {"MAX_MEMORY_MB": 100, "MAX_CONCURRENT_EXECUTIONS": 1, **index_variables}
    async with open_json("python-executor", project, **variables) as server:
        body = await server.fails(
            "execute_python", code="import time; print('so far'); time.sleep(99)"
        )
        assert (body["stdout"], body["hasError"], body["venvName"]) == ("so far\n", True, "default")
        assert "timed out after 2000 ms" in body["error"]
        assert (home / ".python-executor" / "venvs" / "default" / "pyvenv.cfg").exists()

        code = "import time; data = b'x' * 300_000_000; time.sleep(9)"
        assert "memory" in (await server.fails("execute_python", code=code))["error"]

        code = "import os, time; os.mkdir('alone'); time.sleep(0.1); os.rmdir('alone')"
        await asyncio.gather(*(server.ok("execute_python", code=code) for _ in range(3)))

        index.gate.clear()
        try:
            body = await server.fails("install_packages", packages="ranged")
        finally:
            index.gate.set()
        assert "PACKAGE_TIMEOUT_MS" in body["message"]
    lines = [json.loads(line) for log in home.glob("recoil/audit/*.log") for line in log.open()]
    statuses = [line["status"] for line in lines if line["eventType"] == "tool_call"]
    assert statuses == ["timeout", "failure", *["success"] * 3, "timeout"]
