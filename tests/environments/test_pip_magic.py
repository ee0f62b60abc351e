"""`%pip` and `!pip` in a cell."""

import pytest
from support.in_process import open_in_process
from support.indexes import source_files, write_files


@pytest.mark.slow
async def test_pip_lines_do_what_the_packages_tool_does(index, project):
    for name in ("alpha", "beta"):
        index.add_wheel(name, "2.0", files={f"{name}.py": "VERSION = 2"})
    write_files(project / "lib", source_files("local"))
    (project / "lib/needs.txt").write_bytes(b"\xef\xbb\xbf# first\r\n\r\nbeta  # why\r\n")
    async with open_in_process(project) as client:
        text = await client.ok(
            "%pip install -qU \\\n  alpha>=1 > /dev/null\nimport alpha; alpha.VERSION"
        )
        assert text.startswith("Installed in") and "alpha==2.0\n2" in text
        await client.ok("import sys\n%cd lib")
        text = await client.ok("!{sys.executable} -m pip install -r needs.txt -e .")
        assert "beta==2.0" in text and "local==" in text
        assert await client.ok("!pip list | grep alpha") == "alpha==2.0"
        assert "Removed" in await client.ok("!pip uninstall -y beta")
        assert await client.ok("%%capture\n!pip install beta") == ""
        for line, reason in [
            ("%pip install absent", "absent"),
            ("%pip install --index-url x alpha", "it is an option"),
            ("!pip install alpha && ls", "alone on its line"),
        ]:
            reply = await client.python(line, wait=100)
            assert reply.status == "error" and reason in reply.text, reply.text
