"""Run the studies and write their tables into docs/results.md."""

import argparse
import json
import multiprocessing
import os
import statistics
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks.studies import STUDIES, Study
from benchmarks.tables import markdown, publish

KEPT = Path(__file__).with_name(".work") / "results.jsonl"


def measure(study: Study, changes: dict[str, Any]) -> dict[str, Any] | None:
    """The last round's metrics, or None if the run diverged."""
    from fldash import Experiment
    from fldash.engine.plan import preflight
    from fldash.engine.simulation import Simulation

    by_round = "noise_left_out" in study.metrics
    experiment = Experiment.preset(study.preset, study.shared | {"record_every": 1 if by_round else 10**6})
    plan, noise_left_out = preflight(experiment.changed(changes)), []
    for record in Simulation(plan):
        if by_round and record.verdict.judges_clients:
            noise_left_out += (record.verdict.weights[plan.population.members[1]] == 0).tolist()
    return None if record.diverged else record.metrics | {"noise_left_out": statistics.mean(noise_left_out or [0])}


def cell(results: list[dict[str, Any] | None], metrics: tuple[str, ...]) -> str:
    if None in results:
        return f"diverged on {results.count(None)} of {len(results)}" if len(results) > 1 else "diverged"
    parts = []
    for metric in metrics:
        is_rate = metric not in ("optimality_gap", "message_variance", "gradients")
        values, shape = [result[metric] * (100 if is_rate else 1) for result in results], ".1f" if is_rate else ".1e"
        spread = f" ± {statistics.stdev(values):{shape}}" if len(values) > 1 else ""
        parts.append(f"{statistics.mean(values):{shape}}{spread}")
    return " / ".join(parts)


def key(name: str, changes: dict[str, Any]) -> str:
    return json.dumps([name, changes], sort_keys=True)


def measure_and_keep(name: str, changes: dict[str, Any], device: str) -> None:
    result = measure(STUDIES[name], changes | {"device": device})
    with KEPT.open("a") as file:
        file.write(json.dumps([key(name, changes), result]) + "\n")


def kept() -> dict[str, Any]:
    return dict(map(json.loads, KEPT.read_text().splitlines()))


def runs(study: Study, row: dict[str, Any], column: dict[str, Any]) -> list[dict[str, Any]]:
    return [row | column | {"seed": seed} for seed in study.seeds]


def table(name: str) -> str:
    study, results = STUDIES[name], kept()

    def text(row: dict[str, Any], column: dict[str, Any]) -> str:
        keys = [key(name, changes) for changes in runs(study, row, column)]
        return cell([results[one] for one in keys], study.metrics) if set(keys) <= set(results) else "not run"

    rows = [[title, *(text(row, column) for column in study.columns.values())] for title, row in study.rows.items()]
    return markdown(["", *study.columns], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help=f"By default all of: {', '.join(STUDIES)}")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--resume", action="store_true", help="Keep the runs that an interrupted call finished.")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    KEPT.parent.mkdir(exist_ok=True)
    KEPT.open("a" if options.resume else "w").close()
    for name in options.studies or STUDIES:
        study, done = STUDIES[name], kept()
        # The last columns hold the method that a study is about, so they go first.
        cells = product(reversed(study.columns.values()), study.rows.values())
        wanted = [one for column, row in cells for one in runs(study, row, column) if key(name, one) not in done]
        with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn")) as pool:
            for _ in pool.map(partial(measure_and_keep, name, device=options.device), wanted):
                publish("results.md", name, table(name))
        publish("results.md", name, table(name))


if __name__ == "__main__":
    main()
