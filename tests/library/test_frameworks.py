"""The examples of the library's pages, with real agents and scripted models."""

import json
import os
import subprocess
import venv
from pathlib import Path

import pytest
from support.pythons import TOOLS
from support.ray_cluster import isolated

PROGRAMS = TOOLS / "frameworks/bin"


@pytest.fixture(autouse=True)
def environment(project):
    venv.create(project / ".venv", symlinks=True)


def run_agent(heading, project):
    if not PROGRAMS.exists():
        pytest.skip("the agent frameworks are not installed")
    command = isolated(PROGRAMS / "python", Path(__file__).with_name("scripted_agents.py"), heading)
    variables = {**os.environ, "PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(command, cwd=project, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    answer, shown = json.loads(done.stdout.splitlines()[-1])
    assert answer == "42"
    assert "ZeroDivisionError" in shown
    return shown


@pytest.mark.slow
@pytest.mark.parametrize("heading", ["smolagents", "DSPy"])
def test_an_adapter_has_tools_variables_and_a_final_answer(heading, project):
    shown = run_agent(heading, project)
    assert "subtotal 30" in shown
    assert "exited with code 1" in shown
    assert "price raised KeyError" in shown
    assert not (project / "too late").exists()


@pytest.mark.slow
@pytest.mark.parametrize("heading", ["pydantic-ai", "LangChain", "OpenAI Agents SDK"])
def test_a_recipe_keeps_state_through_errors(heading, project):
    assert "total is 42" in run_agent(heading, project)
