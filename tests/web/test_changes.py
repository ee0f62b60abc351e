"""Lists of changed files and their diffs: every change can be reached, and shows what it is."""

import html
import re
import sys
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import httpx
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.client import open_client, until
from support.page import serve_page

import recoil
from recoil.base.paths import Paths, project_key
from recoil.daemon import control
from recoil.file_undo.changes import Change
from recoil.web.change_sets import KINDS, ChangeSet
from recoil.web.projects import Project, labels
from recoil.web.tables import Table, TableDiff

PATHS = st.tuples(
    st.lists(st.sampled_from(["a/", "b/", "ab/"]), max_size=3), st.sampled_from("xyz")
)
CHANGES = st.dictionaries(
    PATHS.map(lambda parts: "".join(parts[0]) + parts[1]), st.sampled_from(["deleted", "created"])
)
WORK = """
import os
for number in range(300): open(f'part-{number:03}.txt', 'w').close()
os.remove('sales.csv')
rows = open('rows.csv').readlines()
open('rows.csv', 'w').writelines(row for number, row in enumerate(rows, 1) if number % 500)
open('ends.txt', 'w').write('one\\ntwo\\n')
open('plot.png', 'wb').write(b'\\0new')
open('blob', 'wb').write(bytes(2000))
open('long.txt', 'w').writelines(f'{number}\\n' for number in range(1000))
open(b'caf\\xe9 ,%41.txt', 'w').write('latin')
"""


def change_set(kinds):
    changes = [Change(f"/project/{path}", kind) for path, kind in sorted(kinds.items())]
    return ChangeSet(Path("/project"), changes, None)


def all_rows(changes, kind, folder=""):
    for row in changes.rows(kind, folder):
        yield row
        yield from () if row.change else all_rows(changes, kind, row.path)


@given(CHANGES)
def test_opening_every_folder_shows_each_change_once(kinds):
    rows = [row for kind in KINDS for row in all_rows(change_set(kinds), kind) if row.change]
    assert sorted((row.path, row.kind) for row in rows) == sorted(kinds.items())


@given(CHANGES.filter(bool), st.sampled_from(["", "x", "B/"]), st.data())
def test_the_paths_for_a_selection_cover_it_and_nothing_else(kinds, text, data):
    changes = change_set(kinds)
    rows = [(row.kind, row.path) for kind in KINDS for row in all_rows(changes, kind)]
    picks = data.draw(st.lists(st.sampled_from([*rows, ("deleted", "")])))
    paths = tuple(changes.paths_for(picks, text))
    assert {path for path in kinds if path.startswith(paths)} == {
        path
        for path, kind in kinds.items()
        if text.lower() in path and any(kind == k and path.startswith(top) for k, top in picks)
    }


@pytest.mark.parametrize("delimiter", ",;\t")
def test_tables_are_compared_in_the_columns_that_both_have(delimiter):
    old = 'id,é,gone\r\n1,"two\nlines",x\r\n\r\n2,b,x\r\n3,c,x\r\n'
    new = 'é,id,new\n"two\nlines",1,y\nB,2,y\nc,3,y\n'
    diff = TableDiff(*(Table.parse(text.replace(",", delimiter)) for text in (old, new)))
    assert (diff.removed, diff.added) == ([("gone", 0)], [("new", 0)])
    marked = [
        (row.sign, row.number, [v for v, differs in row.cells if differs]) for row in diff.rows
    ]
    assert marked == [("-", 2, ["b"]), ("+", 2, ["B"])]


def test_projects_with_one_name_get_different_labels():
    projects = [Project(Path(path), None) for path in ("/a/x/api", "/a/y/api", "/a/site", "/api")]
    assert list(labels(projects).values()) == ["x/api", "y/api", "site", "/api"]


