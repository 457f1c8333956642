"""One piece of work in whichever fldash is on the path. It prints its time for each line that it reads.

It uses only what the first release offered, since benchmarks.release runs it there too.
"""

import json
import sys
import time

import numpy as np
import torch

from fldash import Experiment, make_defense
from fldash.runs import liveness, open_library
from fldash.runs.launch import launch
from fldash.runs.runner import compute


def rule(name: str, rows: int) -> None:
    updates = np.random.default_rng(0).standard_normal((rows, 100_000), dtype=np.float32)
    defend = make_defense(name, f=rows // 5)
    for _ in sys.stdin:
        started = time.process_time()
        aggregate = defend(updates).aggregate
        print(time.process_time() - started, float(np.abs(aggregate).sum()), flush=True)


def stored_round(changes: dict) -> None:
    store, resumed = open_library(), [time.process_time()]

    def take_turns(_: int) -> None:
        seconds = time.process_time() - resumed[0]
        print(seconds, store.get(run.id).final["loss"], flush=True)
        if not sys.stdin.readline():
            sys.exit()
        resumed[0] = time.process_time()

    with liveness.as_owner(store.folder) as owner:
        run = launch(store, Experiment.preset("speed_round", changes | {"device": "cpu"}), owner=owner)
        sys.stdin.readline()
        compute(store, run, on_progress=take_turns)


def stored_runs() -> None:
    """Each line is an experiment."""
    store = open_library()
    with liveness.as_owner(store.folder) as owner:
        for line in sys.stdin:
            started = time.process_time()
            compute(store, launch(store, Experiment.parse(json.loads(line)), owner=owner))
            print(time.process_time() - started, flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    work, *arguments = json.loads(sys.argv[1])
    {"rule": rule, "stored_round": stored_round, "stored_runs": stored_runs}[work](*arguments)
