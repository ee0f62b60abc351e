"""A real page in a real browser, beside an agent that works through a real client."""

import itertools
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest
from playwright.async_api import expect
from support.client import open_client, until
from support.page import PATIENCE_MS, open_browser, serve_page

NUMBERS = itertools.count(100)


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
async def unwatched_agent(stage, request):
    """An agent in whose session cell 1 has set `x`. Its `address` is that session's page."""
    agent = Agent(stage.client, f"{request.node.originalname[5:30]}-{next(NUMBERS)}")
    await agent.do("create")
    await agent.ok("x = 1")
    # Straight to it, since the list of sessions is read only every few seconds.
    logs = partial(stage.home.glob, "data/history/*/*/session-*.jsonl")
    (log,) = await until(lambda: [log for log in logs() if f'"{agent.name}"' in log.read_text()])
    agent.address = f"{stage.address}&log={log.parent.name}-{log.stem}"
    yield agent
    await agent.do("close")


@pytest.fixture
async def agent(unwatched_agent, page):
    """That agent, with the page open on its session."""
    await page.goto(unwatched_agent.address)
    await expect(page.get_by_role("heading", level=1)).to_have_text(unwatched_agent.name)
    await expect(page.locator("#cell-1")).to_contain_text("x = 1")
    return unwatched_agent
