"""Reads a JUnit report, which the code under test could have forged."""

import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

# Frames as pytest shows them ("a.py:3: in f"), and as Python does.
_FRAME = re.compile(
    r'^(?:([^\s>].{0,500}?\.py):(\d{1,9}):(?: |$)|(?:E | ) *File "(.{1,500}?)", line (\d{1,9}))',
    re.MULTILINE,
)
_EMPTY_CAPTURE = re.compile(r"^-+ Captured \w+ -+\n*", re.MULTILINE)


@dataclass(frozen=True)
class FailedTest:
    """A test that did not pass, with its traceback and output.

    `kind` is "failed", or "error" for a fault in collection, set-up or tear-down.
    """

    test: str
    kind: str
    place: str | None
    traceback: str
    captured: str


@dataclass(frozen=True)
class Results:
    """The outcome of a test run.

    `counts` has whichever of failed, error, passed, skipped and xfailed occurred.
    """

    counts: Counter[str]
    failures: tuple[FailedTest, ...]
    # How many tests ran, not counting modules that could not be collected.
    ran: int


class _NoEntities(ElementTree.TreeBuilder):
    """A tree builder that refuses a DOCTYPE, whose entities could expand without limit."""

    def doctype(self, *_: object) -> None:
        raise ElementTree.ParseError("a report needs no DOCTYPE")


def parse(report: bytes | None, project: Path) -> Results | None:
    """Read the results. None if `report` is missing or not well formed."""
    parser = ElementTree.XMLParser(target=_NoEntities(), encoding="utf-8")
    try:
        root = ElementTree.fromstring(report or b"", parser)
    except (ElementTree.ParseError, ValueError):
        return None
    counts: Counter[str] = Counter()
    failures: list[FailedTest] = []
    ran = set()
    for case in root.iter("testcase"):
        if case.keys() == ["time"]:  # pytest was stopped during this test.
            continue
        if case.get("classname", "") not in ("", "pytest"):
            ran.add((case.get("classname"), case.get("name")))
        found = [_failure(case, e, project) for e in case if e.tag in ("failure", "error")]
        # A test that fails, and whose tear-down fails too, appears twice.
        is_new = not (found and failures and failures[-1].test == found[0].test)
        failures += found
        counts.update(failure.kind for failure in found)
        if (skipped := case.find("skipped")) is not None:
            counts["xfailed" if "xfail" in skipped.get("type", "") else "skipped"] += 1
        elif is_new and all(map(_leaves_a_pass, case)):
            counts["passed"] += 1
    return Results(counts, tuple(failures), len(ran))


def _leaves_a_pass(element: ElementTree.Element) -> bool:
    """Whether a test with this child element still passed. A failed tear-down does not count."""
    in_teardown = element.get("message", "").startswith("failed on teardown")
    return element.tag not in ("failure", "error") or in_teardown


def _failure(case: ElementTree.Element, fault: ElementTree.Element, project: Path) -> FailedTest:
    traceback = (fault.text or fault.get("message", "")).strip()
    captured = "".join(case.findtext(tag, "") for tag in ("system-out", "system-err"))
    return FailedTest(
        test=_test_id(case),
        kind="failed" if fault.tag == "failure" else "error",
        place=_place(traceback, project) or _definition(case),
        traceback=traceback.replace(f'File "{project}{os.sep}', 'File "'),
        captured=_EMPTY_CAPTURE.sub("", captured).strip(),
    )


def _test_id(case: ElementTree.Element) -> str:
    """The name that selects this test again: pytest's node id, where it can be rebuilt."""
    name, owner, file = (case.get(key, "") for key in ("name", "classname", "file"))
    if not owner:
        return file or name
    module = re.sub(r"[/\\]", ".", file.removesuffix(".py"))
    if file and f"{owner}.".startswith(f"{module}."):
        return "::".join([file, *owner.removeprefix(module).split(".")[1:], name])
    return f"{owner}::{name}"


def _place(traceback: str, project: Path) -> str | None:
    """The innermost frame in the project's own code."""
    for frame in reversed(list(_FRAME.finditer(traceback))):
        path = Path(os.path.normpath(project / (frame[1] or frame[3])))
        is_own = path.is_relative_to(project) and "site-packages" not in path.parts
        if is_own and not path.name.startswith("<"):
            return f"{path.relative_to(project)}:{frame[2] or frame[4]}"
    return None


def _definition(case: ElementTree.Element) -> str | None:
    file, line = case.get("file"), case.get("line", "")
    return f"{file}:{int(line) + 1}" if file and re.fullmatch(r"[0-9]{1,9}", line) else None
