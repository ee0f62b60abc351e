"""Each way of taking things back from the page, in two browsers, with the files checked on disk."""

import json
import re
import shutil
import sys

import pytest
from support.hooks import HookedClient
from support.page import open_browser
from support.tabs import ChromiumTab, FirefoxTab, open_firefox

import recoil
from recoil.base.paths import project_key

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["chromium", "firefox"])
async def tab(request):
    if request.param == "firefox":
        with open_firefox() as driver:
            yield FirefoxTab(driver)
    else:
        async with open_browser() as browser:
            yield ChromiumTab(await browser.new_page(viewport={"width": 1300, "height": 800}))


@pytest.fixture
async def agent(unwatched_agent, tab):
    await tab.goto(unwatched_agent.address)
    return unwatched_agent


@pytest.fixture
def folder(stage, agent):
    """A folder of the test's own in the project, with `old.txt` in it."""
    (made := stage.project / agent.name).mkdir()
    (made / "old.txt").write_text("old")
    return made


def contents(folder):
    return {path.stem: path.read_text() for path in folder.iterdir()}


def writing(folder, **texts):
    """Code that writes each text to the file of its name."""
    writes = (f"open('{folder}/{name}.txt', 'w').write({text!r})" for name, text in texts.items())
    return "; ".join(writes)


async def confirm(tab, label):
    await tab.click("dialog button", label)
    await tab.shows("dialog")


async def test_a_revert_does_only_what_it_showed_and_can_be_redone(agent, tab, folder):
    await agent.ok(writing(folder, old="new", made="made"))
    await tab.shows("#cell-2 .files header", "1 overwritten, 1 created")
    await tab.click("#cell-2 button", "Revert")
    await tab.shows(".is-removed pre", "made.txt")
    (folder / "made.txt").write_text("the user's")
    await tab.click("dialog button", "Revert")
    await tab.shows("#refusal", "nothing was done")
    await tab.shows(".is-left pre", "made.txt: changed since")
    assert contents(folder) == {"old": "new", "made": "the user's"}

    await confirm(tab, "Revert")
    assert contents(folder) == {"old": "old", "made": "the user's"}
    await tab.shows("#cell-2 .files .tag", "partly reverted")
    await tab.shows("[id^=files-] .left", "made.txt: changed since")
    assert (await agent.ok("x")).count("The user") == 1

    await tab.click("#cell-2 button", "Redo")
    await confirm(tab, "Redo")
    assert contents(folder) == {"old": "new", "made": "the user's"}
    await tab.shows("#cell-2 .files .tag")


async def test_undo_takes_back_jobs_and_edits_too_and_redo_returns(agent, tab, folder):
    await agent.ok("x = 2; " + writing(folder, old="new"))
    await agent.client.call("script", code=writing(folder, job="job"), session=agent.name, wait=60)
    edit = {"path": f"{folder}/edit.txt", "content": "edit", "session": agent.name}
    await agent.client.call("files", action="write", **edit)
    await tab.click("#cell-2 button", "Undo from here")
    await tab.shows(".is-removed pre", f"edit.txt {agent.name}/job.txt")
    await agent.ok("x = 3")
    await tab.shows("#cell-3 .source", "x = 3")
    await tab.click("dialog button", "Variables and files")
    await tab.shows("#refusal", "has moved on")
    await tab.shows("#dialog-title", "Undo cell 2 and 1 later cell?")

    await confirm(tab, "Variables and files")
    await tab.shows(".dropped > header .tag", "undone", "undone")
    assert contents(folder) == {"old": "old"}
    await tab.shows("#variable-x code", "1")

    await tab.click(".move button", "Redo")
    await tab.shows(".is-restored h3", "3 paths will be restored")
    await confirm(tab, "Redo")
    await tab.shows(".dropped")
    assert contents(folder) == {"old": "new", "job": "job", "edit": "edit"}
    assert re.match(r"3\n.*The user", await agent.ok("x"), re.S)


async def test_editing_a_cell_runs_the_later_ones_again(agent, tab, folder):
    await agent.ok(f"open('{folder}/old.txt', 'a').write(str(x)); x * 10")
    await agent.ok("'the same'")
    await tab.shows("#cell-3 .result", "the same")
    await tab.click("#cell-1 button", "Edit")
    await tab.shows(".is-restored pre", "old.txt")
    await tab.fill("dialog textarea", "x = 7")
    await confirm(tab, "Run again")
    await tab.shows("article:has(.is-new) .result", "70")
    await tab.shows("#cell-6 .result", "the same")
    await tab.shows(".dropped > header .tag", *["replaced"] * 3)
    assert contents(folder) == {"old": "old7"}
    assert "The user" in await agent.ok("x")


