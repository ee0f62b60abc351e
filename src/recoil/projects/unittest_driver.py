"""Runs unittest or Django's `manage.py test`, and writes the same JUnit report as pytest does.

This is a program for the project's interpreter (Python 3.9 or later, standard library only):
`python FILE REPORT REQUEST [OPTION ...]`. The request is JSON: "targets", and for Django "django",
the words of its command.
"""

from __future__ import annotations

import json
import os
import re
import runpy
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


def _report_to(path: str) -> None:
    """Have the first runner write a report in place of its list of failures."""
    run = unittest.TextTestRunner.run

    def run_and_report(runner: Any, tests: Any) -> Any:
        unittest.TextTestRunner.run = run  # type: ignore[method-assign]

        class Result(runner.resultclass):  # type: ignore[misc]
            """Collects the outcomes for the report."""

            passed = 0

            def addSuccess(self, test: unittest.TestCase) -> None:
                super().addSuccess(test)
                self.passed += 1

            def printErrors(self) -> None:
                self.stream.writeln()
                ElementTree.ElementTree(_report(self)).write(path, encoding="utf-8")

        runner.resultclass = Result
        return run(runner, tests)

    unittest.TextTestRunner.run = run_and_report  # type: ignore[method-assign, assignment]


def _django_label(target: str) -> str:
    name, *inner = target.split("::")
    return name if os.path.isdir(name) else ".".join([*Path(name).with_suffix("").parts, *inner])


class _Program(unittest.TestProgram):
    """unittest's command line, with discovery that also enters folders that are not packages."""

    def createTests(self, *_: object, **__: object) -> None:
        loader = unittest.TestLoader()
        loader.testNamePatterns = self.testNamePatterns or None
        names, targets = getattr(self, "tests", []), request["targets"]
        suites = [s for t in targets or ([] if names else ["."]) for s in _load(loader, t)]
        self.test = unittest.TestSuite([*suites, loader.loadTestsFromNames(names)])


def _report(result: Any) -> ElementTree.Element:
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
    _report_to(sys.argv[1])
    request, options = json.loads(sys.argv[2]), sys.argv[3:]
    if words := request["django"]:
        sys.argv = [*words, "--noinput", *map(_django_label, request["targets"]), *options]
        sys.path[0] = os.path.dirname(os.path.abspath(words[0]))
        runpy.run_path(words[0], run_name="__main__")
    else:
        program = _Program(argv=["unittest", *options], buffer=True, exit=False)
        sys.exit(not program.result.wasSuccessful())
