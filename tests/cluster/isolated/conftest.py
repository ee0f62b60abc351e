"""These run only through ../test_cluster.py, which gives them their namespace."""

import sys
from functools import partial

import pytest
from support.ray_cluster import ADDRESS, is_isolated, open_cluster

import recoil

collect_ignore_glob = [] if is_isolated() else ["test_*.py"]


@pytest.fixture(scope="session", autouse=True)
def cluster(scratch_home_of_the_run):
    """Two nodes, on which every test's sessions go."""
    if not is_isolated():  # A file that is named on the command line is collected all the same.
        pytest.fail("Run tests/cluster/test_cluster.py instead.")
    with open_cluster() as nodes, pytest.MonkeyPatch.context() as patch:
        nodes.start("head", cpus=2)
        nodes.start("second", "--num-gpus=2", cpus=2)
        patch.setenv("RECOIL_RAY", ADDRESS)
        import ray

        # One connection for all tests of the library, which saves each of them seconds.
        ray.init(ADDRESS, log_to_driver=False)
        yield nodes
        ray.shutdown()


@pytest.fixture
def open_runtime(project):
    return partial(recoil.open_runtime, project, python=sys.executable)
