import asyncio
import os
import re
import venv

import pytest
from click.testing import CliRunner

from recoil.cli.doctor import command


@pytest.fixture
def doctor(place, monkeypatch):
    monkeypatch.setenv("RECOIL_HOME", str(place.paths.config.parent))
    monkeypatch.chdir(place.project)
    return lambda *arguments: CliRunner().invoke(command, arguments, catch_exceptions=False)


@pytest.mark.parametrize("mode", ["bwrap", "landlock"])
async def test_doctor_shows_what_is_in_force_and_where_it_came_from(
    doctor, mode, sandbox_for, place, monkeypatch
):
    sandbox = await sandbox_for(mode)
    venv.create(place.project / ".venv", symlinks=True)
    (place.project / ".env").write_text("API_TOKEN=a-long-secret-value")
    monkeypatch.setenv("RECOIL_CHECKPOINTS", "3")
    result = await asyncio.to_thread(doctor, "--sandbox", sandbox.name)
    assert result.exit_code == 0, result.output
    assert re.search(r"checkpoints +3 .*RECOIL_CHECKPOINTS", result.output)
    assert sandbox.description in result.output
    assert "blocked  Read a file outside" in result.output
    assert "blocked  Add a Git hook" in result.output
    gap = "allowed  See the size and dates of an outside file (gap)"
    assert (gap in result.output) == (sandbox.name == "landlock")
    assert f"{place.project}/.venv/bin/python" in result.output
    assert "API_TOKEN" in result.output
    assert "a-long-secret-value" not in result.output
    assert sorted(os.listdir(place.project)) == [".env", ".venv"]


def test_doctor_reports_what_it_found_and_not_what_was_set(doctor, place):
    result = doctor("--sandbox", "off")
    assert "allowed  Read a file outside the allowed folders (gap)" in result.output
    assert "The sandbox is off" in result.output
    assert not place.paths.environments.exists()


def test_doctor_fails_with_the_remedy_when_there_is_no_sandbox(doctor, place, monkeypatch):
    monkeypatch.setenv("PATH", str(place.home))
    monkeypatch.setenv("RECOIL_LANDLOCK_ABI", "0")
    result = doctor()
    assert result.exit_code == 1
    assert "--sandbox off" in result.output


def test_doctor_names_a_broken_settings_file_and_a_missing_interpreter(doctor, place):
    missing = doctor("--sandbox", "off", "--python", "/no/python")
    (place.project / "recoil.toml").write_text("checkpoints = 'many'")
    broken = doctor()
    assert (missing.exit_code, broken.exit_code) == (1, 1)
    assert "/no/python" in missing.output.partition("\nProblems")[2]
    assert "recoil.toml" in broken.output.partition("\nProblems")[2]
