"""Measure Bulwark's standing and write its tables into docs/results.md.

Finished runs are kept in benchmarks/.work, so a call goes on where the last one stopped. Pass --fresh to drop them.
"""

import argparse
import json
import math
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks.studies import Changes
from benchmarks.tables import markdown, publish
from fldash.core.errors import InputError
from fldash.presets import preset_values

KEPT = Path(__file__).with_name(".work") / "bulwark.jsonl"
GAUNTLET = preset_values("gauntlet")
BASE = {key: value for key, value in GAUNTLET.items() if key != "sweep"} | {"defense": "bulwark", "seed": 0}
SCREENED_OUT = 0.2
"""Well above Bulwark's own worst harm on any seed, so that no rival is dropped for an unlucky one."""
Mapper = Callable[..., Iterable[Any]]

ATTACKS = {
    "No attack": None,
    "Sign flip": {"name": "sign_flip"},
    "Noise": {"name": "additive_noise", "sigma": 0.1},
    "IPM": {"name": "ipm", "epsilon": 0.5, "jitter": 0.5},
    "ALIE": {"name": "alie", "z": 1.5, "jitter": 0.5},
    "Backdoor 0.1": {"name": "backdoor", "poison_fraction": 0.1},
    "Replacement": {"name": "model_replacement", "start": 20},
    "Blend in": {"name": "blend_in"},
}
SETTINGS: dict[str, Changes] = {
    "MNIST": {"data.name": "mnist"},
    "10 clients": {"clients": 10},
    "Half take part": {"participation": 0.5},
    "A table: `breast_cancer`, 10 clients": {"data.name": "breast_cancer", "clients": 10},
    "IID": {"data.partition": "iid"},
    "Dirichlet 0.1": {"data.partition.alpha": 0.1},
    "200 clients": {"clients": 200},
    "The CNN, 20 clients, 10 steps": {"model": "cnn", "clients": 20, "training.steps": 10},
}


def final(changes: Changes) -> dict[str, Any]:
    from fldash import Experiment, simulate

    experiment = Experiment.parse(BASE).changed(changes | {"record_every": 10**6})
    key = experiment.model_dump_json()
    if key not in (kept := dict(map(json.loads, KEPT.read_text().splitlines()))):
        *_, last = simulate(experiment)
        kept[key] = last.metrics
        with KEPT.open("a") as file:
            file.write(json.dumps([key, last.metrics]) + "\n")
    return kept[key]


def harm(changes: Changes) -> float:
    """As in the Arena."""
    own, attacks = final(changes), changes["attacks"]
    if len(attacks) == 1 and own["attack_success"] is None:  # silent and with no target, all attacks are the same
        attacks = [{"name": "sign_flip", "clients": attacks[0]["clients"]}]
    control = final(changes | {"defense": "fedavg", "attacks": attacks, "attack_free": True})
    key = "accuracy" if control["balanced_accuracy"] is None else "balanced_accuracy"
    lost = control[key] - (own[key] or 0)
    return lost if own["attack_success"] is None else max(lost, own["attack_success"] - control["attack_success"])


def cell(row: Changes, column: str) -> str:
    changes = dict(row)
    attackers, attack = changes.pop("attackers", round(0.3 * row.get("clients", BASE["clients"]))), ATTACKS[column]
    changes["attacks"] = [attack | {"clients": attackers}] if attack else []
    text = f"{100 * harm(changes):z.1f}"
    return text if attack else f"{text} ({100 * (final(changes)['pooled_fpr'] or 0):.1f})"


def grid(name: str, rows: dict[str, Changes], columns: list[str], mapper: Mapper) -> None:
    cells, lines = iter(mapper(cell, *zip(*product(rows.values(), columns), strict=True))), []
    for title in rows:
        lines.append([title, *(next(cells) for _ in columns)])
        publish("results.md", name, markdown(["", *columns], lines))


def ablation(mapper: Mapper) -> None:
    from fldash.defenses.rules.bulwark import Bulwark

    stages = [stage.model_dump() for stage in Bulwark().stages()]
    without = {
        f"Without `{gone['name']}`": {"defense": {"name": "stack", "stages": [s for s in stages if s is not gone]}}
        for gone in stages
    }
    grid("bulwark_ablation", {"Bulwark": {}} | without, list(ATTACKS), mapper)


def breaking(mapper: Mapper) -> None:
    rows = {f"{count} of 40": {"attackers": count} for count in (4, 8, 12, 16, 19)}
    grid("bulwark_breaking", rows, ["Sign flip", "ALIE", "Backdoor 0.1", "Blend in"], mapper)


