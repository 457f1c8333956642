import re

from playwright.sync_api import expect

from fldash.results import stored_sweep
from tests.browser.driver import choose, plot, traces, type_into
from tests.data.samples import SITES, add_clinics, clinics
from tests.helpers import HOSTILE_NAME, small, stored


def test_a_table_goes_from_upload_to_a_ranking(page, served):
    table = clinics().assign(site=lambda table: table["site"].replace({"Bern": "Zürich", "São Paulo": "Genève"}))
    content = "Export of the year\n\n" + table.to_csv(index=False, sep=";", decimal=",")
    page.goto("/data")
    page.locator("input[type=file]").set_input_files(
        {"name": "wards.csv", "mimeType": "text/csv", "buffer": content.encode("utf-16")}
    )
    choose(page, "Label", "outcome")
    choose(page, "Site", "site")
    expect(page.get_by_text(re.compile("240 rows from 2 sites"))).to_be_visible()
    type_into(page, "Name", "two_wards")
    page.get_by_role("button", name="Save the data set").click()
    expect(page.get_by_text("two_wards", exact=True)).to_be_visible()
    page.get_by_role("button", name="Which defense for us?").first.click()
    expect(page.get_by_text(re.compile(r"^(\d+) of \1 runs done"))).to_be_visible(timeout=120_000)
    expect(page.get_by_role("cell", name=re.compile("needs at least 3 clients")).first).to_be_visible()
    page.get_by_role("tab", name="Ranking by worst case").click()
    expect(page.get_by_text(re.compile("secure aggregation")).first).to_be_visible()
    sweep = stored_sweep.load(served, int(page.url.rpartition("=")[2]))
    attacked = {site for run in sweep.runs.values() for one in run.experiment["attacks"] for site in one["sites"]}
    assert attacked == {"Genève", "Zürich"}


def test_the_live_page_names_the_sites(page, served):
    add_clinics()
    changes = {"data": "clinics", "clients": 4, "attacks": [{"name": "sign_flip", "sites": ["Bern"]}]}
    run = stored(served, small(name=HOSTILE_NAME, **changes))
    page.goto(f"/live?run={run.id}")
    page.get_by_role("tab", name="Per site").click()
    for site in SITES:
        expect(page.get_by_role("cell", name=site, exact=True).first).to_be_visible()
    expect(plot(page, "Who was listened to").first.get_by_text("Genève")).to_be_visible()
    assert traces(page, "Who was listened to")[0]["y"][0] == "Bern"
