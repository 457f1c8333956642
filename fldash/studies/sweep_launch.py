"""Putting a sweep in the queue. Runs that are stored already are used as they are."""

import statistics
from dataclasses import dataclass, field
from typing import Any

from fldash.core.errors import InputError
from fldash.engine import estimate
from fldash.engine.experiment import Experiment
from fldash.engine.plan import preflight
from fldash.runs.identity import adopt_released_runs, fingerprint
from fldash.runs.launch import control_experiments, find_or_add
from fldash.runs.store import RunStore
from fldash.studies.sweep import Sweep
from storage import runs, sweeps

TIMED_RUNS = 7


@dataclass
class Prepared:
    sweep: Sweep
    cells: list[dict[str, Any]] = field(default_factory=list)
    """Rows for the database, with fingerprints where run ids will be."""
    experiments: dict[str, tuple[Experiment, bool]] = field(default_factory=dict)
    """By fingerprint, each with whether it is only a control."""

    def missing(self, store: RunStore) -> list[Experiment]:
        adopt_released_runs(store)
        with store.database.read() as connection:
            complete = runs.complete_fingerprints(connection)
        return [experiment for key, (experiment, _) in self.experiments.items() if key not in complete]


def prepare(sweep: Sweep) -> Prepared:
    """Check each cell against the data and the machine, and add its controls."""
    prepared, known = Prepared(sweep), dict[str, str]()
    for cell in sweep.cells:
        row = {key: getattr(cell, key) for key in ("defense", "scenario", "curve", "seed", "problem")}
        row |= {"run_id": None, "controls": {}, "attacker_share": None}
        if cell.experiment:
            try:
                plan = preflight(cell.experiment)
                for kind, control in control_experiments(plan).items():
                    settings = control.model_dump_json(exclude={"name"})
                    if settings not in known:
                        known[settings] = fingerprint(preflight(control), 1)
                    row["controls"][kind] = known[settings]
                    prepared.experiments.setdefault(known[settings], (control, True))
                row |= {
                    "run_id": fingerprint(plan, 1),
                    "attacker_share": cell.experiment.attackers / cell.experiment.clients,
                }
                prepared.experiments[row["run_id"]] = (cell.experiment, False)
            except InputError as error:
                row |= {"problem": str(error), "controls": {}}
        prepared.cells.append(row)
    if not any(row["run_id"] for row in prepared.cells):
        raise InputError(prepared.cells[0]["problem"])
    return prepared


def core_seconds(experiments: list[Experiment]) -> float:
    """From timing a few of them."""
    if not experiments:
        return 0.0
    places = {step * len(experiments) // TIMED_RUNS for step in range(TIMED_RUNS)}
    return len(experiments) * statistics.mean(estimate.run_seconds(preflight(experiments[place])) for place in places)


def launch_sweep(store: RunStore, prepared: Prepared, scheduler: str | None = None) -> int:
    store.mark_interrupted()
    adopt_released_runs(store)
    ids, reused = {}, 0
    for key, (experiment, is_control) in prepared.experiments.items():
        plan = preflight(experiment)
        with store.database.write() as connection:
            ids[key] = find_or_add(connection, plan, 1, is_control=is_control, in_sweep=True, scheduler=scheduler)
            run = runs.get(connection, ids[key])
            reused += bool(run and not run.is_active)
    cells: list[dict[str, Any]] = [
        row | {"run_id": ids.get(row["run_id"]), "controls": {kind: ids[key] for kind, key in row["controls"].items()}}
        for row in prepared.cells
    ]
    with store.database.write() as connection:
        for cell in cells:
            if run := runs.get(connection, cell["run_id"] or 0):
                runs.change(
                    connection,
                    run.id,
                    controls={kind: control for kind, control in cell["controls"].items() if control != run.id},
                )
        return sweeps.add(connection, cells, name=prepared.sweep.name, definition=prepared.sweep.values, reused=reused)