def settings(mapper: Mapper) -> None:
    grid("bulwark_settings", SETTINGS, ["No attack", "Sign flip", "IPM", "Backdoor 0.1", "Blend in"], mapper)


def worst_case(defense: dict[str, Any], seeds: tuple[int, ...] = (0,)) -> tuple[float, str]:
    """On one seed it stops at the first serious harm, so the attacks that most defenses lose to go first."""
    first, worst = ["backdoor", "ipm", "sign_flip", "blend_in", "adaptive"], (-1.0, "")
    mixes = GAUNTLET["sweep"]["attacks"]
    for mix in sorted(mixes, key=lambda mix: [*first, name := mix[0]["name"] if mix else ""].index(name)):
        try:
            mean = statistics.mean(harm({"defense": defense, "attacks": mix, "seed": seed}) for seed in seeds)
        except InputError as refusal:
            return math.inf, refusal.problems[0].message
        worst = max(worst, (mean, " + ".join(f"`{attack['name']}`" for attack in mix) or "no attack"))
        if worst[0] > SCREENED_OUT and len(seeds) == 1:
            break
    return worst


def screen(mapper: Mapper) -> None:
    from fldash.defenses import Defense
    from fldash.defenses.base import AssumesAttackers

    ranked = {one["name"] for one in GAUNTLET["sweep"]["defense"]}
    rivals: dict[str, dict[str, Any]] = {
        "`nnm` + `median`": {"name": "stack", "stages": [{"name": "nnm", "f": 12}, "median"]}
    }
    for name, method in Defense.nestable().items():
        if method.kind == "defense" and name not in ranked:
            told = issubclass(method, AssumesAttackers)
            rivals[f"`{name}`"] = {"name": name} | ({"f": method().largest_f(40, 12)} if told else {})
    found = sorted(zip(mapper(worst_case, rivals.values()), rivals, strict=True))
    close = [name for (worst, _), name in found if worst <= SCREENED_OUT][:5]
    confirmed = dict(zip(close, mapper(worst_case, map(rivals.get, close), [(0, 1, 2)] * len(close)), strict=True))
    lines = [
        [name, f"{100 * confirmed[name][0]:.1f} on three seeds", confirmed[name][1]]
        if name in confirmed
        else [name, "cannot run" if math.isinf(worst) else f"at least {100 * worst:.1f}", against]
        for (worst, against), name in found
    ]
    publish("results.md", "bulwark_screen", markdown(["Defense", "Worst harm", "Against"], lines))


def gauntlet(mapper: Mapper) -> None:
    command = [sys.executable, "-m", "fldash", "sweep", "--preset", "gauntlet", "--json"]
    tables = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)["tables"]
    for name in ("ranking", "harm"):
        lines = [[str(value).replace("%", "") for value in row.values()] for row in tables[name]]
        publish("results.md", f"gauntlet_{name}", markdown(list(tables[name][0]), lines))


def cost(mapper: Mapper) -> None:
    """The two runs take turns round by round, so that both meet the same load on the machine."""
    from fldash import Experiment
    from fldash.engine.plan import preflight
    from fldash.engine.simulation import Simulation

    lines = []
    for title in ("No attack", "Sign flip", "ALIE", "Backdoor 0.1"):
        attacks = [attack | {"clients": 12}] if (attack := ATTACKS[title]) else []
        plans = [preflight(Experiment.parse(BASE | {"attacks": attacks, "defense": d})) for d in ("median", "bulwark")]
        runs, seconds = [Simulation(plan) for plan in plans], ([], [])
        while not runs[0].is_over:
            for run, times in zip(runs, seconds, strict=True):
                start = time.perf_counter()
                run.step()
                times.append(time.perf_counter() - start)
        median, own = map(statistics.median, seconds)
        lines.append([title, f"{1000 * median:.0f} ms", f"{1000 * own:.0f} ms", f"{own / median:.2f}x"])
    publish("results.md", "bulwark_cost", markdown(["", "A round under the median", "Under Bulwark", "Ratio"], lines))


def main() -> None:
    studies = {study.__name__: study for study in (gauntlet, screen, ablation, breaking, settings, cost)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help=f"By default all of: {', '.join(studies)}")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--fresh", action="store_true")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    KEPT.parent.mkdir(exist_ok=True)
    KEPT.open("w" if options.fresh else "a").close()
    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn")) as pool:
        for name in options.studies or studies:
            studies[name](pool.map)


if __name__ == "__main__":
    main()
