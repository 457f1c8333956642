"""Setting up a contest: from a few choices, an example or a file."""

import json
import os
from collections.abc import Mapping
from typing import Any

import streamlit as st

from fldash.attacks import Attack
from fldash.core import formatting, limits, plugins
from fldash.core.errors import InputError
from fldash.core.method import Method
from fldash.core.toml_files import read_toml
from fldash.data import DataSource
from fldash.defenses import Defense
from fldash.engine.experiment import Experiment
from fldash.presets import preset_names, preset_values
from fldash.results import vocabulary
from fldash.runs import open_store
from fldash.runs.workers import pool
from fldash.studies import sweep_launch
from fldash.studies.sweep import Sweep
from fldash.ui import actions
from fldash.ui.forms import Form
from fldash.ui.shell import errors_shown, literal, plain, plugin_problems

WAYS = {"example": "An example", "own": "My own choice", "file": "A file"}
QUICK = "small_arena"


def show() -> None:
    pool.ensure_workers(open_store(), standby=True)
    plugin_problems()
    st.write("A contest runs every defense against every attack on several seeds, and ranks them by their worst case.")
    way = st.segmented_control(
        "Start from", WAYS, default="example", required=True, format_func=WAYS.__getitem__, label_visibility="collapsed"
    )
    with errors_shown():
        if values := {"example": _example, "own": _own, "file": _file}[way]():
            _launcher(values)


def _example() -> dict[str, Any] | None:
    names = preset_names(sweeps=True)
    chosen = st.selectbox("Example", names, names.index(QUICK), lambda name: preset_values(name)["name"], width=480)
    values = preset_values(chosen)
    plain(values["notes"], "body")
    return values


def _file() -> dict[str, Any] | None:
    file = st.file_uploader(
        "An experiment file with a [sweep] table", "toml", max_upload_size=limits.EXPERIMENT_FILE_MB
    )
    return read_toml(file.getvalue()) if file else None


def _several(title: str, options: Mapping[str, type[Method]], default: list[str]) -> list[str]:
    return st.multiselect(title, options, default, lambda name: options[name].title)


def _own() -> dict[str, Any] | None:
    start = preset_values(QUICK)
    form = Form(0)
    data, rivals = st.columns(2, gap="large")
    with data:
        values = form.fields(
            Experiment, ["name", "seed", "clients", "rounds"], start | {"name": "My contest"}, "", "arena"
        )
        source = form.choose(DataSource.nestable(), "Data set", start["data"], "data", "arena-data")
        split = form.fields(DataSource, ["partition"], start["data"], "data", "arena-data")
        values["data"] = {"name": source.name} | split
        if values["data"]["partition"]["name"] == "site" and (sites := getattr(source, "site_names", ())):
            values["clients"] = len(sites)
            st.caption(f"The clients are its {len(sites)} sites.")
    with rivals:
        rules = {name: method for name, method in Defense.nestable().items() if method.kind == "defense"}
        defenses = _several("Defenses", rules, ["median", "flame", "bulwark"])
        attacks = _several("Attacks", Attack.nestable(), ["sign_flip", "backdoor"])
        help = "Choose several to see where each defense breaks."
        shares = st.multiselect("Share of clients that attack", range(5, 65, 5), [30], "{}%".format, help=help)
        seeds = st.number_input("Seeds", 1, 100, 3, help="Repeats, counted up from the seed. They show what is chance.")
        st.caption("Methods have their default settings here. For others, and for any other key, use a file.")
    if not (defenses and attacks and shares):
        st.info("Choose at least one defense, one attack and one share of attackers.")
        return None
    counts = sorted({max(1, round(share * values["clients"] / 100)) for share in shares})
    mixes = [[{"name": name, "clients": count}] for name in attacks for count in counts]
    grid = {"seed": list(range(values["seed"], values["seed"] + seeds)), "defense": defenses, "attacks": [[], *mixes]}
    return json.loads(json.dumps(values), object_hook=_without_none) | {"sweep": grid}


def _without_none(table: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if value is not None}


@st.cache_resource(max_entries=4, ttl=60, show_spinner="Checking every cell")
def _prepared(values: dict[str, Any], plugin_digests: list[str]) -> tuple[sweep_launch.Prepared, float]:
    """With the seconds that one of its runs takes."""
    sweep = Sweep.parse(values)
    for cell in sweep.cells:
        if cell.experiment and not cell.experiment.data.is_ready():
            raise InputError(f"{cell.experiment.data.title} is not on this machine yet. Download it on the Data page.")
    prepared = sweep_launch.prepare(sweep)
    experiments = [experiment for experiment, _ in prepared.experiments.values()]
    return prepared, sweep_launch.core_seconds(experiments) / len(experiments)


def _launcher(values: dict[str, Any]) -> None:
    prepared, seconds = _prepared(values, [plugin.digest for plugin in plugins.refresh()])
    missing = len(prepared.missing(open_store()))
    st.write(vocabulary.sweep_cost(len(prepared.experiments), missing, seconds * missing / pool.capacity()))
    if problems := [cell["problem"] for cell in prepared.cells if cell["problem"]]:
        count = formatting.plural(len(problems), "run")
        st.warning(literal(f"{count} cannot work and will be marked so. {problems[0]}"))
    # The address comes from the command line: Dask runs whatever a scheduler sends, so no visitor may name one.
    scheduler = os.environ.get("FLDASH_SCHEDULER")
    label = literal(f"Compute on the cluster at {scheduler}" if scheduler else "Compute on a Dask cluster")
    remote = st.toggle(
        label, bool(scheduler), disabled=not scheduler, help="Name it with `fldash ui --scheduler ADDRESS`."
    )
    if st.button("Start the contest", type="primary", icon=":material/play_arrow:"):
        with st.spinner("Queueing the runs"):
            st.query_params["sweep"] = str(actions.start_sweep(prepared, scheduler if remote else None))
        st.rerun()
