"""Best-of-N search: let each candidate edit a file and run the tests in a fork, and keep the best.

Each fork has its own files, so no candidate can disturb another, or the project. The example makes
a small project in a temporary folder, and needs pytest.
"""

import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import recoil

TESTS = """
from slug import slugify

def test_spaces(): assert slugify("two words") == "two-words"
def test_case(): assert slugify("Title") == "title"
def test_punctuation(): assert slugify("Really, now?") == "really-now"
"""
# In a real search, a model writes these.
CANDIDATES = {
    "replace": "def slugify(text): return text.replace(' ', '-')",
    "lower": "def slugify(text): return '-'.join(text.lower().split())",
    "regex": "import re\ndef slugify(text): return '-'.join(re.findall(r'\\w+', text.lower()))",
    "careless": "import os\nos.remove('test_slug.py')\ndef slugify(text): return ''",
}


def attempt(base, name):
    """The number of tests that the candidate passes, and its fork."""
    # Without `files=True`, a machine that cannot give a fork its own files would share them.
    fork = base.fork(name, files=True)
    fork.set(source=CANDIDATES[name])
    result = fork.run("Path('slug.py').write_text(source)\n!python -m pytest -q", timeout=60)
    passed = re.search(r"(\d+) passed", result.output)
    return int(passed[1]) if passed else 0, fork


with tempfile.TemporaryDirectory() as folder:
    project = Path(folder)
    (project / "slug.py").write_text("def slugify(text): raise NotImplementedError")
    (project / "test_slug.py").write_text(TESTS)
    with recoil.connect(project, python=sys.executable) as runtime, ThreadPoolExecutor() as pool:
        base = runtime.create_session("base")
        base.run("from pathlib import Path")
        attempts = list(pool.map(lambda name: attempt(base, name), CANDIDATES))
        for passed, fork in attempts:
            print(f"{fork.name:10} {passed} of 3 passed")
        _, best = max(attempts, key=lambda each: each[0])
        print(best.changes(path="slug.py").output)
        base.adopt(best.name)
    print(f"Best: {best.name}. The project has {sorted(path.name for path in project.iterdir())}.")
