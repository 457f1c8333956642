"""A round on the GPU beside the same round on one core of the same machine."""

import os
import statistics
import time
from itertools import pairwise

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import torch

from benchmarks.tables import markdown, publish
from fldash import Experiment, simulate

WORK = {
    "40 clients, MLP, median": {},
    "40 clients, CNN, median": {"model": "cnn"},
    "1,000 clients, MLP, FLAME": {"clients": 1000, "defense": "flame"},
    "4 clients, 2 steps, ResNet-18, median": {"clients": 4, "model": "resnet18", "training.steps": 2},
}


def round_seconds(changes: dict, device: str) -> float:
    settings = {"data.name": "fashion_mini", "rounds": 6 if device == "cuda" else 2, "device": device}
    ends = []
    for record in simulate(Experiment.preset("speed_round", settings | changes)):
        assert len(record.verdict.weights) == len(record.verdict.cluster_labels)  # the evidence counts too
        torch.cuda.synchronize()
        ends.append(time.perf_counter())
    return statistics.median(later - earlier for earlier, later in pairwise(ends))


def main() -> None:
    rows = []
    for name, changes in WORK.items():
        gpu, cpu = round_seconds(changes, "cuda"), round_seconds(changes, "cpu")
        rows.append([name, f"{cpu * 1000:,.0f} ms", f"{gpu * 1000:,.0f} ms", f"{cpu / gpu:.0f}x"])
        print(rows[-1], flush=True)
    publish("performance.md", "gpu", markdown(["A round", "One core", torch.cuda.get_device_name(), "Ratio"], rows))


if __name__ == "__main__":
    main()
