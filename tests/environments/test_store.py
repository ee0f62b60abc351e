import asyncio
import json
import subprocess

import pytest
from support.indexes import write_files
from support.pythons import make_venv

from recoil.environments.installed import distributions
from recoil.environments.managed.store import ConfirmationRequired, EnvironmentStore
from recoil.errors import RecoilError


@pytest.fixture
async def bench(open_bench):
    """With an empty store."""
    return await open_bench()


def listed(store):
    return list(store.list().items())


async def test_an_environment_is_created_described_and_deleted(bench, other_python):
    other_python("3.9")
    created = await bench.store.create("data", python="3.9", description="für Daten")
    assert await bench.python("import sys; print(sys.version_info[:2])", "data") == "(3, 9)"
    assert listed(bench.store) == [("data", "für Daten")]
    with pytest.raises(RecoilError, match="already exists"):
        await bench.store.create("data")
    await bench.store.describe("data", "other")
    assert listed(bench.store) == [("data", "other")]
    await bench.store.delete("data")
    assert not created.prefix.exists()
    with pytest.raises(RecoilError, match="No environment or interpreter 'data'"):
        await bench.prepare("data")
    await bench.store.create("data")
    assert listed(bench.store) == [("data", "")]


async def test_a_name_cannot_leave_the_base_folder(bench):
    for name in ["", ".", "..", "../x", "/tmp/x", "a/b", "a\\b", "a\n", "TMP", "x" * 65]:
        for attempt in (bench.store.create(name), bench.store.delete(name, confirm=True)):
            with pytest.raises(RecoilError, match="cannot be the name"):
                await attempt


@pytest.mark.parametrize(
    ("python", "cause"),
    [("3.99", "No Python ==3.99"), ("3.8", "too old"), ("/bin/sh", "not a Python version")],
)
async def test_an_unusable_version_is_refused_and_leaves_nothing(bench, python, cause):
    with pytest.raises(RecoilError, match=cause):
        await bench.store.create("new", python=python)
    assert not list(bench.store.base.glob("*"))


async def test_deleting_the_default_or_one_in_use_needs_confirmation(bench):
    await bench.prepare()
    await bench.store.create("busy")
    with pytest.raises(ConfirmationRequired, match="the default"):
        await bench.store.delete("default")
    with pytest.raises(ConfirmationRequired, match="in use by session work"):
        await bench.store.delete("busy", in_use=lambda prefix: ["work"])
    for name in ("default", "busy"):
        await bench.store.delete(name, confirm=True, in_use=lambda prefix: ["work"])
    assert listed(bench.store) == []
    assert await bench.python("print(1)") == "1"


async def test_creating_one_name_several_times_at_once_makes_it_once(bench):
    made = await asyncio.gather(*(bench.store.create("same", exist_ok=True) for _ in range(3)))
    assert made[0] == made[1] == made[2]


async def test_another_programs_folder_opens_as_it_is(bench, tmp_path, index):
    base = write_files(
        tmp_path / "venvs", {"venv_metadata.json": '{"old": {"description": "kept", "x": 1}}'}
    )
    make_venv(base / "old")
    write_files(base, {"notes/precious.txt": "not an environment"})
    store = EnvironmentStore(bench.resolver.services, base)
    assert listed(store) == [("old", "kept")]

    index.add_wheel("tool", files={"tool-1.0.data/scripts/tool": "#!python\nprint(5)\n"})
    new = await store.create("new", description="added")
    await bench.packages.install(new, ["tool"])
    assert distributions.versions(new) == {"tool": "1.0"}
    assert subprocess.check_output([new.prefix / "bin/tool"]) == b"5\n"
    metadata = json.loads((base / "venv_metadata.json").read_text())
    assert metadata["old"] == {"description": "kept", "x": 1}

    for attempt in (store.create("notes"), store.delete("notes", confirm=True)):
        with pytest.raises(RecoilError):
            await attempt
    assert (base / "notes/precious.txt").exists()
