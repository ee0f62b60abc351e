"""The tests in this folder need what only an emulated machine has, so they run only there."""

import os

from support.shared_runtime import home, project, runtime, shared_runtime  # noqa: F401

collect_ignore_glob = [] if os.environ.get("TEST_MACHINE") else ["test_*.py"]