async def test_comparing_forks_and_adopting_one(agent, tab, folder):
    for name, score in (("a", 71), ("b", 93)):
        await agent.do("fork", name=f"{agent.name}-{name}")
        code = f"x = {score}; {writing(folder, old=name)}; x"
        await agent.client.ok(code, session=f"{agent.name}-{name}")
    await tab.shows("[id^=fork-]", "-a began here", "-b began here")
    await tab.click("#heading a", "Compare 2 forks")
    await tab.shows(".columns .result", "71", "93")
    await tab.click("[aria-label$='-b'] summary")
    await tab.shows(".added", "+b")
    await tab.click("[aria-label$='-b'] button", "Adopt")
    await tab.shows(".is-restored pre", "old.txt")
    assert contents(folder) == {"old": "old"}
    await confirm(tab, "Adopt")
    await tab.shows("#variable-x code", "93")
    assert contents(folder) == {"old": "b"}

    await tab.click("#heading a", "Compare 2 forks")
    await tab.click(".columns button", "Adopt")
    await tab.shows(".is-left pre", "old.txt")
    await tab.shows("dialog button", "Cancel")
    await confirm(tab, "Cancel")

    await tab.click(".columns h2 a", f"{agent.name}-a")
    await tab.click("#cell-2 summary")
    await tab.shows(".removed, .added", "-old", "+a")
    await tab.click("#cell-2 header button", "Revert")
    await confirm(tab, "Revert")
    in_fork = await agent.client.ok(f"open('{folder}/old.txt').read()", session=f"{agent.name}-a")
    assert in_fork.startswith("'old'") and contents(folder) == {"old": "b"}
    await agent.client.do("close", session=f"{agent.name}-a")


async def test_the_changes_view_reverts_with_no_server(tab, stage, project, monkeypatch):
    monkeypatch.setenv("RECOIL_HOME", str(stage.home))
    (data := project / "data").mkdir()
    for name in "abcd":
        (data / f"{name}.txt").write_text(name)
    async with recoil.open_runtime(project, python=sys.executable) as runtime:
        session = await runtime.create_session("past")
        await session.run("import os\nfor name in 'abc': os.remove(f'data/{name}.txt')")
        await session.run(writing("data", d="once", e="e"))
        await session.run(writing("data", d="twice"))

    async def revert(steps):
        await tab.click("dialog button", "Revert")
        await tab.shows(".step", *[""] * steps)

    def audited():
        lines = (line for log in (stage.home / "audit").glob("*.log") for line in log.open())
        return sum(json.loads(line).get("via") == "page" for line in lines)

    audited_before = audited()
    await tab.goto(stage.address.replace("/?", "/changes?") + f"&project={project_key(project)}")
    await tab.shows(".review h2", "Deleted", "Overwritten", "Created")
    await tab.click("[value='deleted:data/']")
    await tab.click("#deleted summary code")
    await tab.click("[value='deleted:data/b.txt']")
    await tab.click("#revert-picked")
    await revert(steps=4)
    assert contents(data) == {"a": "a", "c": "c", "d": "twice", "e": "e"}

    await tab.click("#created summary code")
    await tab.click("#created button", "Revert this file")
    await revert(steps=5)
    assert contents(data) == {"a": "a", "c": "c", "d": "twice"}

    await tab.click(".step a", "Cell 2")
    await tab.shows(".review > .row", "by Cell 2")
    await tab.click(".review button", "Revert all")
    await tab.shows(".is-left pre", "data/d.txt: changed since")
    await tab.click("dialog button", "Include the 3 later steps")
    await tab.shows(".is-left")
    await revert(steps=6)
    assert contents(data) == {"d": "d"}

    await tab.click(".step:last-child button", "Revert since")
    await revert(steps=7)
    assert contents(data) == {name: name for name in "abcd"}
    assert audited() == audited_before + 4


async def test_reverting_a_clients_own_tools_since_a_prompt(tab, stage, project):
    (data := project / "data").mkdir()
    client = HookedClient(project, {"RECOIL_HOME": str(stage.home)})
    try:
        client.write("data/kept.txt", "kept")
        client.prompt("Tidy up")
        client.bash("rm data/kept.txt; echo junk > data/junk.txt")
    finally:
        shutil.rmtree(stage.home / "data/hooks")  # The hooks' service ends with its socket.
    await tab.goto(stage.address.replace("/?", "/changes?") + f"&project={project_key(project)}")
    await tab.shows(".prompt .step", "Tidy up", "rm data/kept.txt")
    await tab.click(".prompt button", "Revert since")
    await confirm(tab, "Revert")
    await tab.shows(".prompt .tag", "reverted")
    assert contents(data) == {"kept": "kept"}
