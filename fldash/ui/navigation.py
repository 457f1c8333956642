"""Going to another page. Use this, and never `st.switch_page`, which a page that refreshes itself undoes."""

from typing import NoReturn

import streamlit as st
from streamlit.runtime.scriptrunner import get_script_run_ctx


def open_page(name: str, **query: object) -> NoReturn:
    """Such as `open_page("live", run=3)`.

    Until the browser hears of the new page, it goes on asking for refreshes of the old one. Streamlit answers one by
    switching back, to a fragment that is gone by then, so the page stays blank. It does ignore requests for fragments
    that it no longer holds, so they are dropped first.
    """
    if context := get_script_run_ctx():
        context.fragment_storage.clear()
    st.switch_page(f"pages/{name}.py", query_params={key: str(value) for key, value in query.items()})
