"""Starting the real server and driving it in Chromium. The benchmarks and the screenshot script use this too."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from playwright.sync_api import TimeoutError

from tests.helpers import FLDASH, end_workers, free_port, wait_for

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


class Server(NamedTuple):
    url: str
    home: Path
    process: subprocess.Popen
    log: Path


def launch_chromium(playwright):
    path = os.environ.get("FLDASH_CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    return playwright.chromium.launch(executable_path=path, args=QUIET)


@contextmanager
def serve(home, *options, command=FLDASH, environment=None, address="127.0.0.1", start=("ui", "--port")):
    port, log = free_port(), home.with_name(f"{home.name}-server.log")
    home.parent.mkdir(parents=True, exist_ok=True)
    settings = {"FLDASH_HOME": str(home), "STREAMLIT_SERVER_HEADLESS": "true", "PYTHONUNBUFFERED": "1"}
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, *start, str(port), *options],
            env=os.environ | settings | (environment or {}),
            cwd=home.parent,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def listening():
        assert process.poll() is None, log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex((address, port)) == 0

    try:
        wait_for(listening)
        yield Server(f"http://{address}:{port}", home, process, log)
    finally:
        process.kill()
        process.wait()
        end_workers(home)


class Visitor:
    def __init__(self, browser, url, size=(1366, 768), scheme="light", **options):
        viewport = {"width": size[0], "height": size[1]}
        self.context = browser.new_context(base_url=url, viewport=viewport, color_scheme=scheme, **options)
        self.context.set_default_timeout(60_000)
        self.page, self.outside, self.errors = self.context.new_page(), [], []
        own = (url, "data:", "blob:")
        self.context.on("request", lambda request: request.url.startswith(own) or self.outside.append(request.url))
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))

    def assert_clean(self):
        assert self.outside == [], self.outside
        assert self.errors == [], self.errors
        assert self.page.get_by_test_id("stException").all_inner_texts() == []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.context.close()


def settle(page):
    """Wait until the script has run to its end."""
    page.wait_for_timeout(250)
    page.locator('[data-testid="stApp"][data-test-script-state="notRunning"]').wait_for()


def plot(page, title):
    return page.locator(f'.fl-plot.js-plotly-plot[aria-label^="{title}"]')


def traces(page, title):
    return plot(page, title).evaluate("plot => plot.data")


def choose(scope, label, option):
    page = getattr(scope, "page", scope)
    box = scope.get_by_role("combobox", name=label).first
    # A redraw that is still under way closes the list, and a user would then open it again.
    for seconds in (5, 15, 60):
        try:
            box.click()
            box.fill(option)
            page.get_by_role("option", name=option, exact=True).click(timeout=1000 * seconds)
            break
        except TimeoutError:
            if seconds == 60:
                raise
            box.blur()
    settle(page)


def type_into(scope, label, value):
    field = scope.get_by_label(label, exact=True).locator("visible=true").first
    field.fill(str(value))
    field.press("Enter")
    settle(getattr(scope, "page", scope))
