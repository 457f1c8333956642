"""Run the studies and write their tables into docs/results.md."""

import argparse
import multiprocessing
import os
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from benchmarks.studies import STUDIES, Study
from benchmarks.tables import markdown, publish


def measure(study: Study, changes: dict[str, Any]) -> dict[str, Any] | None:
    """The last round's metrics, or None if the run diverged."""
    from fldash import Experiment
    from fldash.preflight import preflight
    from fldash.simulation import Simulation

    by_round = "noise_left_out" in study.metrics
    experiment = Experiment.preset(study.preset, study.shared | {"record_every": 1 if by_round else 10**6})
    plan, noise_left_out = preflight(experiment.changed(changes)), []
    for record in Simulation(plan):
        if by_round and record.verdict.judges_clients:
            noise_left_out += (record.verdict.weights[plan.population.members[1]] == 0).tolist()
    print(study.preset, changes, record.metrics["accuracy"], file=sys.stderr, flush=True)
    return None if record.diverged else record.metrics | {"noise_left_out": statistics.mean(noise_left_out or [0])}


def cell(results: list[dict[str, Any] | None], metrics: tuple[str, ...]) -> str:
    if None in results:
        return f"diverged on {results.count(None)} of {len(results)}" if len(results) > 1 else "diverged"
    parts = []
    for metric in metrics:
        is_rate = metric not in ("optimality_gap", "message_variance")
        values, shape = [result[metric] * (100 if is_rate else 1) for result in results], ".1f" if is_rate else ".1e"
        spread = f" ± {statistics.stdev(values):{shape}}" if len(values) > 1 else ""
        parts.append(f"{statistics.mean(values):{shape}}{spread}")
    return " / ".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help=f"By default all of: {', '.join(STUDIES)}")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn")) as pool:

        def submit(study: Study, changes: dict[str, Any]) -> list[Any]:
            return [pool.submit(measure, study, changes | {"seed": s, "device": options.device}) for s in study.seeds]

        chosen = {name: STUDIES[name] for name in options.studies or STUDIES}
        pending = {
            name: [[submit(study, row | column) for column in study.columns.values()] for row in study.rows.values()]
            for name, study in chosen.items()
        }
        for name, study in chosen.items():
            rows = [
                [title, *(cell([seed.result() for seed in seeds], study.metrics) for seeds in row)]
                for title, row in zip(study.rows, pending[name], strict=True)
            ]
            publish("results.md", name, markdown(["", *study.columns], rows))


if __name__ == "__main__":
    main()
