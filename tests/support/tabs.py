"""One small interface to a browser's tab, so that a test can run in Chromium and in Firefox.

Playwright cannot drive a stock Firefox, so Selenium does that.
"""

import asyncio
import shutil
import time
from contextlib import contextmanager, suppress

import pytest
from playwright.async_api import Error as PlaywrightError
from selenium import webdriver
from selenium.common import WebDriverException
from support.page import PATIENCE_MS
from support.pythons import TOOLS

TEXTS = """(selector) => [...document.querySelectorAll(selector)]
    .filter((it) => it.checkVisibility())
    .map((it) => it.textContent.trim().replace(/\\s+/g, " "))"""
FIND = """([selector, text]) => [...document.querySelectorAll(selector)].find(
    (it) => it.checkVisibility() && !it.disabled && it.textContent.includes(text))"""


class Tab:
    """Its methods wait until what they need is on the page. A selector is CSS."""

    async def goto(self, address):
        """Leave the last page first: it may reload itself, which would cancel the navigation."""

        async def leave():
            await self._open("about:blank")
            return await self.evaluate("() => location.href") == "about:blank"

        await self._retry(leave, "leave the page")
        await self._open(address)

    async def click(self, selector, text=""):
        """Click the first such element that has `text` in it."""
        await self._retry(lambda: self._click(selector, text), f"click {selector} {text!r}")

    async def shows(self, selector, *texts):
        """Wait until there is one such element for each of `texts`, and each has its text in it."""

        async def matches():
            self._found = found = await self.evaluate(TEXTS, selector)
            return (
                found is not None
                and len(found) == len(texts)
                and all(map(str.__contains__, found, texts))
            )

        await self._retry(matches, f"find {texts} in {selector}")

    async def _retry(self, attempt, what):
        deadline, self._found = time.monotonic() + PATIENCE_MS / 1000, None
        while time.monotonic() < deadline:
            with suppress(PlaywrightError, WebDriverException):  # The page is being redrawn.
                if await attempt():
                    return
            await asyncio.sleep(0.05)
        pytest.fail(f"Could not {what}; found {self._found}")


class ChromiumTab(Tab):
    def __init__(self, page):
        self._page, self._open = page, page.goto
        self.evaluate, self.fill = page.evaluate, page.fill

    async def _click(self, selector, text):
        if element := (await self._page.evaluate_handle(FIND, [selector, text])).as_element():
            await element.click()
        return element


class FirefoxTab(Tab):
    def __init__(self, driver):
        self._driver = driver

    async def _open(self, address):
        self._driver.get(address)

    async def evaluate(self, function, argument=None):
        return self._driver.execute_script(f"return ({function})(arguments[0])", argument)

    async def fill(self, selector, text):
        field = self._driver.find_element("css selector", selector)
        field.clear()
        field.send_keys(text)

    async def _click(self, selector, text):
        if element := await self.evaluate(FIND, [selector, text]):
            element.click()
        return element


@contextmanager
def open_firefox():
    firefox = shutil.which("firefox-esr")
    geckodriver = shutil.which(TOOLS / "geckodriver/bin/geckodriver") or shutil.which("geckodriver")
    if not (firefox and geckodriver):
        pytest.skip("needs firefox-esr and geckodriver")
    options = webdriver.FirefoxOptions()
    options.binary_location = firefox
    options.add_argument("--headless")
    # No name resolves, so the browser itself reaches nothing but loopback.
    options.set_preference("network.dns.disabled", True)
    options.set_preference("network.proxy.type", 0)
    with webdriver.Firefox(options, webdriver.FirefoxService(geckodriver)) as driver:
        driver.set_window_size(1300, 900)
        yield driver
