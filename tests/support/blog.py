"""The blog application, which end-to-end tests operate on a copy."""

import shutil
from pathlib import Path

SOURCE = Path(__file__).parent.parent / "samples" / "blog"
API_KEY = "example-key-7c1f04b9d2e8"  # As in its .env.
TEST_COUNT = 9


def copy_blog(destination):
    """Fill `destination`, which may exist, with a blog that has no environment or database yet."""
    leftovers = shutil.ignore_patterns(".venv", "__pycache__", ".*_cache", "*.db", "uv.lock")
    shutil.copytree(SOURCE, destination, ignore=leftovers, dirs_exist_ok=True)
    return destination
