"""Each job of the page, done in a real browser while an agent works through a real client."""

import asyncio
import json
import re
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.async_api import expect
from support.client import open_client, until
from support.page import PATIENCE_MS, open_browser, serve_page

import recoil

pytestmark = pytest.mark.slow

SECRET = "sk-7f3a9c1e5b2d8f604a1c"
SHOW = """class Shown:
    def __init__(self, bundle): self.bundle = bundle
    def _repr_mimebundle_(self, **_): return self.bundle
"""
TRY_EVERYTHING = """([url, run]) => Promise.all([
    () => [document.baseURI, document.referrer, location.href, name],
    () => parent.location.href,
    () => localStorage,
    () => new RTCPeerConnection(),
    () => fetch(url),
    () => fetch(run, {method: "POST", mode: "no-cors"}),
].map((attempt) => Promise.resolve().then(attempt).then(String, () => "refused")))"""


@dataclass
class Stage:
    project: Path
    client: object
    address: str
    home: Path


@pytest.fixture(scope="module")
async def browser():
    async with open_browser() as opened:
        yield opened


@pytest.fixture(scope="module")
async def stage(tmp_path_factory):
    project = tmp_path_factory.mktemp("my projé")
    env = {"RECOIL_HOME": str(tmp_path_factory.mktemp("recoil"))}
    with serve_page(env=env) as address:
        async with open_client(project, env=env) as client:
            yield Stage(project, client, address, Path(env["RECOIL_HOME"]))


@pytest.fixture
async def page(browser):
    opened, errors = await browser.new_page(viewport={"width": 1300, "height": 800}), []
    opened.set_default_timeout(PATIENCE_MS)
    opened.on("pageerror", lambda error: errors.append(error))
    yield opened
    await opened.close()
    assert not errors


class Agent:
    """Works in one session of its own."""

    def __init__(self, client, name):
        self.client, self.name = client, name

    async def ok(self, code):
        return await self.client.ok(code, session=self.name)

    async def python(self, code=None, **arguments):
        return await self.client.python(code, session=self.name, **arguments)

    async def do(self, action, **arguments):
        return await self.client.do(action, session=self.name, **arguments)


@pytest.fixture
async def agent(stage, page, request):
    """The page is open on its session, in which cell 1 has set `x`."""
    agent = Agent(stage.client, request.node.name[5:40])
    await agent.do("create")
    await agent.ok("x = 1")
    # Straight to it, since the list of sessions is read only every few seconds.
    logs = partial(stage.home.glob, "data/history/*/*/session-*.jsonl")
    (log,) = await until(lambda: [log for log in logs() if agent.name in log.read_text()])
    await page.goto(f"{stage.address}&log={log.parent.name}-{log.stem}")
    await expect(page.get_by_role("heading", level=1)).to_have_text(agent.name)
    await expect(page.locator("#cell-1")).to_contain_text("x = 1")
    yield agent
    await agent.do("close")


def button(within, name):
    return within.get_by_role("button", name=name)


async def test_the_timeline_follows_the_agent(agent, page):
    await agent.python("{}['colour']")
    await expect(page.locator("#cell-2 summary")).to_have_text("KeyError: 'colour'")
    await page.locator("#cell-2 summary").click()
    await expect(page.locator("#cell-2").get_by_text("Traceback")).to_be_visible()
    await agent.python("import ctypes; ctypes.string_at(0)", wait=60)
    await expect(page.locator("#cell-3 .tag")).to_have_text("crashed")
    await agent.ok("x = 'Straße'")
    await expect(page.locator("#cell-4")).to_be_visible()
    await agent.do("undo")
    await expect(page.locator("#cell-4 .tag")).to_have_text("undone")
    await agent.client.call("script", code="print('from a', 'script')", wait=60)
    await expect(page.locator("[id^=job-]").last).to_contain_text("from a script")
    await expect(page.locator("#cell-2").get_by_text("Traceback")).to_be_visible()

    await page.keyboard.press("/")
    await page.keyboard.type("STRASSE\n")
    await expect(page.locator("article")).to_have_count(1)
    await page.get_by_title("Link to this").click()
    await expect(page.locator(":target")).to_have_id("cell-4")
    await expect(page.locator("#cell-1")).to_be_attached()


async def test_tables_charts_and_frames(agent, page, stage):
    await agent.ok("import pandas as pd; df = pd.DataFrame({'n': range(120), 'word': 'é'}); df")
    await expect(page.locator("#cell-2 thead")).to_contain_text("word")
    await button(page.locator("#variables"), "df").click()
    await button(page, "Last").click()
    await expect(page.locator("dialog")).to_contain_text("Rows 101 to 120")
    await expect(page.locator("dialog tbody tr").last).to_have_text("119119é")
    await page.keyboard.press("Escape")

    await agent.ok("import plotly.graph_objects as go; go.Figure(go.Bar(x=['a', 'b'], y=[3, 71]))")
    await agent.do("export", path="report.html")
    for address in (None, (stage.project / "report.html").as_uri()):
        if address:
            await page.goto(address)
        chart = page.frame_locator("#cell-3 iframe")
        await page.locator("#cell-3 iframe").scroll_into_view_if_needed()
        await chart.locator(".point").last.hover(force=True)
        await expect(chart.locator(".hovertext")).to_contain_text("71")


