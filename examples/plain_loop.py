"""A federation in plain PyTorch, with batch norm. From round 6 one hospital poisons it. Watch it with `fldash ui`.

The five lines that adopt the guard are marked. They replace the averaging.
"""

from copy import deepcopy
from importlib.resources import files

import numpy as np
import torch
from torch import nn

import fldash  # 1

SITES = ["Basel", "Lyon", "Oslo", "Porto", "Turku", "Zurich"]
POISONED, FROM_ROUND, ROUNDS = "Porto", 6, 12

with (files("fldash") / "data" / "fashion_mini.npz").open("rb") as file, np.load(file) as arrays:
    train_x, test_x = (torch.tensor(arrays[key]).flatten(1) / 255 for key in ("train_x", "test_x"))
    train_y, test_y = (torch.tensor(arrays[key]).long() for key in ("train_y", "test_y"))


def train_at(site: str, model: nn.Module, round: int) -> dict[str, torch.Tensor]:
    own = deepcopy(model).train()
    x, y = (values[SITES.index(site) :: len(SITES)] for values in (train_x, train_y))
    if site == POISONED and round >= FROM_ROUND:
        y = (y + 1) % 10
    optimizer = torch.optim.SGD(own.parameters(), lr=0.05)
    for rows in torch.randint(len(x), (20, 64)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(own(x[rows]), y[rows]).backward()
        optimizer.step()
    return own.state_dict()


@torch.no_grad()
def scores(model: nn.Module) -> dict[str, float]:
    is_right = (model.eval()(test_x).argmax(1) == test_y).float()
    worst_recall = min(is_right[test_y == label].mean().item() for label in range(10))
    return {"accuracy": is_right.mean().item(), "worst_recall": worst_recall}


torch.manual_seed(0)
model = nn.Sequential(nn.Linear(784, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 10))
guard = fldash.Guard("flame", record="Six hospitals")  # 2
for round in range(1, ROUNDS + 1):
    replies = {site: train_at(site, model, round) for site in SITES}
    step = guard.step(model.state_dict(), replies)  # 3
    model.load_state_dict(step.state)  # 4
    guard.log(scores(model))  # 5
    print(f"Round {round}: left out {', '.join(step.left_out) or 'nobody'}")
