"""What the New experiment form shows of a run before it is launched: its data, its attackers and its cost."""

import math
from typing import Any

import numpy as np
import streamlit as st

from fldash.attacks import Member
from fldash.charts import previews
from fldash.core import formatting
from fldash.core.rng import stream
from fldash.data import Dataset
from fldash.engine import estimate
from fldash.engine.plan import Plan
from fldash.runs.launch import control_experiments
from fldash.runs.workers import pool
from fldash.ui.chart import chart
from fldash.ui.shell import literal


def _first_of_each_class(data: Dataset) -> list[int]:
    return np.unique(data.train_y, return_index=True)[1].tolist()


def show_data(plan: Plan) -> None:
    data = plan.data
    shards = plan.population.shards
    if data.is_image:
        strip = np.concatenate(data.train_x[_first_of_each_class(data)[:10]], axis=-1)
        st.image(previews.picture(strip, data.peak, 840), width="stretch", alt="One sample of each class")
    counts = [np.bincount(data.train_y[shard], minlength=data.classes) for shard in shards[: previews.MOST_CLIENTS]]
    names = [name if name == str(label) else f"{name} ({label})" for label, name in enumerate(data.class_names)]
    chart(previews.class_mix(np.array(counts), names, len(shards), plan.experiment.data.named_clients), "class-mix")


def show_attacks(plan: Plan) -> None:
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


def cost(plan: Plan, controls: bool) -> str:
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


def why_no_gap(plan: Plan) -> str | None:
    """For a scheme that is judged by its optimality gap: why there will be none, and what to set."""
    model = plan.experiment.model
    if not plan.experiment.training.sends_gradients or (plan.network.is_convex and model.l2):
        return None
    penalty = "“L2 penalty” above 0, such as 0.01"
    if plan.network.is_convex:
        cause = "without a penalty, the loss may have no lowest point to measure it from"
        way_out = f"Set {penalty}."
    else:
        cause = f"the loss of “{model.title}” is not convex, so its lowest point is unknown"
        way_out = "Set “Model” to “Logistic regression”" + ("." if model.l2 else f", and {penalty}.")
    return f"This run will show no optimality gap: {cause}. {way_out}"
