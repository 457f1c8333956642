"""New experiment: what do I want to test?"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from fldash.attacks import Attack, Member
from fldash.charts import previews
from fldash.core import formatting, limits
from fldash.core.access import is_read_only
from fldash.core.errors import InputError, Problem
from fldash.core.rng import stream
from fldash.core.toml_files import read_toml
from fldash.data import Dataset, DataSource
from fldash.defenses import Defense
from fldash.engine import estimate
from fldash.engine.experiment import Experiment
from fldash.engine.plan import Plan, preflight
from fldash.models import Model
from fldash.presets import FEATURED, preset_names, preset_values
from fldash.runs.launch import control_experiments
from fldash.runs.workers import pool
from fldash.training import Training
from fldash.ui import actions
from fldash.ui.chart import chart
from fldash.ui.data import describe_source
from fldash.ui.forms import Form
from fldash.ui.shell import errors_shown, keep_runs_going, literal, plain, plugin_problems

SCHEDULE = ("start", "end", "period")
NEW_ATTACK = {"name": "sign_flip", "clients": 2}


def show() -> None:
    if is_read_only():
        st.title("This dashboard is read-only", anchor=False)
        st.page_link("pages/home.py", label="See the runs that exist", icon=":material/home:")
        return
    keep_runs_going(standby=True)
    plugin_problems()
    if "draft" not in st.session_state:
        actions.set_draft(Experiment.preset(FEATURED[0], {"name": "My experiment", "notes": ""}).to_dict())
    heading = st.container(horizontal=True, vertical_alignment="center")
    with heading:
        st.title("What do you want to test?", anchor=False)
        _other_starting_points()
    draft = st.session_state.draft
    form = Form(st.session_state.draft_number)

    summary = st.container(border=True, key="summary")
    with summary:
        name_place, cost_place, launch_place = st.columns((3, 4, 3.2), vertical_alignment="bottom")
        with name_place:
            values = form.fields(Experiment, ["name"], draft, "", "run")
    data_column, attack_column, defense_column = st.columns(3, gap="large")
    with data_column:
        data_preview, sites = _data_step(form, draft, values)
    with attack_column:
        st.header("2. Attack mix", anchor=False)
        draw_attack = partial(_attack, form, sites)
        values["attacks"] = form.entries(draft["attacks"], "an attack", "attacks", draw_attack, NEW_ATTACK)
    with defense_column:
        _defense_step(form, draft, values)

    try:
        plan = _plan(values)
    except InputError as error:
        for line in form.show(error.problems):
            summary.error(literal(line), icon=":material/error:")
        cost_place.write("It cannot be launched until the problems below are mended.")
        launch_place.button("Launch", "launch", type="primary", disabled=True, width="stretch")
        return
    for warning in plan.warnings:
        summary.warning(literal(warning), icon=":material/warning:")
    with launch_place.container(horizontal=True, vertical_alignment="center"):
        help = "The same experiment with no defense, and with no attack. They show what the defense achieved."
        controls = st.toggle("Also run the controls", True, help=help)
        launched = st.button("Launch", "launch", type="primary", icon=":material/play_arrow:", width="stretch")
    if launched:
        actions.open_run(actions.start(plan.experiment, controls=controls).id)
    heading.download_button(
        "Save as file", plan.experiment.to_toml(), "experiment.toml", icon=":material/download:", on_click="ignore"
    )
    with data_preview:
        _data_preview(plan)
    with attack_column:
        _attack_preview(plan)
    cost_place.write(_cost(plan, controls))


def _other_starting_points() -> None:
    with st.popover("Start from", icon=":material/upload:"), errors_shown():
        number = st.session_state.draft_number
        title = lambda name: preset_values(name)["name"]  # noqa: E731
        preset = st.selectbox(
            "An example", preset_names(sweeps=False), None, format_func=title, key=f"preset-{number}", width=420
        )
        file = st.file_uploader(
            "An experiment file", "toml", key=f"upload-{number}", max_upload_size=limits.EXPERIMENT_FILE_MB
        )
        if preset:
            actions.set_draft(Experiment.preset(preset).to_dict())
            st.rerun()
        if file:
            actions.set_draft(Experiment.parse(read_toml(file.getvalue())).to_dict())
            st.rerun()


def _data_step(form: Form, draft: dict[str, Any], values: dict[str, Any]) -> tuple[DeltaGenerator, Sequence[str]]:
    """Returns the place for the preview, and the sites if they are the clients."""
    st.header("1. Data", anchor=False)
    source = form.choose(DataSource.nestable(), "Data set", draft["data"], "data", "data")
    assert issubclass(source, DataSource)
    describe_source(source)
    counts = st.container()
    # The split has one key for all data sets without sites, so that it stays as chosen when the data set changes.
    is_drafted = source.name == draft["data"]["name"]
    fits = is_drafted or not (source.site_names or draft["data"].get("partition", {}).get("name") == "site")
    key = f"data-{source.name}" if source.site_names else "data"
    values["data"] = form.fields(source, ["partition"], draft["data"] if fits else {}, "data", key)
    sites = source.site_names if values["data"]["partition"]["name"] == "site" else ()
    with counts:
        asked = ["rounds"] if sites else ["clients", "rounds"]
        values |= {"clients": len(sites)} | form.fields(Experiment, asked, draft, "", "run")
    preview = st.container()
    with st.expander("More about the data"):
        rest = [name for name in source.model_fields if name != "partition"]
        values["data"] |= form.settings_of(source, rest, draft["data"], "data", "data")
    return preview, sites


def _attack(form: Form, sites: Sequence[str], index: int, first: dict[str, Any], key: str) -> dict[str, Any]:
    path = f"attacks.{index}"
    choice, count = st.columns((3, 2))
    with choice:
        attack = form.choose(Attack.registered(), "Attack", first, path, key)
    with count:
        if sites:
            named = [site for site in first.get("sites", ()) if site in sites] or [sites[index % len(sites)]]
            chosen = form.several("Sites", sites, named, f"{path}.sites", f"{key}-sites-{hash(sites)}")
            values = {"sites": chosen or None, "clients": len(chosen) or 1}
        else:
            values = {"sites": None} | form.fields(Attack, ["clients"], first, path, key)
    st.caption(literal(attack.paragraphs()[0]))
    with st.expander("Schedule and settings"):
        values |= form.fields(Attack, SCHEDULE, first, path, key)
        own = [name for name in attack.model_fields if name not in values]
        return values | form.settings_of(attack, own, first, path, key)


def _defense_step(form: Form, draft: dict[str, Any], values: dict[str, Any]) -> None:
    st.header("3. Defense", anchor=False)
    drafted = draft["defense"]
    registered = Defense.registered().items()
    offered = {name: method for name, method in registered if method.kind == "defense" or name == drafted["name"]}
    defense = form.choose(offered, "Defense", drafted, "defense", "defense")
    idea, *notes = defense.paragraphs()
    plain(idea, "body")
    st.caption(literal("\n".join(filter(None, [defense.assumes and f"It assumes: {defense.assumes}", *notes]))))
    with st.container(border=True, gap="xsmall"):
        st.caption("Don't know which attack to expect?")
        for suggested in [method for method in offered.values() if method.suggestion]:
            st.caption(literal(suggested.suggestion))
            if suggested is not defense:
                form.offer(literal(f"Use {suggested.title}"), suggested.name, "defense")
    values["defense"] = {"name": defense.name}
    if defense.model_fields:
        with st.expander("Its settings", expanded="stages" in defense.model_fields):
            values["defense"] = form.settings_of(defense, list(defense.model_fields), drafted, "defense", "defense")
    with st.expander("Model and training", expanded=draft["training"]["name"] != Training.default_name):
        values["model"] = form.method(Model, "Model", draft["model"], "model", "model")
        values["training"] = form.method(Training, "Training", draft["training"], "training", "training")
    with st.expander("Seed, participation and more"):
        rest = [name for name in Experiment.model_fields if name not in values]
        values |= form.fields(Experiment, rest, draft, "", "run")


def _plan(values: dict[str, Any]) -> Plan:
    experiment = Experiment.parse(values)
    if not experiment.data.is_ready():
        message = f"{experiment.data.title} is not on this machine yet. Download it, or put its files into"
        raise InputError(Problem("data", f"{message} {experiment.data.folder()}."))
    return preflight(experiment)


def _first_of_each_class(data: Dataset) -> list[int]:
    return np.unique(data.train_y, return_index=True)[1].tolist()


def _data_preview(plan: Plan) -> None:
    data = plan.data
    shards = plan.population.shards
    if data.is_image:
        strip = np.concatenate(data.train_x[_first_of_each_class(data)[:10]], axis=-1)
        st.image(previews.picture(strip, data.peak, 840), width="stretch", alt="One sample of each class")
    counts = [np.bincount(data.train_y[shard], minlength=data.classes) for shard in shards[: previews.MOST_CLIENTS]]
    names = [name if name == str(label) else f"{name} ({label})" for label, name in enumerate(data.class_names)]
    chart(previews.class_mix(np.array(counts), names, len(shards), plan.experiment.data.named_clients), "class-mix")


def _attack_preview(plan: Plan) -> None:
    experiment = plan.experiment
    data = plan.data
    groups = [(attack.title.lower(), attack.role, attack.clients) for attack in experiment.attacks]
    honest = experiment.clients - sum(attack.clients for attack in experiment.attacks)
    chart(previews.population([*groups, ("honest", "honest", honest)]), "population")
    rows = _first_of_each_class(data)
    x, y = data.train_x[rows], data.train_y[rows]
    for attack in experiment.attacks if data.is_image else ():
        poisoned, labels = attack.poison(x, y, Member(0, data, stream(0, "preview")))
        altered = (poisoned != x).reshape(len(x), -1).any(axis=1)
        shown = int(np.argmax(altered.astype(int) + (labels != y)))
        if altered[shown] or labels[shown] != y[shown]:
            pictures = [previews.picture(samples[shown], data.peak) for samples in (x, poisoned)]
            names = [data.class_names[taught[shown]] for taught in (y, labels)]
            with st.container(horizontal=True):
                for picture, teacher, name in zip(pictures, ("Honest", attack.title), names, strict=True):
                    st.image(picture, literal(f"{teacher}: “{name}”"), width=140)


@st.cache_data(max_entries=64, show_spinner=False)
def _seconds(settings: dict[str, Any], _plan: Plan) -> float:
    return estimate.run_seconds(_plan)


def _cost(plan: Plan, controls: bool) -> str:
    seconds = _seconds(plan.experiment.to_dict() | {"name": "", "notes": "", "seed": 0}, plan)
    runs = 1
    if controls:
        runs += len(control_experiments(plan))
        if not plan.experiment.rule.is_defense:
            runs -= 1  # it is its own undefended control
    batches = math.ceil(runs / pool.capacity())
    in_all = f", {formatting.duration(seconds * batches)} with its controls" if batches > 1 else ""
    where = " on one core; the GPU may be much faster" if plan.device.type == "cuda" else ""
    memory = f"**{plan.memory_bytes / 1e9:.1f} GB** of memory a run"
    return f"About **{formatting.duration(seconds)}**{in_all}{where}, and {memory}."
