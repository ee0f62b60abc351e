"""What a release offered still works, and what it stored still opens.

Each folder here is a release: `interface.json` is what `interface.py` printed there, and
`stored.json` has the files that it wrote. Saves have their sample in `tests/sessions`.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.client import open_client

from recoil.base.paths import Paths
from recoil.cli.main import main
from recoil.config import Configuration

HERE = Path(__file__).parent
RELEASES = [path.parent for path in sorted(HERE.glob("*/interface.json"))]
# Each has its upgrade step in the changelog.
INTENDED = {".settings.checkpoints was 8, and is None"}
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def breaks(old, new, path=""):
    """All of `old` must be there, and a new parameter must be optional."""
    if not isinstance(old, dict):
        is_looser = path.endswith(".required") and not new
        if old != new and not is_looser and not (path.endswith(".position") and old is None):
            yield f"{path} was {old}, and is {new}"
        return
    for key, value in old.items():
        yield from breaks(value, new[key], f"{path}.{key}") if key in new else [f"{path}.{key}"]
    if path.endswith(".parameters"):
        yield from (f"{path}.{key} is required" for key in new.keys() - old if new[key]["required"])


def test_its_names_flags_settings_and_tools_are_all_there(release):
    now = subprocess.run([sys.executable, HERE / "interface.py"], capture_output=True, check=True)
    released = json.loads((release / "interface.json").read_text())
    assert set(breaks(released, json.loads(now.stdout))) - INTENDED == set()


async def test_what_it_stored_opens(release, tmp_path, monkeypatch):
    root, python = tmp_path.resolve(), Path(sys.executable).resolve()
    for name, text in json.loads((release / "stored.json").read_text()).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        text = text.replace("{ROOT}", str(root)).replace("{PYTHON_HOME}", str(python.parent))
        (root / name).write_text(text)
    science = root / "home/recoil/data/environments/science"
    for folder in (root / "data", science / "bin"):
        folder.mkdir()
    (science / "bin/python").symlink_to(python)
    monkeypatch.setenv("HOME", str(root / "home"))
    monkeypatch.setenv("RECOIL_HOME", str(root / "home/recoil"))
    monkeypatch.chdir(root / "project")

    def run(*arguments):
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    assert "environments-1" in run("audit")
    settings = Configuration(Paths.locate(), {}).settings
    assert (settings.allow_read, settings.network) == ((root / "data",), "example.com")
    assert "ada" in run("token", "list")
    run("setup", "--remove", "--yes")
    servers = json.loads((root / "home/.cursor/mcp.json").read_text())["mcpServers"]
    assert servers == {"other": {"command": "other"}}
    async with open_client(root / "project", python="science") as client:
        assert await client.ok("import sys; print(sys.prefix)") == str(science)
        assert "For plots" in (await client.call("environments", action="list")).text