class Reader:
    """Follows the addresses in the page's HTML, as a browser's user would."""

    def __init__(self, address, project):
        self.http = httpx.Client(base_url=address.partition("/?")[0], timeout=60, trust_env=False)
        self.token = parse_qs(urlsplit(address).query)["token"][0]
        self.project = project

    def get(self, url):
        return self.http.get(url).raise_for_status().text

    def timeline(self):
        return self.get(f"/?token={self.token}")

    def changes(self, more=""):
        return self.get(f"/changes?token={self.token}&project={project_key(self.project)}{more}")

    def follow(self, page, attribute, containing=""):
        urls = (html.unescape(url) for url in re.findall(f'{attribute}="([^"]*)"', page))
        return next(url for url in urls if containing in url)

    def diff(self, name):
        return self.get(self.follow(self.changes(f"&q={name}"), "data-load"))


def words(page):
    shown = re.sub(r"<(script|style).*?</\1>|<[^>]*>", "", page, flags=re.S)
    return " ".join(html.unescape(shown).split())


@pytest.fixture(scope="module")
async def past(tmp_path_factory):
    """The page on a project in which one cell has run WORK, with no server left."""
    home, project = tmp_path_factory.mktemp("recoil"), tmp_path_factory.mktemp("project")
    rows = "".join(f"{number},{'x' * 2000}\n" for number in range(1, 5001))
    (project / "rows.csv").write_text("\ufeffid,text\n" + rows)
    files = {"sales.csv": b"a\n1\n", "ends.txt": b"one\r\ntwo\r\n", "plot.png": b"\0old"}
    for name, content in {**files, "blob": bytes(1000)}.items():
        (project / name).write_bytes(content)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RECOIL_HOME", str(home))
        async with recoil.open_runtime(project, python=sys.executable) as runtime:
            assert (await (await runtime.create_session("work")).run(WORK)).status == "ok"
    with serve_page(env={"RECOIL_HOME": str(home)}) as address:
        yield Reader(address, project)


async def test_deletions_come_first_and_every_file_can_be_reached(past):
    timeline = past.timeline()
    assert "1 deleted, 4 overwritten, 302 created Revert… deleted sales.csv" in words(timeline)
    page = found = past.get(past.follow(timeline, "href", "ids="))
    while "data-more=" in page:
        found += (page := past.get(past.follow(page, "data-more")))
    assert len(set(re.findall(r"part-\d+", found))) == 300


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("rows.csv", "+0 −10 Revert this file… Rows: 5,000 → 4,990. Columns: 2 → 2."),  # noqa: RUF001
        ("sales.csv", "1 row and 1 column."),
        ("ends.txt", "Line ends changed from CRLF to LF."),
        ("plot.png", "Before After"),
        ("blob", "1,000 bytes → 2,000 bytes"),
        ("caf", "+latin"),
    ],
)
async def test_each_kind_of_file_has_its_diff(past, name, shown):
    assert shown in words(past.diff(name))


async def test_a_long_diff_can_be_read_to_its_end(past):
    page = past.diff("long.txt")
    while "data-more=" in page:
        page = past.get(past.follow(page, "data-more"))
    assert words(page).endswith("1000+999")


async def test_a_file_with_an_odd_name_is_reverted_alone(past):
    plan = past.http.post(past.follow(past.diff("caf"), "data-dialog")).text
    assert r"1 path will be removed caf\udce9 ,%41.txt" in words(plan)


@pytest.mark.slow
async def test_changes_show_before_the_first_cell_and_while_one_runs(project, home):
    (project / "data.txt").write_text("data")
    with serve_page() as address:
        reader = Reader(address, project)
        async with open_client(project) as client:
            await client.call("files", action="write", path="first.txt", content="1")
            await client.python("import os, time; os.remove('data.txt'); time.sleep(600)", wait=0)
            await until(lambda: "deleted data.txt" in words(reader.timeline()))
            assert "created first.txt" in words(reader.timeline())
            (runtime,) = await control.list_runtimes(Paths.locate())
            psutil.Process(runtime.pid).kill()
        await until(lambda: "never finished" in reader.timeline())
        dialog = reader.http.post(reader.follow(reader.changes(), "data-dialog", "since=")).text
        fields = dict(re.findall(r'name="(\w+)" value="([^"]*)"', dialog))
        reader.http.post(reader.follow(dialog, "action"), data=fields).raise_for_status()
    assert [path.read_text() for path in project.glob("*.txt")] == ["data"]
