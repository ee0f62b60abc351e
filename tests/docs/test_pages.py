"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest
from support import examples

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These run in the quick tests. The other pages take longer, or need outside programs.
QUICK = ("README.md", "going-back.md")


def prose_of(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    """Each link within the repository, as a file and an anchor."""
    for target in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose_of(page))):
        if "://" not in target:
            name, _, anchor = target.partition("#")
            yield (page.parent / name).resolve() if name else page, anchor


@pytest.mark.anyio
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=() if page.name in QUICK else pytest.mark.slow)
        for page in PAGES
        if any(examples.steps_of(page))
    ],
)
async def test_the_examples_give_what_the_page_says(page, client, project, tmp_path, monkeypatch):
    steps = list(examples.steps_of(page))
    keeps_sessions = any(step.source.startswith("recoil run") for step in steps)
    if keeps_sessions:  # Otherwise another page's replies would tell of this page's sessions.
        monkeypatch.setenv("RECOIL_HOME", str(tmp_path))
    try:
        for step in steps:
            await examples.check(step, client, project)
    finally:
        if keeps_sessions:
            await examples.run(["recoil", "stop"], project)


def test_a_reply_must_match_from_start_to_end():
    assert examples.matches(" Undid ... 1.\n", "Undid 1 cell:\n after cell 1.")
    assert not examples.matches("4", "42") and not examples.matches("a ... c", "a b")


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.name}: {file.name}#{anchor}"
        for page in (*PAGES, ROOT / "CHANGELOG.md")
        for file, anchor in links_of(page)
        if not file.exists() or (anchor and anchor not in anchors_of(file))
    ]
    assert not broken


def test_the_readme_links_to_every_page():
    assert not set(PAGES[1:]) - {file for file, _ in links_of(PAGES[0])}


def test_each_page_shows_an_example_before_its_tables():
    # These two explain the design and report figures. They serve no task of a user's.
    pages = [page for page in PAGES if page.stem not in ("architecture", "performance")]
    assert not [page.name for page in pages if "```" not in page.read_text().split("\n|")[0]]
