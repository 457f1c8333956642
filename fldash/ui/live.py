"""Live run: is the defense working, and why?"""

import streamlit as st
import tomli_w

from fldash import words
from fldash.charts import curves, heatmaps, outcome
from fldash.charts.history import History
from fldash.runs import open_library, pool
from fldash.ui import actions
from fldash.ui.chart import chart_row
from fldash.ui.shell import STATUS_BADGES, errors_shown, literal, plain
from storage import RESUMABLE, Run

REFRESH_SECONDS = 1
KEPT_HISTORIES = 12
WHAT_NEXT = {
    "stopped": "This run was stopped. Resume goes on from where it was.",
    "interrupted": "The process that computed this run ended unexpectedly. Resume goes on from its last checkpoint.",
    "diverged": "The charts show the rounds up to then. Clone it to try a lower learning rate or a defense.",
}


def history_of(run: Run) -> History:
    """This tab's view of a run, brought up to date."""
    kept: dict[int, History] = st.session_state.setdefault("histories", {})
    history = kept.pop(run.id, None) or History(open_library(), run)
    history.refresh(run)
    kept[run.id] = history
    if len(kept) > KEPT_HISTORIES:
        del kept[next(iter(kept))]
    return history


def linked_run() -> Run | None:
    """The run that the address names. Says so on the page if there is none."""
    asked = st.query_params.get("run", "")
    run = open_library().find(int(asked)) if asked.isdecimal() and len(asked) < 19 else None
    if run is None:
        st.title("There is no such run", anchor=False)
        plain(
            f"The link asks for run “{asked[:40]}”. It was deleted, or it belongs to another fldash home folder.",
            "body",
        )
        st.page_link("pages/home.py", label="See the runs that exist", icon=":material/home:")
    return run


def show() -> None:
    library = open_library()
    if "run" not in st.query_params:
        newest = next((run for run in library.every()[::-1] if not run.is_control), None)
        if newest is None:
            st.title("Nothing has been run yet", anchor=False)
            st.page_link("pages/home.py", label="Start with an example", icon=":material/play_arrow:")
            return
        st.query_params["run"] = str(newest.id)
    if run := linked_run():
        polling = _is_changing(run, library.controls(run))
        st.fragment(_body, run_every=REFRESH_SECONDS if polling else None)(run.id, polling)


def _is_changing(run: Run, controls: dict[str, Run]) -> bool:
    return any(one.is_active for one in (run, *controls.values()))


def _body(run_id: int, polling: bool) -> None:
    with errors_shown():
        library = open_library()
        run = library.find(run_id)
        control_runs = library.controls(run) if run else {}
        if run is None or _is_changing(run, control_runs) != polling:
            st.rerun()
        if polling:
            pool.ensure_workers(library)
        history, controls = history_of(run), {kind: history_of(one) for kind, one in control_runs.items()}
        _header(run, control_runs)
        # Always one container, so that the charts below keep their place, and with it their zoom.
        with st.container():
            _notices(run, control_runs)
            if history.last_round:
                tone, sentence = outcome.outcome(history, controls)
                plain(sentence, tone)
        if history.last_round:
            _tiles(history, controls)
            _results(history, controls)
            _evidence(history)


def _header(run: Run, controls: dict[str, Run]) -> None:
    heading, progress, buttons = st.columns((6, 2.6, 3.2), vertical_alignment="center")
    with heading.container(gap=None):
        plain(run.name, "title", "h1")
        plain(
            f"{words.describe(run.experiment, run.about)} · {words.plural(run.experiment['clients'], 'client')}",
            "quiet",
        )
    left = ""
    if run.status == "running" and run.rounds_done:
        left = f", {words.duration(run.seconds / run.rounds_done * (run.rounds_total - run.rounds_done))} left"
    text = f"{STATUS_BADGES[run.status]} Round {run.rounds_done:,} of {run.rounds_total:,}{left}"
    progress.progress(run.rounds_done / run.rounds_total, text)
    with buttons.container(horizontal=True, horizontal_alignment="right"):
        label = "Stopping" if run.stop_requested else "Stop"
        if run.is_active and st.button(label, icon=":material/pause:", disabled=run.stop_requested):
            open_library().stop(run.id)
            st.rerun()
        unfinished = [one for one in (run, *controls.values()) if one.status in RESUMABLE]
        label = "Resume" if run.status in RESUMABLE else "Resume controls"
        if unfinished and not run.is_active and st.button(label, type="primary", icon=":material/play_arrow:"):
            for one in [run] if run.status in RESUMABLE else unfinished:
                actions.resume(one.id)
            st.rerun()
        if st.button("Clone", icon=":material/content_copy:", help="Open its settings in the form."):
            actions.clone(run)


def _notices(run: Run, controls: dict[str, Run]) -> None:
    if run.status == "failed":
        st.error(literal(f"This run failed after round {run.rounds_done}. {run.error}"), icon=":material/error:")
        with st.expander("Details of the failure"):
            st.code(run.error_details, language=None)
    elif run.status in WHAT_NEXT:
        st.warning(WHAT_NEXT[run.status])
    elif not run.rounds_done or run.rounds_done < min(run.experiment["record_every"], run.rounds_total):
        doing = "It is waiting for a worker" if run.status == "queued" else "A worker has started on it"
        st.info(f"No rounds yet. {doing}; this page fills in by itself.", icon=":material/hourglass_top:")
    for kind in run.controls:
        name = words.CONTROLS[kind].lower()
        if kind not in controls:
            st.info(f"The {name} control was deleted, so it is not drawn. Clone this run and launch it to get one.")
        elif controls[kind].status == "failed":
            st.warning(literal(f"The {name} control failed. {controls[kind].error}"))
    for notice in run.notices:
        st.warning(literal(notice))


def _tiles(history: History, controls: dict[str, History]) -> None:
    for column, tile in zip(st.columns(4), outcome.tiles(history, controls), strict=True):
        column.metric(tile.label, tile.value, help=tile.help, border=True, delta_description=literal(tile.against))


def _results(history: History, controls: dict[str, History]) -> None:
    def curve_row(*metrics: str) -> None:
        chart_row(
            {
                f"{metric}-{history.run.id}": curves.curve(history, controls, metric)
                for metric in metrics
                if history.has(metric)
            }
        )

    main, more, settings = st.tabs(["Outcome", "Loss and weight", "Settings"], key="results", on_change="rerun")
    if main.open:
        with main:
            curve_row("accuracy", "attack_success")
    if more.open:
        with more:
            curve_row("loss", "attacker_weight")
    if settings.open:
        with settings:
            plain(history.run.notes, "body")
            st.code(tomli_w.dumps(history.run.experiment), language="toml", height=300)
            plain(", ".join(f"{name} {version}" for name, version in history.run.versions.items()), "quiet")


def _evidence(history: History) -> None:
    st.header("What the defense did", anchor=False)
    plain(f"{history.run.about['defense']}: {' '.join(history.run.about['defense_idea'])}", "body")
    st.caption("Each row is a client. The strip on the left shows who it really is, which the defense is never told.")
    chart_row({f"{name}-{history.run.id}": one for name, one in heatmaps.heatmaps(history).items()})
