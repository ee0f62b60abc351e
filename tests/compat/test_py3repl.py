import re

import psutil
import pytest
from support.client import open_client, until
from support.indexes import write_files
from support.pythons import make_venv


@pytest.fixture(scope="module")
async def server(root):
    async with open_client(root / "project", "--toolset", "py3repl", python=None) as opened:
        yield opened


async def create(server, **arguments):
    reply = await server.call("session_create", **arguments)
    assert reply.status == "ok", reply.text
    return reply.raw.content[0].text


async def printed(server, session_id, code):
    reply = await server.call("python_execute", session_id=session_id, code=code)
    assert reply.status == "ok", reply.text
    return reply.raw.content[0].text


async def test_it_lists_its_two_tools_and_four_of_recoils(server):
    tools = (await server.sdk.list_tools()).tools
    names = ["session_create", "python_execute", "session", "packages", "project", "files"]
    assert [tool.name for tool in tools] == names
    assert not any("`python`" in tool.description for tool in tools)


async def test_sessions_keep_their_state_apart_even_under_one_name(server):
    ids = [await create(server, session_name=name) for name in ("work", "work", None)]
    assert ids[0] == "work" and len(set(ids)) == 3
    for number, session_id in enumerate([*ids, None]):
        assert await printed(server, session_id, f"assert 'x' not in dir(); x = {number}") == ""
    assert [await printed(server, each, "print(x)") for each in [*ids, None]] == list("0123")


@pytest.mark.parametrize("module", ["thing.py", "src/thing/__init__.py", "thing/__init__.py"])
async def test_a_session_uses_the_venv_dotenv_and_modules_of_its_folder(server, root, module):
    folder = root / "project" / module.replace("/", " ")
    write_files(folder, {module: "NAME = 'own'", ".env": "COLOUR=blue\r\n"})
    make_venv(folder / ".venv")
    session_id = await create(server, working_directory=str(folder))
    code = "import os, sys, thing; print(os.getcwd(), sys.prefix, os.environ['COLOUR'], thing.NAME)"
    assert await printed(server, session_id, code) == f"{folder} {folder / '.venv'} blue own"


@pytest.mark.parametrize(
    ("tool", "arguments", "code", "cause"),
    [
        ("python_execute", {"code": "1 / 0"}, "EXECUTION_ERROR", "ZeroDivisionError"),
        ("python_execute", {"code": "input()"}, "EXECUTION_ERROR", "EOFError"),
        ("python_execute", {"code": "1", "session_id": "nope"}, "SESSION_ERROR", "'nope'"),
        ("python_execute", {}, "INVALID_ARGUMENT", "code"),
        ("session_create", {"working_directory": ".."}, "FILE_ERROR", "recoil allow"),
        ("session_create", {"working_directory": "missing"}, "FILE_ERROR", "not a folder"),
    ],
)
async def test_errors_come_with_their_codes(server, tool, arguments, code, cause):
    reply = await server.call(tool, **arguments)
    assert reply.raw.is_error and reply.code == code
    assert code in reply.text and cause in reply.text


async def test_output_outlives_a_timeout_and_has_the_first_block_to_itself(server):
    reply = await server.call("python_execute", code="print('so far')\nwhile 1: pass", timeout=1)
    output, notices = (block.text for block in reply.raw.content)
    assert reply.status == "timeout" and output.startswith("so far\n")
    assert "[recoil]" not in output and "timeout of 1 s" in notices


async def test_code_has_the_network(server, index):
    code = f"import urllib.request as r; print(r.urlopen({index.url!r}).status)"
    assert await printed(server, None, code) == "200"


async def test_a_job_that_is_still_running_is_polled_with_python_execute(server):
    reply = await server.call("project", action="lint", code="x = 1\n", wait=0)
    (name,) = re.findall(r'python_execute\(code="", session_id="(.+?)"', reply.text)
    assert (await server.call("python_execute", code="", session_id=name)).status == "ok"


async def test_an_errors_next_step_names_python_execute(server, root):
    (root / "project" / "binary").write_bytes(b"\0")
    reply = await server.call("files", action="read", path="binary")
    assert reply.text.endswith("Open it with `python_execute`.")


async def test_sessions_end_with_the_server(serve, project):
    async with serve("--toolset", "py3repl") as server:
        await printed(server, await create(server), "1")
        children = psutil.Process().children(recursive=True)
        kernels = [child for child in children if working_folder(child) == str(project)]
        assert kernels
    await until(lambda: not any(map(working_folder, kernels)))


def working_folder(process):
    try:
        return process.cwd()
    except psutil.Error:
        return None
