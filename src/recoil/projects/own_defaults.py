"""Which variables of .env a test run must not get.

`os.environ.setdefault("DATABASE_URL", ...)` in a conftest expects the variable to be unset, as it
is in a shell. With the value from .env, the tests would work on the development database.
"""

import os
import re
from collections.abc import Collection, Iterator
from itertools import chain
from pathlib import Path

from recoil.environments.environment import kind_of
from recoil.environments.reading import MAX_GENERATED_BYTES, read_text
from recoil.errors import RecoilError
from recoil.projects.settings_files import SETTINGS_FILES

# Searching more would take longer than most test runs.
MAX_FOLDERS = 20_000

_OF_TESTS = re.compile(r"(?<![a-z])(?:conf|run)?test(?:s|ing)?(?![a-z])", re.IGNORECASE)
_TEST_MODULE = re.compile(r"test_(?!settings|config|env).*|.*(?<!settings)_test\.py|tests\.py")
_NOT_SOURCE = {"node_modules", "site-packages", "__pycache__"}
_NAME = r"""\s*['"](\w+)['"]\s*"""
_READ = rf"(?:getenv|environ\.get|env(?:\.\w+)?|config)\({_NAME}"
_SET_IF_UNSET = re.compile(
    rf"setdefault\({_NAME},|{_NAME}not\s+in\s+[\w.]*environ|not\s+{_NAME}in\s+[\w.]*environ"
    rf"|environ\[{_NAME}\]\s*=(?!=)"
)
_READ_WITH_DEFAULT = re.compile(rf"""{_READ}(?:,(?!\s*(?:\)|None|""\)|''\)))|\)\s*or\b)""")
# The names are then somewhere else in the file, as the keys of a dictionary perhaps.
_SET_IN_A_LOOP = re.compile(r"environ\.setdefault\(\s*[^'\"\s]|\w\s+not\s+in\s+[\w.]*environ")
_KEY = re.compile(r"""['"](\w+)['"]\s*[:,]|(\w+)['"]?\s*=""")
_PYTEST_SECTION = re.compile(r"^\[(?:tool[.:])?pytest.*\n(?:(?!\[).*\n?)*", re.MULTILINE)


def with_own_default(project: Path, names: Collection[str], settings: Path | None) -> set[str]:
    """Those of `names` that the tests' set-up has a value for. All, if that cannot be found out.

    `settings` is pytest's file, which may lie above the project.
    """
    found: list[tuple[str, ...] | str] = []
    try:
        for file in chain([settings] if settings else [], _files_of_tests(project)):
            inside = file.parent if file == settings else project
            text = read_text(file, inside=inside, limit=MAX_GENERATED_BYTES, errors="replace") or ""
            if any(name in text for name in names):
                found += _defaults_in(file.name, "\n".join(text.splitlines()))
    except (RecoilError, OverflowError):
        return set(names)
    return set(names) & {"".join(groups) for groups in found}


def _defaults_in(name: str, text: str) -> list[tuple[str, ...] | str]:
    if name in SETTINGS_FILES["pytest"]:
        return _KEY.findall("".join(_PYTEST_SECTION.findall(text)))
    if not name.endswith(".py") or _SET_IN_A_LOOP.search(text):
        return [*_KEY.findall(text), *_READ_WITH_DEFAULT.findall(text)]
    found = _SET_IF_UNSET.findall(text)
    if _TEST_MODULE.fullmatch(name):  # Inside a test, a default is more likely what is tested.
        text = re.sub(r"^( *)(?:async )?def test.*\n(?:\1 .*\n?|\s*\n)*", "", text, flags=re.M)
    return [*found, *_READ_WITH_DEFAULT.findall(text)]


def _files_of_tests(project: Path) -> Iterator[Path]:
    yield from (project / name for name in SETTINGS_FILES["pytest"])
    for count, (current, folders, files) in enumerate(os.walk(project)):
        if count > MAX_FOLDERS:
            raise OverflowError("the project is too large to search")
        folders[:] = [f for f in folders if not f.startswith(".") and f not in _NOT_SOURCE]
        if kind_of(Path(current)):
            folders.clear()
        relative = os.path.relpath(current, project)
        for name in files:
            is_source = name.endswith((".py", ".env")) or name.startswith(".env.")
            if is_source and _OF_TESTS.search(f"{relative}/{name}"):
                yield Path(current, name)
