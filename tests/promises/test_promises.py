"""What a release offered still works, and what it stored still opens.

Each folder here is a release. `interface.json` and `history.json` are what the scripts of those
names printed when run on it. `stored.json` has other files that it wrote, if their format was new.
Saves have their sample in `tests/sessions`.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from promises import history
from support.client import open_client

from recoil.base.paths import Paths
from recoil.cli.main import main
from recoil.config import Configuration
from recoil.event_log.reading import as_entry
from recoil.event_log.store import stored_histories
from recoil.model.codec import load_record
from recoil.model.events import Noticed
from recoil.render.notices import word

HERE = Path(__file__).parent
# Each has its upgrade step in the changelog.
INTENDED = {".settings.dotenv was 'on', and is 'auto'", ".settings.checkpoints was 8, and is None"}


def releases_with(name):
    folders = [path.parent for path in sorted(HERE.glob(f"*/{name}"))]
    return pytest.mark.parametrize("release", folders, ids=lambda folder: folder.name)


def run(*arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture(scope="module")
def present_interface():
    printed = subprocess.run(
        [sys.executable, HERE / "interface.py"], capture_output=True, check=True
    )
    return json.loads(printed.stdout)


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


@releases_with("interface.json")
def test_its_names_flags_settings_and_tools_are_all_there(release, present_interface):
    released = json.loads((release / "interface.json").read_text())
    assert set(breaks(released, present_interface)) - INTENDED == set()


@releases_with("stored.json")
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


@pytest.fixture
def old_project(release, tmp_path, monkeypatch):
    """A project that the release's cells have changed, with the release's record of that."""
    root = tmp_path.resolve()
    history.unpack(json.loads((release / "history.json").read_text()), root)
    monkeypatch.setenv("RECOIL_HOME", str(root / "recoil"))
    monkeypatch.chdir(root / "project")
    return root / "project"


@releases_with("history.json")
def test_its_file_history_is_listed_and_reverted(old_project):
    listed = run("changes", "--all")
    assert all(name in listed for name in ("work", "new.txt", *history.BEFORE))
    run("revert", "--yes")
    files = [path for path in old_project.rglob("*") if path.is_file()]
    assert {
        str(path.relative_to(old_project)): path.read_text() for path in files
    } == history.BEFORE


@releases_with("history.json")
def test_its_event_log_is_read_whole(old_project):
    (stored,) = stored_histories(Paths.locate())
    (log,) = stored.sessions()
    records = [load_record(line) for line in log.read_bytes().splitlines()]
    assert all(records)
    events = [record.event for record in records]
    cells = [
        as_entry([each for each in events if getattr(each, "cell", None) == number])
        for number in (1, 2, 3)
    ]
    assert [cell.code for cell in cells] == history.CELLS
    assert (cells[0].output, cells[2].error.type) == ("héllo\n", "ZeroDivisionError")
    (changed,) = [word(each.notice) for each in events if isinstance(each, Noticed)]
    assert "notes.txt" in changed and "{" not in changed
