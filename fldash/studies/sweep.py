"""A grid of experiments: an experiment file with a [sweep] table of dotted keys and their values."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from fldash.core import limits
from fldash.core.errors import InputError, Problem, refuse
from fldash.engine.changes import with_changes
from fldash.engine.experiment import Experiment
from fldash.studies.sweep_labels import axis_labels, is_attacker_count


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
        labels = {key: axis_labels(key, options) for key, options in axes.items()}
        curves = {key: axis_labels(key, options, counted=False) for key, options in axes.items()}
        of_defense = [key for key in axes if key.partition(".")[0] == "defense"]
        of_scenario = [key for key in axes if key not in ("seed", *of_defense)]
        fixed_defense = (
            [] if {"defense", "defense.name"} & set(axes) else axis_labels("defense", [base.get("defense", "fedavg")])
        )
        fixed_attacks = (
            []
            if "attacks" in axes
            else axis_labels("attacks", [base.get("attacks", [])], counted=not any(map(is_attacker_count, axes)))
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
    for key, values in axes.items():
        if not (isinstance(values, list) and values):
            raise InputError(Problem(f"sweep.{key}", "Give a list of the values to try."))
    if (count := math.prod(map(len, axes.values()))) > limits.SWEEP_RUNS:
        message = f"This makes {count:,} runs, and the limit is {limits.SWEEP_RUNS:,}. Split it up."
        raise InputError(Problem("sweep", message))
    for key, values in axes.items():
        if len(set(map(repr, values))) < len(values):
            raise InputError(Problem(f"sweep.{key}", "A value comes twice."))
    return axes
