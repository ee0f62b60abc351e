"""Runs unittest, and writes the same JUnit report as pytest does.

This is a program for the project's interpreter (Python 3.9 or later, standard library only):
`python -c SOURCE REPORT PATHS_AS_JSON [UNITTEST_OPTION ...]`.
"""

from __future__ import annotations

import json
import os
import re
import sys
import unittest
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

_PATTERN = "test*.py"
_NOT_SOURCE = {"node_modules", "site-packages", "build", "dist", "__pycache__"}
_LOADER_FRAME = re.compile(r'^  File ".*unittest.loader\.py".*\n(?:    .*\n)*', re.MULTILINE)
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def _import_root(folder: Path) -> Path:
    while (folder / "__init__.py").exists() and folder != Path.cwd():
        folder = folder.parent
    return folder


def _starts(folder: Path) -> Iterator[Path]:
    """Where to discover from: on its own, unittest enters no folder without `__init__.py`."""
    for current, folders, names in os.walk(folder):
        folders[:] = [f for f in folders if not f.startswith(".") and f not in _NOT_SOURCE]
        if "pyvenv.cfg" in names or "conda-meta" in folders:
            folders.clear()
        elif any(Path(name).match(_PATTERN) for name in names):
            root = _import_root(Path(current))
            yield root if folder in root.parents else folder


def _load(loader: unittest.TestLoader, target: str) -> Iterator[unittest.TestSuite]:
    name, *inner = target.split("::")
    path = Path(name).resolve()
    if path.is_dir():
        for start in sorted(set(_starts(path))):
            yield loader.discover(str(start), _PATTERN, str(_import_root(start)))
        return
    root = _import_root(path.parent)
    sys.path.insert(0, str(root))
    yield loader.loadTestsFromName(
        ".".join([*path.relative_to(root).with_suffix("").parts, *inner])
    )


class _Result(unittest.TextTestResult):
    passed = 0

    def addSuccess(self, test: unittest.TestCase) -> None:
        super().addSuccess(test)
        self.passed += 1

    def printErrors(self) -> None:
        """The report has them."""
        self.stream.writeln()


class _Runner(unittest.TextTestRunner):
    resultclass: Any = _Result


class _Program(unittest.TestProgram):
    def createTests(self, *_: object, **__: object) -> None:
        loader = unittest.TestLoader()
        loader.testNamePatterns = self.testNamePatterns or None
        names, targets = getattr(self, "tests", []), json.loads(sys.argv[2])
        suites = [s for t in targets or ([] if names else ["."]) for s in _load(loader, t)]
        self.test = unittest.TestSuite([*suites, loader.loadTestsFromNames(names)])


def _report(result: _Result) -> ElementTree.Element:
    suite = ElementTree.Element("testsuite")
    suite.extend(ElementTree.Element("testcase") for _ in range(result.passed))
    surprises = [(t, "It passed, but is expected to fail.") for t in result.unexpectedSuccesses]
    for tag, kind, cases in (
        ("failure", "", [*result.failures, *surprises]),
        ("error", "", result.errors),
        ("skipped", "", result.skipped),
        ("skipped", "xfail", result.expectedFailures),
    ):
        for test, text in cases:
            name = test.id().removeprefix("unittest.loader._FailedTest.")
            case = ElementTree.SubElement(suite, "testcase", name=_NOT_XML.sub("?", name))
            fault = ElementTree.SubElement(case, tag, type=kind)
            fault.text = _NOT_XML.sub("?", _LOADER_FRAME.sub("", text))
    return suite


if __name__ == "__main__":
    report_path = sys.argv[1]
    argv = ["unittest", *sys.argv[3:]]
    outcome: Any = _Program(argv=argv, testRunner=_Runner, buffer=True, exit=False).result
    ElementTree.ElementTree(_report(outcome)).write(report_path, encoding="utf-8")
    sys.exit(not outcome.wasSuccessful())
