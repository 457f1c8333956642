"""What a sweep runs next, once all that it has queued has ended: the tuned grid, a race, then more seeds."""

from itertools import count, islice

from fldash.results import tuning
from fldash.results.standings import SweepResults
from fldash.results.stored_sweep import StoredSweep
from fldash.studies.cells import Batch
from fldash.studies.sweep import Cell, Sweep
from fldash.studies.sweep_launch import batch_of


def next_batch(stored: StoredSweep) -> Batch | None:
    """None when it is done."""
    sweep = Sweep.parse(stored.definition)
    if stored.reported_cells:
        results = SweepResults(stored)
        cells = _race(sweep, results) or _more_seeds(sweep, results)
    else:
        cells = _tuned_grid(sweep, stored)
    return batch_of(sweep, cells) if cells else None


def _tuned_grid(sweep: Sweep, stored: StoredSweep) -> list[Cell]:
    chosen = tuning.best_settings(stored)
    return [
        cell.variant(cell.seed, chosen.get(cell.defense) or sweep.candidates(cell.defense)[0])
        for cell in sweep.first_cells
    ]


def _race(sweep: Sweep, results: SweepResults) -> list[Cell]:
    """All seeds for the leader. For the others that may yet be ahead, all seeds of their worst scenario so far."""
    if not sweep.rules.race:
        return []
    cells = results.sweep.reported_cells
    queued = {(cell["defense"], cell["scenario"], cell["seed"]) for cell in cells}
    tuned = {cell["defense"]: cell["about"]["tuned"] for cell in cells}
    left = [cell for cell in sweep.cells if (cell.defense, cell.scenario, cell.seed) not in queued]
    left = [cell for cell in left if cell.defense not in results.behind]
    worst = results.worst["scenario"]
    telling = [cell for cell in left if worst.get(cell.defense) == cell.scenario]
    leading = [cell for cell in left if cell.defense in worst.index[:1]]
    return [cell.variant(cell.seed, tuned[cell.defense]) for cell in telling or leading or left]


def _more_seeds(sweep: Sweep, results: SweepResults) -> list[Cell]:
    """Twice as many for the defenses that may still be first. Few, large steps keep the looks at the data few."""
    contenders, stored = results.contenders(), results.sweep
    if len(contenders) < 2 or not sweep.rules.most_seeds:
        return []
    cells = [cell for cell in stored.reported_cells if cell["defense"] in contenders]
    seeds_of = {defense: {cell["seed"] for cell in cells if cell["defense"] == defense} for defense in contenders}
    tuned = {cell["defense"]: cell["about"]["tuned"] for cell in cells}
    wanted = min(2 * min(map(len, seeds_of.values())), sweep.rules.most_seeds or 0)
    fresh = (seed for seed in count(max(sweep.seeds) + 1) if seed not in sweep.rules.tuning_seeds)
    seeds = [*sweep.seeds, *islice(fresh, max(0, wanted - len(sweep.seeds)))]
    return [
        template.variant(seed, tuned[defense])
        for seed in seeds
        for (defense, _), template in sweep.templates.items()
        if defense in contenders and seed not in seeds_of[defense]
    ]
