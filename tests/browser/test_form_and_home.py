from playwright.sync_api import expect

from fldash.runs import liveness
from fldash.runs.launch import launch
from tests.browser.driver import Visitor, choose, settle, type_into
from tests.helpers import small, sql, stored

OUT_OF_PLACE = """() => {
    const leaves = [...document.querySelectorAll('[data-testid="stMain"] :is(p, h1, h2, button, input)')]
        .filter((element) => element.checkVisibility({opacityProperty: true}) && element.offsetWidth > 1);
    const found = leaves.filter((element) => element.getBoundingClientRect().right > innerWidth);
    for (const [index, one] of leaves.entries()) {
        for (const other of leaves.slice(index + 1)) {
            const [a, b] = [one.getBoundingClientRect(), other.getBoundingClientRect()];
            const across = Math.min(a.right, b.right) - Math.max(a.left, b.left);
            const down = Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top);
            if (across > 2 && down > 2 && !one.contains(other)) found.push(one);
        }
    }
    return found.map((element) => element.outerHTML.slice(0, 200));
}"""


def box(page, label):
    return page.get_by_label(label, exact=True).locator("visible=true").first


def beside(page, label):
    return box(page, label).locator('xpath=ancestor::*[@data-testid="stColumn"][1]').get_by_test_id("stAlert")


def try_method(page, query, key):
    page.get_by_role("link", name="Methods").click()
    type_into(page, "Search", query)
    button = page.locator(f".st-key-try-{key}").get_by_role("button").locator("visible=true")
    expect(button).to_have_count(1)  # its card from before the search lingers until the page is drawn
    button.click()
    expect(page.get_by_role("button", name="Save as file")).to_be_visible()
    settle(page)


def test_the_form_points_at_each_problem_and_keeps_what_was_set(page):
    page.goto("/new")
    page.get_by_text("Also run the controls").click()
    settle(page)
    steps_back = page.evaluate("history.length")
    page.get_by_text("Model and training").click()
    type_into(page, "Learning rate", 0.05)
    choose(page, "Training", "Gradient of a batch")
    expect(page.get_by_text("no optimality gap")).to_be_visible()
    for label, value in [("Clients", 0), ("Rounds", 0), ("Name", "  ")]:
        type_into(page, label, value)
    for label in ("Clients", "Rounds", "Name"):
        expect(beside(page, label)).to_contain_text("Give")
    assert page.evaluate("history.length") == steps_back

    for label, value in [("Clients", 30), ("Name", "Mine"), ("Rounds", 9_000_000)]:
        type_into(page, label, value)
    expect(beside(page, "Record every")).to_be_visible()
    type_into(page, "Rounds", 9)
    type_into(page, "Seed", 5)

    def assert_kept():
        expect(page.get_by_role("button", name="Save as file")).to_be_visible()
        expect(page.get_by_label("Also run the controls", exact=True)).not_to_be_checked()
        for label, value in [("Name", "Mine"), ("Rounds", "9"), ("Learning rate", "0.05"), ("Seed", "5")]:
            expect(page.get_by_label(label, exact=True).first).to_have_value(value)
        settle(page)

    page.get_by_role("link", name="Home").click()
    expect(page.get_by_role("heading", name="Your runs")).to_be_visible()
    page.get_by_role("link", name="New experiment").click()
    assert_kept()
    page.reload()
    assert_kept()
    try_method(page, "multi krum", "defense-multi_krum")
    try_method(page, "sign-flip", "attack-sign_flip")
    assert_kept()
    expect(page.get_by_role("combobox", name="Defense").first).to_have_value("Multi-Krum")
    expect(page.get_by_role("combobox", name="Attack").first).to_have_value("Sign flipping")


def test_rename_stays_open_while_the_last_run_ends(page, served):
    with liveness.as_owner(served.folder) as owner:
        run = launch(served, small(name="Before", seed=43), owner=owner)
        page.goto("/")
        type_into(page, "Search", f"Run {run.id}")
        row = page.locator(f".st-key-run-{run.id}")
        row.get_by_role("button", name="More").click()
        page.get_by_role("menuitem", name="Rename").click()
        name = page.get_by_role("dialog").get_by_label("Name", exact=True)
        name.fill("Half typed")
        sql(served.folder, "UPDATE runs SET status = 'stopped' WHERE status IN ('queued', 'running')")
    expect(row.get_by_text("Stopped")).to_be_visible()
    settle(page)
    expect(name).to_have_value("Half typed")
    page.get_by_role("button", name="Save").click()
    expect(row.get_by_text("Half typed")).to_be_visible()


def test_home_the_form_and_methods_fit_a_phone(browser, server, served):
    run = stored(served, small(name="A long name, " * 5, seed=44))
    with Visitor(browser, server.url, (390, 844), "dark") as visitor:
        page = visitor.page
        for address, last in [("/new", "of memory a run"), ("/methods", "settings of krum"), ("/", f"Run {run.id} ·")]:
            page.goto(address)
            expect(page.get_by_text(last).first).to_be_visible()
            settle(page)
            expect(page.get_by_test_id("stSkeleton")).to_have_count(0)
            assert page.evaluate(OUT_OF_PLACE) == [], address
        figures = page.locator(f".st-key-run-{run.id} .fl-figure")
        titles = figures.evaluate_all("all => all.map((one) => getComputedStyle(one, '::before').content)")
        assert [title.strip('" ') for title in titles] == ["Accuracy", "Attack success"]
        expect(page.locator(".st-key-headings")).to_be_hidden()
        visitor.assert_clean()
