"""Finding the run that a link names, and keeping what this tab has read of it."""

import streamlit as st

from fldash.results.stored_run import History
from fldash.runs import Run, open_store
from fldash.ui.shell import plain

KEPT_HISTORIES = 50


def history_of(run: Run) -> History:
    """This tab's view of a run, brought up to date."""
    kept: dict[int, History] = st.session_state.setdefault("histories", {})
    history = kept.pop(run.id, None) or History(open_store(), run)
    history.refresh(run)
    kept[run.id] = history
    if len(kept) > KEPT_HISTORIES:
        del kept[next(iter(kept))]
    return history


def run_number(text: str) -> int:
    """0, which no run has, for anything that is not a number."""
    return int(text) if text.isdecimal() and len(text) < 19 else 0


def linked_run() -> Run | None:
    """The run that the address names. Says so on the page if there is none."""
    asked = st.query_params.get("run", "")
    run = open_store().find(run_number(asked))
    if run is None:
        st.title("There is no such run", anchor=False)
        plain(
            f"The link asks for run “{asked[:40]}”. It was deleted, or belongs to another fldash home folder.", "body"
        )
        st.page_link("pages/home.py", label="See the runs that exist", icon=":material/home:")
    return run
