"""How long a newcomer waits, from the click on the first example to its first chart. benchmarks.release asks."""

import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.browser.driver import Visitor, launch_chromium, plot, serve


def seconds_to_first_chart(checkout: Path, reading_seconds: float) -> float:
    command, environment = [sys.executable, "-P", "-m", "fldash"], {"PYTHONPATH": str(checkout)}
    with (
        sync_playwright() as playwright,
        launch_chromium(playwright) as browser,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        serve(Path(folder) / "home", command=command, environment=environment) as server,
        Visitor(browser, server.url) as visitor,
    ):
        page = visitor.page
        page.goto("/")
        button = page.get_by_role("button", name="Watch FLAME stop a backdoor")
        button.wait_for()
        time.sleep(reading_seconds)
        clicked = time.monotonic()
        button.click()
        plot(page, "Does the model work").wait_for()
        return time.monotonic() - clicked
