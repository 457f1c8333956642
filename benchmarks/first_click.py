"""How long a newcomer waits: from the click on the first preset to its first round, and to the end of its controls."""

import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.browser.driver import Visitor, launch_chromium, plot, serve
from tests.helpers import sql, wait_for


def measure(browser, reading_seconds: float) -> tuple[float, float]:
    with (
        tempfile.TemporaryDirectory() as folder,
        serve(Path(folder) / "home") as server,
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
        first = time.monotonic() - clicked
        wait_for(lambda: sql(server.home, "SELECT count(*) FROM runs WHERE status = 'finished'") == [(3,)])
        return first, time.monotonic() - clicked


def main() -> None:
    with sync_playwright() as playwright:
        browser = launch_chromium(playwright)
        for reading_seconds in (0, 0, 5, 5):
            first, end = measure(browser, reading_seconds)
            print(f"Click after {reading_seconds} s on the page: first round {first:.1f} s, all three runs {end:.1f} s")


if __name__ == "__main__":
    main()