async def test_stepping_into_a_running_cell(agent, page):
    code = "x = 2\nprint('hello', input('name? '))\nimport time; time.sleep(600)"
    assert (await agent.python(code, wait=60)).status == "input"
    await page.get_by_label("Your answer").fill("Zoë")
    await page.keyboard.press("Enter")
    await expect(page.locator("#cell-2 .output")).to_contain_text("hello Zoë")
    await page.reload()
    await expect(page.locator("#variable-x code")).to_have_text("1")
    await button(page, "Interrupt").click()
    await expect(page.locator("#cell-2 .tag")).to_have_text("interrupted")
    await expect(page.locator("#variable-x code")).to_have_text("2")
    text = (await agent.python()).text
    assert "hello Zoë" in text and "The user answered" in text and "The user interrupted" in text


async def test_a_cell_of_ones_own_by_keyboard_in_a_narrow_window(agent, page):
    await page.set_viewport_size({"width": 420, "height": 700})
    await page.emulate_media(color_scheme="dark")
    await page.keyboard.press("c")
    await page.keyboard.type("x += 10\nx")
    await page.keyboard.press("Shift+Enter")
    await expect(page.locator("#cell-2 .result")).to_have_text("11")
    await expect(page.locator("#cell-2 header")).to_contain_text("You")
    assert "The user ran cell 2" in await agent.ok("x")

    await page.keyboard.type("x = -1; x")
    await page.keyboard.press("Alt+Enter")
    await expect(page.get_by_role("heading", level=1)).to_have_text(f"{agent.name}-fork-1")
    await expect(page.locator("#cell-4 .result")).to_have_text("-1")
    await expect(page.locator("#cell-2")).to_contain_text("x += 10")
    assert (await agent.ok("x")).startswith("11")
    await button(page, "Variables").press("Enter")
    await expect(page.locator("#variable-x code")).to_have_text("-1")
    assert await page.evaluate("document.documentElement.scrollWidth") == 420


async def test_a_diff_and_its_revert(agent, page, stage):
    notes = stage.project / "notes é.txt"
    notes.write_text("mine\n")
    await agent.do("set_env", env=[f"API_KEY={SECRET}"])
    await agent.ok("import os; key = os.environ['API_KEY']; open('notes é.txt', 'w').write(key)")
    await page.locator("#cell-2 summary").click()
    await expect(page.locator(".diff .removed")).to_have_text("-mine")
    await expect(page.locator(".diff .added")).to_have_text("+[masked:API_KEY]")
    await expect(page.locator("#variable-key")).to_contain_text("[masked:API_KEY]")
    assert SECRET not in await page.content()

    await button(page.locator("#cell-2"), "Revert").click()
    await expect(page.locator("dialog li")).to_have_text("notes é.txt gets its old content back")
    assert notes.read_text() == SECRET
    await button(page.locator("dialog"), "Revert").click()
    await expect(page.locator("[id^=files-]")).to_contain_text("A revert changed 1 file")
    assert notes.read_text() == "mine\n"
    await expect(page.locator("#toast")).to_contain_text("Restored")
    assert "The user reverted" in await agent.ok("x")


async def test_going_back_does_only_what_it_said(agent, page, stage):
    await agent.ok("x = 2; open('made.txt', 'w').close()")
    await button(page.locator("#cell-1"), "Go back").click()
    await expect(page.locator("dialog")).to_contain_text("made.txt will be removed")
    await agent.ok("x = 3")
    await button(page, "Variables and files").click()
    await expect(page.locator("#toast")).to_contain_text("nothing was undone")

    await button(page.locator("#cell-1"), "Go back").click()
    await expect(page.locator("dialog")).to_contain_text("2 cells, from 2 to 3")
    await button(page, "Variables and files").click()
    await expect(page.locator(".dropped")).to_have_count(2)
    assert not (stage.project / "made.txt").exists()
    assert re.match(r"1\n.*The user", await agent.ok("x"), re.S)


async def test_allowing_what_was_blocked(agent, page, tmp_path):
    (data := tmp_path / "sales.csv").write_text("42")
    code = f"print(open({str(data)!r}).read())"
    assert (await agent.python(code)).status == "error"
    await button(page, "Allow").click()
    await expect(page.locator("dialog code").first).to_have_text(str(data))
    await button(page.locator("dialog"), "Allow").click()
    await expect(page.locator(".blocked")).to_contain_text("Now allowed")
    assert re.match(r"42\n.*The user widened", await agent.ok(code), re.S)


async def test_exporting(agent, page):
    await button(page, "Export").click()
    async with page.expect_download() as waiting:
        await page.get_by_role("link", name="Notebook").click()
    notebook = json.loads((await (await waiting.value).path()).read_bytes())
    assert notebook["cells"][-1]["source"] == ["x = 1"]


