"""Compare: which run did better, and what differed?"""

import streamlit as st

from fldash.charts.comparison import METRICS, curve
from fldash.results import comparison
from fldash.runs import open_store
from fldash.ui import sharing
from fldash.ui.chart import chart_row
from fldash.ui.kept_runs import run_number, stored_run_of
from fldash.ui.shell import errors_shown, plain, table

MOST_RUNS = 40
REFRESH_SECONDS = 2


def show() -> None:
    runs = {run.id: run for run in open_store().every()[::-1]}
    heading = st.container(horizontal=True, vertical_alignment="center")
    heading.title("Which run did better?", anchor=False)
    if not runs:
        st.page_link("pages/home.py", label="Nothing has been run yet. Start with an example", icon=":material/home:")
        return
    if "runs" in st.query_params:
        asked = [part for part in st.query_params["runs"].split(",") if part][:MOST_RUNS]
    else:
        asked = [str(run.id) for run in runs.values() if not run.is_control][:3]
        if len(asked) == 1:
            asked += [str(control) for control in runs[int(asked[0])].controls.values() if control in runs]
    if gone := ", ".join(part[:20] for part in asked if run_number(part) not in runs):
        plain(f"There is no run {gone}. It was deleted, or belongs to another fldash home folder.", "neutral")
    st.session_state.compared = list(dict.fromkeys(run_number(part) for part in asked if run_number(part) in runs))
    chosen = st.multiselect(
        "Runs",
        runs,
        format_func=lambda run_id: f"{run_id} · {runs[run_id].name}",
        key="compared",
        on_change=lambda: st.query_params.update(runs=",".join(map(str, st.session_state.compared))),
        max_selections=MOST_RUNS,
        placeholder="Choose two or more runs",
        label_visibility="collapsed",
    )
    if not chosen:
        st.info("Choose runs above. Those that differ only in their seed are drawn as one line with a band.")
        return
    st.query_params["runs"] = ",".join(map(str, chosen))
    with heading:
        sharing.report_button(chosen)
    active = any(runs[run_id].is_active for run_id in chosen)
    st.fragment(_body, run_every=REFRESH_SECONDS if active else None)(chosen, active)


def _body(chosen: list[int], was_active: bool) -> None:
    with errors_shown():
        runs = [run for run_id in chosen if (run := open_store().find(run_id))]
        if len(runs) < len(chosen) or any(run.is_active for run in runs) != was_active:
            st.rerun()
        groups = comparison.grouped([stored_run_of(run) for run in runs])
        by_id = {group.members[0].id: group for group in groups}
        pinned = run_number(st.query_params.get("baseline", ""))
        st.session_state.baseline = pinned if pinned in by_id else next(iter(by_id))
        table(comparison.outcomes(groups, by_id[st.session_state.baseline]))
        with st.container(horizontal=True, vertical_alignment="center"):
            st.caption(
                "Mean ± standard deviation over finished seeds. In brackets: the difference from the baseline:",
                width="content",
            )
            st.selectbox(
                "Baseline",
                by_id,
                format_func=lambda run_id: by_id[run_id].name,
                key="baseline",
                on_change=lambda: st.query_params.update(baseline=str(st.session_state.baseline)),
                label_visibility="collapsed",
                width=420,
            )
        chart_row({metric: curve(groups, metric) for metric in METRICS}, "compare")
        st.header("What differed", anchor=False)
        differences = comparison.differences(groups)
        if differences.empty:
            st.write("Nothing but names and seeds." if len(runs) > 1 else "Add a second run to see.")
        else:
            table(differences)
