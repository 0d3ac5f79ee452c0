"""Fixtures. A test that uses the browser is `async` and marked `pytest.mark.anyio`."""

import pytest
from playwright.async_api import async_playwright

from harness import PATIENCE_SECONDS, launch_chromium, serving

pytest.register_assert_rewrite("guards")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture
def valetkey():
    with serving() as service:
        yield service


@pytest.fixture(scope="module")
async def browser():
    async with async_playwright() as playwright, await launch_chromium(playwright) as chromium:
        yield chromium


@pytest.fixture
async def page(browser):
    """A tab with cookies of its own."""
    async with await browser.new_context() as context:
        context.set_default_timeout(PATIENCE_SECONDS * 1000)
        yield await context.new_page()
