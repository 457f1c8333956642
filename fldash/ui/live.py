"""Live run: is the defense working, and why?"""

from collections.abc import Iterable

import streamlit as st

from fldash.charts import curves, detection, heatmaps
from fldash.charts.style import Chart
from fldash.core import formatting
from fldash.core.access import is_read_only
from fldash.core.toml_files import write_toml
from fldash.results import outcome, sites, stored_attacks, vocabulary
from fldash.results.stored_run import StoredRun
from fldash.runs import Run, open_store
from fldash.runs.workers import pool
from fldash.ui import actions, inspector, sharing
from fldash.ui.chart import chart_row
from fldash.ui.histories import linked_run, stored_run_of
from fldash.ui.shell import STATUS_BADGES, errors_shown, literal, plain, table

REFRESH_SECONDS = 1
WHAT_NEXT = {
    "stopped": "This run was stopped. Resume goes on from where it was.",
    "interrupted": "The process that computed this run ended unexpectedly. Resume goes on from its last checkpoint.",
    "diverged": "The charts show the rounds up to then. Clone it to try a lower learning rate or a defense.",
}
RECORDING_ENDED = (
    "The Flower server was stopped, died or could no longer write here. What it had recorded is kept. "
    "Starting the app again in Flower records a new run."
)


def show() -> None:
    store = open_store()
    if "run" not in st.query_params:
        newest = next((run for run in store.every()[::-1] if not run.is_control), None)
        if newest is None:
            st.title("Nothing has been run yet", anchor=False)
            st.page_link("pages/home.py", label="Start with an example", icon=":material/play_arrow:")
            return
        st.query_params["run"] = str(newest.id)
    if run := linked_run():
        polling = _is_changing(run, store.controls(run))
        every = REFRESH_SECONDS if polling else None
        st.fragment(_body, run_every=every)(run.id, polling)
        st.fragment(_inspector, run_every=inspector.PLAY_SECONDS if inspector.is_playing(run.id) else every)(run.id)
        inspector.story_dialog(stored_run_of(run))


def _inspector(run_id: int) -> None:
    with errors_shown():
        if (run := open_store().find(run_id)) and (stored := stored_run_of(run)).last_round:
            inspector.show(stored)


def _is_changing(run: Run, controls: dict[str, Run]) -> bool:
    return any(one.is_active for one in (run, *controls.values()))


def _body(run_id: int, polling: bool) -> None:
    with errors_shown():
        store = open_store()
        run = store.find(run_id)
        control_runs = store.controls(run) if run else {}
        if run is None or _is_changing(run, control_runs) != polling:
            st.rerun()
        if polling:
            pool.ensure_workers(store)
        stored, controls = stored_run_of(run), {kind: stored_run_of(one) for kind, one in control_runs.items()}
        _header(run, control_runs)
        # Always one container, so that the charts below keep their place, and with it their zoom.
        with st.container():
            _notices(run, control_runs)
            if stored.last_round:
                tone, sentence = outcome.outcome(stored, controls)
                plain(sentence, tone)
        if stored.last_round:
            _tiles(stored, controls)
            _results(stored, controls)
            _evidence(stored)


def _header(run: Run, controls: dict[str, Run]) -> None:
    heading, progress, buttons = st.columns((5.6, 2.4, 4), vertical_alignment="center")
    with heading.container(gap=None):
        plain(run.name, "title", "h1")
        size = "" if run.is_recorded else f" · {formatting.plural(run.experiment['clients'], 'client')}"
        plain(stored_attacks.describe(run) + size, "quiet")
    left = ""
    if run.status == "running" and run.rounds_done:
        left = f", {formatting.duration(run.seconds / run.rounds_done * (run.rounds_total - run.rounds_done))} left"
    text = f"{STATUS_BADGES[run.status]} Round {run.rounds_done:,} of {run.rounds_total:,}{left}"
    progress.progress(run.rounds_done / run.rounds_total, text)
    with buttons.container(horizontal=True, horizontal_alignment="right"):
        if not (is_read_only() or run.is_recorded):
            _buttons(run, controls)
        sharing.share_menu(run)


def _buttons(run: Run, controls: dict[str, Run]) -> None:
    label = "Stopping" if run.stop_requested else "Stop"
    if run.is_active and st.button(label, icon=":material/pause:", disabled=run.stop_requested):
        actions.stop(run.id)
        st.rerun()
    unfinished = [one for one in (run, *controls.values()) if one.can_resume]
    label = "Resume" if run.can_resume else "Resume controls"
    if unfinished and not run.is_active and st.button(label, type="primary", icon=":material/play_arrow:"):
        for one in [run] if run.can_resume else unfinished:
            actions.resume(one.id)
        st.rerun()
    if st.button("Clone", icon=":material/content_copy:", help="Open its settings in the form."):
        actions.clone(run)


