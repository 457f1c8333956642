"""A grid of experiments: an experiment file with a [sweep] table of dotted keys and their values."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from fldash.core import limits
from fldash.core.errors import InputError, Problem, refuse
from fldash.core.method import Method
from fldash.core.parameters import parameters_of
from fldash.engine.changes import with_changes
from fldash.engine.experiment import Experiment


@dataclass(frozen=True)
class Cell:
    """One run of the grid. Those that share `defense` and `scenario` are its seeds."""

    defense: str
    scenario: str
    curve: str
    """The scenario but for its number of attackers."""
    seed: int
    experiment: Experiment | None
    problem: str | None


def _axes(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads an unquoted dotted key as tables within tables."""
    for key, values in table.items():
        yield from _axes(values, f"{prefix}{key}.") if isinstance(values, Mapping) else [(f"{prefix}{key}", values)]


def _is_count(key: str) -> bool:
    return key.startswith("attacks.") and key.endswith(".clients")


def _method_label(value: Any, peers: list[Any], *, counted: bool = True) -> str:
    """Its title, and the settings that tell it from others of its name."""
    if isinstance(value, list):
        others = [one for peer in peers if isinstance(peer, list) and len(peer) == len(value) for one in peer]
        return ", ".join(_method_label(one, others, counted=counted) for one in value) or "No attack"
    tables = [one if isinstance(one, dict) else {"name": one} for one in (value, *peers)]
    own, method = tables[0], Method.registered().get(str(tables[0].get("name")))
    if method is None:
        return ", ".join(f"{key} {item}" for key, item in value.items()) if isinstance(value, dict) else str(value)
    if isinstance(own.get("stages"), list):
        return " + ".join(_method_label(stage, []) for stage in own["stages"])
    twins, parameters = [one for one in tables if one.get("name") == own["name"]], parameters_of(method)
    differing = [
        key
        for key in own
        if key not in ("clients", "sites") and key in parameters and any(one.get(key) != own[key] for one in twins)
    ]
    details = ", ".join(f"{parameters[key].title.lower()} {own[key]}" for key in differing)
    count = f"{own['clients']} × " if "clients" in own and counted else ""
    where = f" at {', '.join(map(str, own['sites']))}" if isinstance(own.get("sites"), list) else ""
    return ("" if where else count) + method.title + (f" ({details})" if details else "") + where


def _labels(key: str, values: list[Any], *, counted: bool = True) -> list[str]:
    last = key.rpartition(".")[2]
    if _is_count(key):
        return [f"{value} attacker{'s' * (value != 1)}" * counted for value in values]
    if last in ("defense", "attacks", "data", "model", "training", "partition", "name"):
        labels = [_method_label(value, values, counted=counted) for value in values]
    else:
        labels = [f"{last.replace('_', ' ')} {value}" for value in values]
    # Two values under one label would be pooled as if they were seeds.
    return [
        f"{label} #{labels[: at + 1].count(label)}" if counted and labels.count(label) > 1 else label
        for at, label in enumerate(labels)
    ]


@dataclass(frozen=True)
class Sweep:
    values: dict[str, Any]
    """As in the file."""
    name: str
    cells: list[Cell]

    @classmethod
    def parse(cls, values: dict[str, Any]) -> "Sweep":
        """A cell that cannot work keeps its reason. Only mistakes in the file itself raise `InputError`."""
        base = {key: value for key, value in values.items() if key != "sweep"}
        axes = _checked_axes(values.get("sweep"))
        Experiment.parse({"name": (name := base.get("name", "Sweep"))})
        labels = {key: _labels(key, options) for key, options in axes.items()}
        curves = {key: _labels(key, options, counted=False) for key, options in axes.items()}
        of_defense = [key for key in axes if key.partition(".")[0] == "defense"]
        of_scenario = [key for key in axes if key not in ("seed", *of_defense)]
        fixed_defense = (
            [] if {"defense", "defense.name"} & set(axes) else _labels("defense", [base.get("defense", "fedavg")])
        )
        fixed_attacks = (
            []
            if "attacks" in axes
            else _labels("attacks", [base.get("attacks", [])], counted=not any(map(_is_count, axes)))
        )
        cells, problems = list[Cell](), list[Problem]()
        # Seeds go last, so that a whole first table is there as early as can be.
        order = sorted(axes, key=lambda key: key != "seed")
        for places in product(*(range(len(axes[key])) for key in order)):
            at = dict(zip(order, places, strict=True))
            defense = ", ".join([*fixed_defense, *(labels[key][at[key]] for key in of_defense)])
            scenario, curve = (
                ", ".join(filter(None, [*fixed_attacks, *(names[key][at[key]] for key in of_scenario)]))
                for names in (labels, curves)
            )
            chosen, experiment, problem = base, None, None
            try:
                for key in sorted(axes, key=lambda key: (key.count("."), not key.endswith(".name"))):
                    chosen = with_changes(chosen, {key: axes[key][at[key]]})
                experiment = Experiment.parse(
                    chosen | {"name": f"{defense} · {scenario}"[: limits.NAME_LENGTH], "notes": ""}
                )
            except InputError as error:
                if error.has_unknown_name or any(problem.field == "seed" for problem in error.problems):
                    raise
                problem, problems = str(error), problems or error.problems
            cells.append(Cell(defense, scenario, curve, chosen.get("seed", 0), experiment, problem))
        refuse(problems if not any(cell.experiment for cell in cells) else [])
        return cls(values, name, cells)


def _checked_axes(table: Any) -> dict[str, list[Any]]:
    if not isinstance(table, Mapping) or not table:
        raise InputError(
            Problem("sweep", 'Add a [sweep] table, such as defense = ["median", "flame"] and seed = [0, 1, 2].')
        )
    axes = dict(_axes(table))
    refuse(
        Problem(f"sweep.{key}", "Give a list of the values to try.")
        for key, one in axes.items()
        if not (isinstance(one, list) and one)
    )
    if (count := math.prod(map(len, axes.values()))) > limits.SWEEP_RUNS:
        raise InputError(
            Problem("sweep", f"This makes {count:,} runs, and the limit is {limits.SWEEP_RUNS:,}. Split it up.")
        )
    refuse(
        Problem(f"sweep.{key}", "A value comes twice.")
        for key, one in axes.items()
        if len(set(map(repr, one))) < len(one)
    )
    return axes