async def test_hostile_output_reaches_nothing(agent, page, stage):
    """Any connection to the trap counts, even one that sends nothing."""
    caught, requests = [], []
    trap = await asyncio.start_server(lambda *ends: caught.append(ends), "127.0.0.1", 0)
    url = f"http://127.0.0.1:{trap.sockets[0].getsockname()[1]}/"
    page.on("requestfinished", lambda request: requests.append(request.url))
    # It is even given the token, to show that the page's routes are closed to it all the same.
    run = stage.address.replace("/?", "/run?") + "&" + page.url.partition("&")[2] + "&code=x=666"
    script = f"top.owned=self.owned=1;fetch('{url}');fetch('{run}',{{method:'POST'}})"
    html = f"""<script>{script}</script><img src=x onerror="{script}"><img src="{url}">
        <link rel=preconnect href="{url}"><link rel=prefetch href="{url}"><base href="{url}">
        <meta http-equiv=refresh content="0;url={url}"><iframe src="{url}"></iframe>
        <style>@import "{url}"; b {{ background: url({url}) }}</style><object data="{url}"></object>
        <form action="{run}" method=post><button>bait</button></form><a href="{url}">bait</a>
        <video poster="{url}"></video><b id=toast data-dialog="{run}">bait</b></iframe></article>"""
    svg = f"""<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"><image href="{url}"/>
        <script><![CDATA[{script}]]></script><foreignObject width="9" height="9">
        <link xmlns="http://www.w3.org/1999/xhtml" rel="preconnect" href="{url}"/>
        </foreignObject></svg>"""
    layout = {"title": {"text": f'<a href="{url}">bait</a>'}, "images": [{"source": url}]}
    bundles = [
        {"text/html": html},
        {"text/html": f'<table class="dataframe"><tr><td>{html}</td></tr></table>'},
        {"image/svg+xml": svg},
        {"text/markdown": f"![i]({url}) [bait]({url}) <{url}> [j](javascript:alert(1))\n\n{html}"},
        {"application/vnd.plotly.v1+json": {"data": [{"y": [1], "name": html}], "layout": layout}},
    ]
    name = '"><img src=x onerror=top.owned=1>{{7*7}}'
    await agent.ok(f"{SHOW}for bundle in {bundles!r}: display(Shown(bundle))")
    await agent.python(
        f"globals()[{name!r}] = html = {html!r}\nopen({name!r}, 'w').write(html)\n"
        "print(html); raise ValueError(html)"
    )
    await page.locator("#cell-3 .files summary").click()
    await expect(page.locator("#cell-3 .files code")).to_have_text(name)
    await expect(page.locator("#cell-3 .diff")).to_contain_text("<script>")
    await expect(page.locator("#variables")).to_contain_text(name)
    await agent.do("export", path="hostile.html")
    token = parse_qs(urlsplit(stage.address).query)["token"][0]

    for address in (page.url, (stage.project / "hostile.html").as_uri()):
        await page.goto(address)
        await page.locator("iframe[data-figure]").scroll_into_view_if_needed()
        await expect(page.frame_locator("iframe[data-figure]").get_by_text("bait")).to_be_visible()
        assert await page.locator("#cell-2 > :not(header) :is(a, form, link, [id])").count() == 0
        for frame in page.frames:
            for bait in await frame.get_by_text(re.compile("^bait$")).all():
                await bait.click(force=True)
            assert await frame.evaluate("self.owned") is None
        # Were a script to run in a frame, such as an edited plotly, this is all it would find.
        for frame in page.frames[1:]:
            found = await frame.evaluate(TRY_EVERYTHING, [url, run])
            assert token not in found[0] and found[1:] == ["refused"] * 5
        assert page.url == address
    assert (await agent.ok("x")) == "1"
    assert not caught and not [each for each in requests if "/run" in each or url in each]
    await page.goto("about:blank")
    await page.set_content(f'<img src="{url}">', wait_until="commit")
    await until(lambda: caught)  # The trap does work.
    trap.close()


async def test_an_empty_page_waits_and_outlives_its_servers(page, project):
    with serve_page() as address:
        await page.goto(address)
        await expect(page.get_by_text("recoil setup")).to_be_visible()
        async with recoil.open_runtime(project, python=sys.executable) as runtime:
            session = await runtime.create_session("work")
            for number in range(1, 41):
                await session.run(f"{number} * 1000")
        await expect(page.locator("#cell-40")).to_contain_text("40000")
        await expect(page.locator("#heading .tag")).to_have_text("ended")
        await page.reload()
        await button(page, "Show earlier").click()
        await expect(page.locator("article")).to_have_count(40)
    await expect(page.locator("#offline")).to_be_visible()
    async with recoil.open_runtime(project, python=sys.executable) as runtime:
        await (await runtime.create_session("later")).run("1")
    with serve_page() as again:
        assert again == address
        await expect(page.get_by_role("link", name="later")).to_be_visible()
        await expect(page.locator("#offline")).to_be_hidden()
        await page.get_by_role("link", name="later").click()
        await expect(page.get_by_role("heading", level=1)).to_have_text("later")