def _notices(run: Run, controls: dict[str, Run]) -> None:
    if run.status == "failed":
        st.error(literal(f"This run failed after round {run.rounds_done}. {run.error}"), icon=":material/error:")
        with st.expander("Details of the failure"):
            st.code(run.error_details, language=None)
    elif run.is_recorded:
        if run.status == "interrupted":
            st.warning("No rounds were recorded. " * (not run.rounds_done) + RECORDING_ENDED)
        elif run.is_active and not run.rounds_done:
            waiting = "No rounds yet. The Flower server is waiting for its nodes; this page fills in by itself."
            st.info(waiting, icon=":material/hourglass_top:")
    elif run.status in WHAT_NEXT:
        st.warning("No rounds yet. " * (not run.rounds_done) + WHAT_NEXT[run.status])
    elif not run.rounds_done or run.rounds_done < min(run.experiment["record_every"], run.rounds_total):
        doing = "It is waiting for a worker" if run.status == "queued" else "A worker has started on it"
        st.info(f"No rounds yet. {doing}; this page fills in by itself.", icon=":material/hourglass_top:")
    for notice in [*outcome.control_notices(run, controls), *run.notices]:
        st.warning(literal(notice))


def _tiles(stored: StoredRun, controls: dict[str, StoredRun]) -> None:
    for column, tile in zip(st.columns(4), outcome.tiles(stored, controls), strict=True):
        column.metric(tile.label, tile.value, help=tile.help, border=True, delta_description=literal(tile.against))


def _results(stored: StoredRun, controls: dict[str, StoredRun]) -> None:
    def row(name: str, charts: Iterable[Chart | None]) -> None:
        chart_row({f"{name}-{index}-{stored.run.id}": one for index, one in enumerate(charts)})

    if stored.run.is_recorded:
        main, settings = st.tabs(["Outcome", "Settings"], key="recorded-results", on_change="rerun")
        if main.open:
            with main:
                row("outcome", [*curves.headline(stored, controls).values(), *detection.by_node(stored)])
                if not (stored.has("accuracy") or stored.has("loss")):
                    st.caption("For curves, have the server or the nodes evaluate and report `accuracy` or `loss`.")
        if settings.open:
            with settings:
                _settings(stored.run)
        return

    names = ["Outcome", "Detection by type", "Per class", "Loss and more", "Settings", "Use in Flower"]
    if stored.run.about.get("sites"):
        names.insert(1, "Per site")
    main, *by_site, by_type, by_class, more, settings, flower = st.tabs(names, key="results", on_change="rerun")
    if by_site and by_site[0].open and (per_site := sites.site_table(stored)) is not None:
        with by_site[0]:
            table(per_site)
            st.caption(sites.NOTE)
    if main.open:
        with main:
            row("outcome", curves.headline(stored, controls).values())
    if by_type.open:
        with by_type:
            say = curves.curve(stored, controls, "attacker_weight") if stored.has("attacker_weight") else None
            row("type", [*detection.by_group(stored), say])
    if by_class.open:
        with by_class:
            row("class", detection.by_class(stored, controls))
    if more.open:
        with more:
            row("more", [curves.curve(stored, controls, "loss"), curves.success_by_attack(stored)])
    if settings.open:
        with settings:
            _settings(stored.run)
    if flower.open:
        with flower, errors_shown():
            _flower(stored.run)


def _settings(run: Run) -> None:
    plain(run.notes, "body")
    st.code(write_toml(run.experiment), language="toml", height=300)
    plain(", ".join(f"{name} {version}" for name, version in run.versions.items()), "quiet")


def _flower(run: Run) -> None:
    from fldash.reports.snippet import flower_snippet  # loads torch

    code, remarks = flower_snippet(run)
    for remark in remarks:
        plain(remark, "body")
    if code:
        st.code(code, language="python")


def _evidence(stored: StoredRun) -> None:
    run, span = stored.run, None
    st.header("What the defense did", anchor=False)
    plain(f"{run.about['defense']}: {' '.join(run.about['defense_idea'])}", "body")
    st.caption(
        f"Each row is a node; a blank means that no reply came. {vocabulary.NO_TRUTH}"
        if run.is_recorded
        else "Each row is a client. The strip on the left shows who it really is, which the defense is never told."
    )
    if run.rounds_total // run.experiment.get("record_every", 1) > heatmaps.MOST_ROUNDS:
        span = st.slider("Rounds shown", 1, run.rounds_total, (1, run.rounds_total), key=f"span-{run.id}")
    charts = heatmaps.heatmaps(stored, span if span and len(stored.rounds.loc[span[0] : span[1]]) else None)
    inspector.open_story(chart_row({f"{name}-{run.id}": one for name, one in charts.items()}))
    chart_row({f"{name}-{run.id}": one for name, one in curves.facts(stored).items()})
