"""A pytest plugin that puts the sessions of every test on a cluster of two nodes."""

import pytest
from support.ray_cluster import ADDRESS, open_cluster


@pytest.fixture(scope="session", autouse=True)
def cluster(scratch_home_of_the_run):
    with open_cluster() as nodes, pytest.MonkeyPatch.context() as patch:
        nodes.start("head", cpus=2)
        nodes.start("second", "--num-gpus=2", cpus=2)
        patch.setenv("RECOIL_RAY", ADDRESS)
        import ray

        # One connection for all tests of the library, which saves each of them seconds.
        ray.init(ADDRESS, log_to_driver=False)
        yield nodes
        ray.shutdown()
