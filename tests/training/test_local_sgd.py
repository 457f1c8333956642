"""Stacked training against the loop that any PyTorch tutorial would write."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from fldash.core.rng import stream
from fldash.models import Model, ModuleNetwork
from fldash.training import Job, Steering, Training, Work

SHAPE = (1, 8, 8)


def plain_module(model, classes):
    if model.name == "cnn":
        return model.module(SHAPE, classes)
    if model.name == "squashed_mlp":
        layers = [nn.Linear(64, model.hidden), nn.Tanh(), nn.Linear(model.hidden, classes), nn.Softmax(1)]
        return nn.Sequential(nn.Flatten(), nn.Tanh(), *layers)
    widths = [64, *getattr(model, "hidden", []), 1 if classes == 2 and model.name == "logistic" else classes]
    activation = nn.Tanh if getattr(model, "activation", "") == "tanh" else nn.ReLU
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), activation())]
    return nn.Sequential(nn.Flatten(), *layers[:-1])


def plain_loss(module, x, y):
    logits = module(x)
    if logits.shape[1] == 1:
        return nn.functional.binary_cross_entropy_with_logits(logits[:, 0], y.float())
    return nn.functional.cross_entropy(logits, y)


def make_work(model, classes, sizes=(3, 40, 17, 8, 25, 1), steering=None):
    rng = np.random.default_rng(1)
    network = model.network(SHAPE, classes)
    weights = network.initial(stream(0, "test"))
    weights.params.add_(torch.tensor(rng.normal(0, 0.02, network.size), dtype=torch.float32))
    jobs = [
        Job(client, rng.choice(200, size, replace=False), rng.integers(classes, size=size), steering=steering)
        for client, size in enumerate(sizes)
    ]
    inputs = torch.tensor(rng.random((200, *SHAPE)), dtype=torch.float32)
    return Work(network, weights, model.l2, inputs, jobs, len(jobs), seed=3, round=2, memory={})


def plain_update(training, module, work, job):
    start, steering = work.weights.params, job.steering or Steering()
    vector_to_parameters(start.clone(), module.parameters())
    optimizer = torch.optim.SGD(module.parameters(), training.lr, training.momentum, weight_decay=training.weight_decay)
    for batch in training.plan(job, work.seed, work.round):
        rows, labels = job.rows[batch[batch >= 0]], job.labels[batch[batch >= 0]]
        if steering.extra:
            rows, labels = np.append(rows, steering.extra[0]), np.append(labels, steering.extra[1])
        flat = parameters_to_vector(module.parameters())
        loss = steering.task_weight * plain_loss(module, work.inputs[rows], torch.tensor(labels))
        optimizer.zero_grad()
        (loss + steering.proximal * (flat - start).square().sum() + work.l2 / 2 * flat.square().sum()).backward()
        optimizer.step()
    return parameters_to_vector(module.parameters()).detach() - start


@pytest.mark.parametrize(
    ("settings", "steering"),
    [
        ({"steps": 6}, None),
        ({"epochs": 2, "weight_decay": 0.05}, None),
        ({"epochs": 2, "momentum": 0.9, "weight_decay": 0.01}, None),
        ({"steps": 4}, Steering(task_weight=0.7, proximal=0.3)),
        ({"epochs": 1}, Steering(extra=(np.array([5, 6]), np.array([1, 0])))),
    ],
)
@pytest.mark.parametrize(
    ("model", "classes"),
    [
        ({"name": "logistic", "l2": 0.1}, 2),
        ({"name": "logistic"}, 5),
        ({"name": "mlp", "hidden": [12]}, 5),
        ({"name": "mlp", "hidden": [9, 7], "activation": "tanh"}, 2),
        ({"name": "squashed_mlp", "hidden": 9}, 5),
        ({"name": "cnn", "channels": [3, 4], "hidden": 8}, 5),
    ],
)
def test_matches_a_plain_loop_on_uneven_clients(model, classes, settings, steering):
    model, training = Model.parse(model), Training.parse({"batch_size": 8, "lr": 0.05, **settings})
    work = make_work(model, classes, steering=steering)
    expected = torch.stack([plain_update(training, plain_module(model, classes), work, job) for job in work.jobs])
    assert expected.abs().max() > 5e-4
    torch.testing.assert_close(training.send(work).rows, expected, atol=2e-6, rtol=1e-4)


def test_stacked_convolutions_match_the_loop(monkeypatch):
    work, training = make_work(Model.parse({"name": "cnn"}), 5), Training.parse({"epochs": 1, "batch_size": 8})
    looped = training.send(work).rows
    monkeypatch.setattr(ModuleNetwork, "cohort_size", lambda *_: 4)
    torch.testing.assert_close(training.send(work).rows, looped, atol=2e-6, rtol=1e-4)


def test_an_epoch_sees_each_usable_sample_once():
    job = Job(0, np.arange(50), np.zeros(50), usable=np.arange(0, 50, 2))
    plan = Training.parse({"epochs": 1, "batch_size": 8}).plan(job, 0, 1)
    assert sorted(plan[plan >= 0]) == list(range(0, 50, 2))


def test_a_clients_update_does_not_depend_on_who_else_takes_part():
    work, training = make_work(Model.parse({"name": "mlp"}), 5), Training.parse({"steps": 3})
    alone = training.send(replace(work, jobs=work.jobs[2:3])).rows[0]
    torch.testing.assert_close(training.send(work).rows[2], alone, atol=1e-6, rtol=0)
