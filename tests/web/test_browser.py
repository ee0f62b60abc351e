"""Each job of the page, done in a real browser while an agent works through a real client."""

import asyncio
import json
import re
import sys
from urllib.parse import parse_qs, urljoin, urlsplit

import pytest
from playwright.async_api import expect
from support.client import until
from support.page import button, serve_page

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
    await page.keyboard.type(" STRASSE \n")
    await expect(page.locator("article")).to_have_count(1)
    await agent.ok("open('Stras' + 'se.txt', 'w').close()")
    await expect(page.locator("article")).to_have_count(2)
    assert await page.evaluate("CSS.highlights.get('match').size") == 1
    await page.get_by_title("Link to this").first.click()
    await expect(page.locator(":target")).to_have_id("cell-4")
    await expect(page.locator("#cell-1")).to_be_attached()


async def test_tables_charts_and_frames(agent, page, stage):
    await agent.ok("import pandas as pd; df = pd.DataFrame({'n': range(120), 'word': 'é'}); df")
    await expect(page.locator("#cell-2 thead")).to_contain_text("word")
    await button(page.locator("#panel"), "df").click()
    await button(page, "Next").evaluate("next => { next.click(); next.click() }")
    await expect(page.locator("dialog")).to_contain_text("Rows 101 to 120")
    await expect(page.locator("dialog tbody tr").last).to_have_text("119119é")
    await page.get_by_label("Go to row").fill("43")
    await page.keyboard.press("Enter")
    await expect(page.locator("dialog tbody tr").first).to_have_text("4242é")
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
    await button(page.locator("#cell-1"), "Undo from here").click()
    await expect(page.locator("#toast")).to_contain_text(
        "Wait for the cell to end, or interrupt it."
    )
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


async def test_a_diff_masks_the_sessions_secrets(agent, page, stage):
    (stage.project / "notes é.txt").write_text("mine\n")
    await agent.do("set_env", env=[f"API_KEY={SECRET}"])
    await agent.ok("import os; key = os.environ['API_KEY']; open('notes é.txt', 'w').write(key)")
    await page.locator("#cell-2 summary").click()
    await expect(page.locator(".diff .removed span")).to_have_text("-mine")
    await expect(page.locator(".diff .added span")).to_have_text("+[masked:API_KEY]")
    await expect(page.locator("#variable-key")).to_contain_text("[masked:API_KEY]")
    assert SECRET not in await page.content()


async def test_an_answer_reaches_only_the_prompt_that_was_shown(agent, page):
    code = "import getpass; x = input('name? '), getpass.getpass(), input('Delete it? [Y/n] ')"
    assert (await agent.python(code, wait=60)).status == "input"
    await page.get_by_label("Your answer").fill("Zoë")
    first = await page.locator(".answer").get_attribute("action")
    await button(page, "Send").dblclick()
    await expect(page.locator(".echo")).to_have_text("You answered Zoë")
    await expect(page.get_by_label("Your answer")).to_have_attribute("type", "password")
    assert (await page.request.post(urljoin(page.url, first))).status == 400
    await page.get_by_label("Your answer").fill("hunter2")
    await page.keyboard.press("Enter")
    await expect(page.locator("#answer-cell-2-3")).to_be_visible()
    assert "hunter2" not in await page.content()
    await agent.python(stdin="n", wait=60)
    assert (await agent.ok("x")).startswith("('Zoë', 'hunter2', 'n')")


async def test_a_long_session_reads_both_ways_and_keeps_the_readers_place(agent, page):
    async def run(cells):
        for _ in range(cells):
            await agent.ok("x += 1; x")

    async def read_to(last):
        while not await page.locator(f"#cell-{last}").count():
            await page.evaluate("document.querySelector('[data-later]')?.click()")
            await asyncio.sleep(0.1)
        shown = await page.locator("article[id^=cell-] .number").all_text_contents()
        assert shown == [str(number) for number in range(int(shown[0]), last + 1)]

    await run(19)
    await expect(page.locator("#cell-20")).to_be_in_viewport()
    await page.locator("#cell-5").evaluate("cell => cell.scrollIntoView()")
    await expect(page).to_have_url(re.compile("at=cell-5"))
    await run(60)
    await read_to(80)
    await expect(page.locator("#cell-5")).to_be_in_viewport()
    await expect(page.locator("article[data-new]").first).to_have_id("cell-21")
    await expect(page.locator("#to-latest")).to_contain_text("60 new")

    await page.goto(agent.address)
    await expect(page.locator("#cell-21")).to_be_in_viewport()
    await expect(page.locator("#cell-80")).not_to_be_attached()
    await read_to(80)
    await page.goto(f"{agent.address}&at=cell-3")
    await page.locator("#to-latest").click()
    await expect(page.locator("#cell-80")).to_be_in_viewport()
    await run(1)
    await expect(page.locator("#cell-81")).to_be_in_viewport()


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
    await agent.do("undo")
    await expect(page.locator(".dropped")).to_be_visible()
    await button(page, "Export").click()
    await page.get_by_role("link", name="Notebook").click()
    await expect(page.locator("#toast")).to_contain_text("nothing to export")


async def test_a_session_in_a_subfolder_is_told_and_stays_shown_when_it_ends(page, stage, agent):
    (folder := stage.project / "inner").mkdir()
    await stage.client.do("create", session="inner", project="inner")
    await stage.client.ok("open('made.txt', 'w').close()", session="inner")
    await expect(page.get_by_role("link", name="inner")).to_be_visible()
    await page.goto(stage.address)
    await expect(page.locator("#heading")).to_contain_text("in inner")
    await button(page.locator("#cell-1"), "Revert").click()
    await button(page.locator("dialog"), "Revert").click()
    await expect(page.locator("#cell-1 .files .tag")).to_have_text("reverted")
    assert not (folder / "made.txt").exists()
    assert "The user" in await stage.client.ok("1", session="inner")
    await stage.client.do("close", session="inner")
    await expect(page.locator("#code")).to_have_count(0)
    await expect(page.locator("#heading")).to_contain_text("inner ended")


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
    await expect(page.locator("#panel")).to_contain_text(name)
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
        assert page.url.partition("&at=")[0] == address.partition("&at=")[0]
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
        await page.goto(f"{address}&at=cell-40")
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
