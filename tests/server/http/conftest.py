import pytest
from support.hosted import hosting


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    """A server that ada and bo have tokens for."""
    folder = tmp_path_factory.mktemp("team")
    with hosting(folder, "--sandbox", "bwrap", owners=("ada", "bo")) as server:
        yield server
