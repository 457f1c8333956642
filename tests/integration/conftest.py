import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.driver import launch_chromium
from tests.integration.services import PATIENCE_SECONDS

expect.set_options(timeout=1000 * PATIENCE_SECONDS)


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    """Whatever proxy the machine has, these requests stay on it."""
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1,127.0.0.2")


@pytest.fixture
def browser():
    """Unlike the browser tests' own, it never skips: whoever asks for these tests wants them run."""
    with sync_playwright() as playwright:
        chromium = launch_chromium(playwright)
        yield chromium
        chromium.close()
