"""Runs the tests that need Ray, in a network namespace that has only loopback."""

import subprocess
import sys

import pytest
from support.ray_cluster import isolated, obstacle

import recoil


@pytest.mark.timeout(900)
@pytest.mark.slow
def test_sessions_keep_their_contract_on_a_cluster_of_real_nodes(pytestconfig):
    if reason := obstacle():
        pytest.skip(reason)
    options = ["-p", "no:cacheprovider"]
    command = [sys.executable, "-m", "pytest", *options, "tests/cluster/isolated"]
    assert subprocess.run(isolated(*command), cwd=pytestconfig.rootpath).returncode == 0


@pytest.mark.slow
def test_without_the_setting_nothing_imports_ray(project):
    code = """
import asyncio, sys, recoil, recoil.server.serving
async def main():
    async with recoil.open_runtime(python=sys.executable) as runtime:
        print((await runtime.session().run("6 * 7")).text, "ray" in sys.modules)
asyncio.run(main())
"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=project) == b"42 False\n"


async def test_without_ray_the_setting_names_the_extra(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(recoil.RecoilError, match=r"\.\[ray\]"):
        async with recoil.open_runtime(project, ray="local"):
            pass
