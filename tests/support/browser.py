"""The system's Chromium, driven through Playwright's async API."""

import pytest

from tests.support.programs import find_program

_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
# Pages get loopback and nothing else, whatever they or the browser ask for.
_FLAGS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
)


@pytest.fixture
async def browser():
    """A new browser for each test, as Playwright's objects belong to one event loop."""
    from playwright.async_api import async_playwright

    chromium = find_program(*_NAMES)
    async with async_playwright() as playwright:
        launched = await playwright.chromium.launch(executable_path=chromium, args=_FLAGS)
        yield launched
        await launched.close()
