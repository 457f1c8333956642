"""Measure the guard, and write the tables of docs/guard.md: whom it names, and what a step on ResNet-18 costs."""

import os
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator
from itertools import product
from typing import Any

import psutil
import torch

from benchmarks.audits import main
from benchmarks.tables import markdown, publish
from fldash import Experiment, Guard
from fldash.engine.plan import preflight
from fldash.engine.simulation import Simulation
from fldash.guard.suspects import Suspect, Treatment, Watch, treatments

SEEDS = (31, 32, 33)
"""The thresholds were chosen on seed 100."""
DEFENSES = ("flame", "multi_krum", "median", "bulwark2")
SPLITS = {"IID": "iid"} | {f"Dirichlet {alpha}": {"name": "dirichlet", "alpha": alpha} for alpha in (0.5, 0.1)}
START = 16
ATTACKS = [{"name": name, "clients": 2, "start": START} for name in ("sign_flip", "backdoor")]
SITES, STEPS = 20, 7


def treated(defense: str, split: Any, seed: int, attacks: list[Any]) -> tuple[list[list[Treatment]], list[list[int]]]:
    """Each round's treatments, and each attack's clients."""
    changes = {"defense": defense, "data.partition": split, "seed": seed, "attacks": attacks, "training.steps": 5}
    plan = preflight(Experiment.preset("audit_flame", changes | {"model.hidden": [50]}))
    rounds = [treatments(record.clients.tolist(), record.verdict, is_defense=True) for record in Simulation(plan)]
    return rounds, [clients.tolist() for clients in plan.population.members]


def named(rounds: list[list[Treatment]]) -> list[Suspect]:
    watch = Watch()
    for round, seen in enumerate(rounds, start=1):
        watch.observe(round, seen)
    return watch.named


def _cells(defense: str, split: Any) -> Iterator[str]:
    honest = [len({one.site for one in named(treated(defense, split, seed, [])[0])}) for seed in SEEDS]
    yield f"{sum(honest)} of {SITES * len(SEEDS)}"
    attacked = [treated(defense, split, seed, ATTACKS) for seed in SEEDS]
    for place in range(len(ATTACKS)):
        delays = []
        for rounds, members in attacked:
            after_start = [one for one in named(rounds) if one.named_in >= START and one.site in members[place]]
            delays += {one.site: one.named_in - START + 1 for one in reversed(after_start)}.values()
        yield f"{len(delays)} of {2 * len(SEEDS)}" + (f", after {statistics.median(delays):g}" if delays else "")


def suspects() -> None:
    torch.set_num_threads(1)
    lines = [[f"`{defense}`", title, *_cells(defense, SPLITS[title])] for defense, title in product(DEFENSES, SPLITS)]
    head = ["Defense", "Split", "Honest sites named", "Sign flippers named", "Backdoor planters named"]
    publish("guard.md", "suspects", markdown(head, lines))


def _resnet18() -> dict[str, torch.Tensor]:
    """The usual one, with batch norm and 1,000 classes."""
    from transformers import ResNetConfig, ResNetForImageClassification

    config = ResNetConfig(depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], layer_type="basic", num_labels=1000)
    return ResNetForImageClassification(config).state_dict()


def step() -> None:
    """Memory is the process's highest, less what it held with the replies made and before the guard was."""
    state = _resnet18()
    replies = {
        f"Site {site}": {
            key: values + 1e-3 * torch.rand_like(values) if values.is_floating_point() else values + 1
            for key, values in state.items()
        }
        for site in range(SITES)
    }
    own_bytes = sum(values.nbytes for reply in replies.values() for values in reply.values())
    process, seconds, is_done = psutil.Process(), [], threading.Event()
    highest = [before := process.memory_info().rss]

    def watch_memory() -> None:
        while not is_done.wait(0.005):
            highest[0] = max(highest[0], process.memory_info().rss)

    threading.Thread(target=watch_memory, daemon=True).start()
    with tempfile.TemporaryDirectory() as os.environ["FLDASH_HOME"], Guard("flame", record="ResNet-18") as guard:
        for _ in range(STEPS):
            started = time.perf_counter()
            guard.step(state, replies)
            seconds.append(time.perf_counter() - started)
        is_done.set()
    extra = highest[0] - before
    line = [f"{statistics.median(seconds):.1f} s", f"{seconds[0]:.1f} s", f"{own_bytes / 1e6:,.0f} MB"]
    line.append(f"{extra / 1e6:,.0f} MB, {extra / own_bytes:.2f}x")
    publish("guard.md", "guard_step", markdown(["A step", "The first", "The replies", "Memory on top"], [line]))


if __name__ == "__main__":
    main(__doc__, suspects, step)
