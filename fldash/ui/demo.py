"""Demo: what is this, for someone who has never heard of it? The runs behind the story, and the way through it."""

import streamlit as st

from fldash.core.access import is_read_only
from fldash.engine.experiment import Experiment
from fldash.results import stored_attacks
from fldash.runs import Run, open_store
from fldash.runs.identity import essential_settings
from fldash.ui import actions, demo_steps
from fldash.ui.demo_steps import Cast
from fldash.ui.kept_runs import linked_run, run_number
from fldash.ui.shell import errors_shown, keep_runs_going, plain

WINS, LOSES = "backdoor_flame", "flame_loses"


def _is_sound(run: Run, controls_needed: int) -> bool:
    """Whether it has that many controls, and all of them and it have finished or are on their way."""
    controls = open_store().controls(run).values()
    going_well = all(member.is_active or member.status == "finished" for member in (run, *controls))
    return going_well and len(controls) >= controls_needed


def _stored(preset: str) -> Run | None:
    """The best stored run of a preset: finished and with its controls, if there is one."""
    wanted = essential_settings(Experiment.preset(preset).to_dict())
    same = [run for run in open_store().every() if run.has_experiment and essential_settings(run.experiment) == wanted]
    usable = [run for run in same if _is_sound(run, controls_needed=2 if preset == WINS else 0)]
    return min(usable, key=lambda run: run.is_active, default=None)


def _presentable(run: Run) -> bool:
    if stored_attacks.has_sticker(run) and _is_sound(run, controls_needed=2):
        return True
    st.title("This run cannot be presented", anchor=False)
    st.write("The demo needs a backdoor on pictures and a defense, run to the end together with both controls.")
    st.page_link("pages/live.py", label="Open the run", query_params={"run": str(run.id)})
    st.page_link("pages/demo.py", label="See the standard demo")
    return False


def show() -> None:
    store = open_store()
    keep_runs_going(standby=True)
    is_own = "run" in st.query_params
    run = linked_run() if is_own else _stored(WINS)
    if is_own and not (run and _presentable(run)):
        return
    step = min(max(run_number(st.query_params.get("step", "")), 1), len(demo_steps.STEPS))
    losing = _stored(LOSES)
    with st.container(key="demo"):
        if run is None:
            _invitation()
            return
        cast = Cast(run, store.controls(run), losing)
        title, draw = demo_steps.STEPS[step - 1]
        _navigation(step, title)
        needed = [run, *cast.controls.values()]
        if losing and step == 4:
            needed.append(losing)
        if step > 1 and any(member.is_active for member in needed):
            st.fragment(_training, run_every=1)([member.id for member in needed])
        else:
            draw(cast)
            if step == 4 and not losing and not is_read_only() and st.button("Train a case in which the defense loses"):
                actions.start(Experiment.preset(LOSES), controls=False)
                st.rerun()


def _invitation() -> None:
    st.title("Can you trust an AI that strangers helped to teach?", anchor=False)
    plain(
        "In four steps and about three minutes, see how a few cheaters can secretly bend it, and what a defense can do "
        "about that. Nothing is staged: this computer really does the teaching, which takes half a minute the first "
        "time. After that the demo opens at once.",
        "lead",
    )
    if is_read_only():
        st.info("The demo has not been prepared on this dashboard, and visitors here can only look.")
    elif st.button("Start the demo", type="primary", icon=":material/play_arrow:"):
        actions.start(Experiment.preset(WINS))
        if not _stored(LOSES):
            actions.start(Experiment.preset(LOSES), controls=False)
        st.rerun()


def _navigation(step: int, title: str) -> None:
    def go(to: int) -> None:
        st.query_params["step"] = str(to)

    last = len(demo_steps.STEPS)
    with st.container(horizontal=True, vertical_alignment="center"):
        st.title(title, anchor=False)
        st.text(f"{step} of {last}")
        st.button("Back", on_click=go, args=(step - 1,), disabled=step == 1)
        if step < last:
            st.button("Next", on_click=go, args=(step + 1,), type="primary")
        elif st.button("Try your own", type="primary"):
            st.switch_page("pages/new.py")


def _training(run_ids: list[int]) -> None:
    with errors_shown():
        runs = [run for run_id in run_ids if (run := open_store().find(run_id))]
        if not any(run.is_active for run in runs):
            st.rerun()
        keep_runs_going()
        plain("The teaching is still under way. This page goes on by itself when it is done.", "lead")
        st.progress(sum(run.rounds_done for run in runs) / sum(run.rounds_total for run in runs))
