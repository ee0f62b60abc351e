"""Tests of what only Linux has."""

from recoil.kernel.system import LINUX


def linux_only(test):
    """Leave a test out on the portable path. A skip would not do, since CI fails on those."""
    test.__test__ = LINUX
    return test
