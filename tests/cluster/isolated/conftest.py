"""These run only through ../test_cluster.py, which gives them their namespace and `cluster`."""

import sys
from functools import partial

import pytest
from support.ray_cluster import is_isolated

import recoil

collect_ignore_glob = [] if is_isolated() else ["test_*.py"]


@pytest.fixture(autouse=True)
def only_in_isolation():
    """A file that is named on the command line is collected all the same."""
    if not is_isolated():
        pytest.fail("Run tests/cluster/test_cluster.py instead.")


@pytest.fixture
def open_runtime(project):
    return partial(recoil.open_runtime, project, python=sys.executable)
