"""Arena: which defense should I trust?"""

import streamlit as st

from fldash.charts import arena
from fldash.core import formatting
from fldash.core.access import is_read_only
from fldash.reports import sweep_files
from fldash.results import stored_sweep
from fldash.results.standings import MEASURES, SweepResults
from fldash.runs import open_store
from fldash.runs.workers import pool
from fldash.studies import sweep_control
from fldash.ui import actions
from fldash.ui.chart import chart
from fldash.ui.kept_runs import run_number
from fldash.ui.shell import STATUS_BADGES, errors_shown, plain, table

REFRESH_SECONDS = 2


def show() -> None:
    store = open_store()
    names = stored_sweep.names(store)
    asked = st.query_params.get("sweep")
    wants_form = not is_read_only() and (asked == "new" or not names)
    with st.container(horizontal=True, vertical_alignment="center"):
        st.title("Which defense should I trust?", anchor=False)
        wanted = run_number(asked) if asked else next(iter(names), None)
        st.session_state.sweep = wanted if wanted in names else None
        if names:
            st.selectbox(
                "Contest",
                names,
                None,
                lambda sweep_id: f"{sweep_id} · {names[sweep_id]}",
                key="sweep",
                on_change=lambda: st.query_params.update(sweep=str(st.session_state.sweep or "new")),
                placeholder="Earlier contests",
                label_visibility="collapsed",
                width=320,
            )
        if not (wants_form or is_read_only()):
            st.button("New contest", icon=":material/add:", on_click=lambda: st.query_params.update(sweep="new"))
    if wants_form:
        from fldash.ui import arena_form

        arena_form.show()
    elif sweep_id := st.session_state.sweep:
        active = stored_sweep.load(store, sweep_id).is_active
        st.fragment(_body, run_every=REFRESH_SECONDS if active else None)(sweep_id, active)
        if doomed := st.session_state.pop("doomed_sweep", None):
            actions.delete_sweep_dialog(doomed)
    else:
        st.info("There is no such contest. It may have been deleted." if names else "No contest has been run yet.")


def _body(sweep_id: int, was_active: bool) -> None:
    with errors_shown():
        store = open_store()
        stored = stored_sweep.load(store, sweep_id)
        if (was_active and sweep_control.resume(store, stored, only_lost=True)) or stored.is_active != was_active:
            st.rerun()
        pool.ensure_workers(store)
        standings = SweepResults(stored)
        _header(standings)
        with st.container():
            if conclusion := standings.conclusion():
                plain(" ".join(conclusion), "neutral")
        grid, ranking = st.tabs(["Every cell", "Ranking by worst case"], key="arena-tabs")
        with grid:
            _grid(standings)
        with ranking:
            if not standings.worst.empty:
                table(standings.ranking())
            st.caption(f"{arena.RANKING} {arena.SECURE_AGGREGATION}")
        if not (left_out := standings.honest_left_out()).empty:
            st.header("How often is each honest site left out?", anchor=False)
            table(left_out)
            st.caption(arena.LEFT_OUT)
        for index, (name, harm) in enumerate(standings.breaking_points().items()):
            chart(arena.breaking_point(name, harm), f"break-{sweep_id}-{index}")
        if not (problems := standings.problems()).empty:
            st.header("Cells without a result", anchor=False)
            table(problems)


def _header(standings: SweepResults) -> None:
    stored = standings.sweep
    done = stored.count("finished", "diverged")
    progress = f"{done:,} of {formatting.plural(len(stored.runs), 'run')} done"
    if stored.reused:
        progress += f", {stored.reused:,} of them reused"
    if failed := stored.counts["failed"]:
        progress += f"; {failed:,} failed"
    with st.container(horizontal=True, vertical_alignment="center", gap="medium"):
        plain(stored.name, "name")
        st.progress(done / max(1, len(stored.runs)), progress)
        if not is_read_only():
            if stored.is_active and st.button("Stop", icon=":material/pause:"):
                actions.stop_sweep(stored)
                st.rerun()
            if stored.can_resume and not stored.is_active and st.button("Resume", type="primary"):
                actions.resume_sweep(stored)
                st.rerun()
            if st.button("Delete"):
                st.session_state.doomed_sweep = stored
                st.rerun()
        files = sweep_files.files(standings)
        st.download_button(
            "Report", files.pop("report.html"), "report.html", icon=":material/article:", on_click="ignore"
        )
        with st.popover("Export", icon=":material/download:"):
            for name, make in files.items():
                st.download_button(name.replace("_", " "), make, name, on_click="ignore", width="stretch")


def _grid(standings: SweepResults) -> None:
    key = f"cell-{standings.sweep.id}"
    place = st.container()
    measure = st.segmented_control(
        "Show",
        MEASURES,
        default="harm",
        required=True,
        format_func=lambda key: MEASURES[key],
        label_visibility="collapsed",
    )
    with place:
        click = chart(arena.heatmap(standings, measure or "harm"), f"arena-{standings.sweep.id}")
    if click and click.round is not None:
        st.session_state[key] = (standings.scenarios[click.client], standings.defenses[click.round])
    if key not in st.session_state:
        return
    scenario, defense = st.session_state[key]
    plain(f"{defense} against {scenario}", "name")
    runs = standings.runs
    for row in runs[(runs["scenario"] == scenario) & (runs["defense"] == defense)].itertuples():
        with st.container(horizontal=True, vertical_alignment="center"):
            if row.status in STATUS_BADGES:
                link = {"run": str(row.run_id)}
                st.page_link("pages/live.py", label=f"Seed {row.seed}", icon=":material/monitoring:", query_params=link)
                st.markdown(STATUS_BADGES[row.status], width="content")
            accuracy, success = formatting.percent(row.accuracy), formatting.percent(row.attack_success)
            plain(row.problem or f"accuracy {accuracy}, attack success {success}", "quiet")
