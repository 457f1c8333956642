import re

import tomli_w
from playwright.sync_api import expect

from tests.browser.driver import plot, settle, traces
from tests.helpers import HOSTILE_NAME, SMALL


def test_a_contest_fills_in_and_a_cell_leads_to_a_run(page, served):
    grid = {"defense": ["median", {"name": "krum", "f": 9}], "attacks.0.clients": [1, 3], "seed": [5]}
    content = tomli_w.dumps(SMALL | {"name": HOSTILE_NAME, "attacks": [{"name": "ipm"}], "sweep": grid})
    page.goto("/arena?sweep=new")
    page.get_by_role("radio", name="My own choice").click()
    expect(page.get_by_text("Share of clients that attack")).to_be_visible()
    page.get_by_role("radio", name="A file").click()
    page.locator("input[type=file]").set_input_files(
        {"name": "a.toml", "mimeType": "text/plain", "buffer": content.encode()}
    )
    expect(page.get_by_text("6 runs, controls included")).to_be_visible()
    page.get_by_role("button", name="Start the contest").click()
    expect(page.get_by_text("6 of 6 runs done")).to_be_visible()
    expect(page.get_by_text(HOSTILE_NAME, exact=True)).to_be_visible()
    expect(plot(page, "Where does it break")).to_be_visible()
    expect(page.get_by_role("cell", name=re.compile("needs at least 21 clients")).first).to_be_visible()
    settle(page)
    assert [row[1] for row in traces(page, "Each defense against")[0]["text"]] == ["cannot work"] * 2
    plot(page, "Each defense against").locator(".nsewdrag").click(position={"x": 30, "y": 10}, force=True)
    page.get_by_role("link", name="Seed 5").click()
    expect(page.get_by_role("heading", name=re.compile("Median · .*1 attacker"))).to_be_visible()
