from tests.browser.driver import Visitor, serve
from tests.browser.test_live_page import clone_a_running_run


def test_clone_on_a_running_run_opens_the_form_20_times_out_of_20(browser, home, store):
    with serve(home) as server, Visitor(browser, server.url) as visitor:
        clone_a_running_run(visitor.page, store, times=20)
        visitor.assert_clean()
