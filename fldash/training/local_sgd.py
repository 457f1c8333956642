"""Local SGD: every client takes some steps from the global model and sends the difference."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from fldash.core import limits
from fldash.core.errors import InputError, Problem
from fldash.core.rng import stream
from fldash.models import Batch, Cohort
from fldash.training.base import MAX_RATE, Job, Sent, Steering, Training, Work

DEFAULT_STEPS = 20
PADDING = -1


class LocalSgd(Training):
    """Each client trains its own copy of the model for a while and sends back what changed.

    Rule: From `x = w` and `v = 0`, for each batch: `v = momentum * v + g + (weight_decay + l2) * x`, then
    `x = x - lr * v`, where `g` is the batch's mean gradient and `l2` the model's penalty. Send `x - w`. The server sets
    `w = w + server_lr * a`.

    Departures: The paper trains for whole epochs, with plain SGD. Our default is a fixed number of steps, and momentum
    and weight decay are additions.
    """

    name = "local_sgd"
    title = "Local training (SGD)"
    paper = "McMahan et al., AISTATS 2017"

    steps: int | None = Field(
        None, ge=1, le=limits.LOCAL_STEPS, title="Steps", description="Batches a round. 20 if epochs is left out too."
    )
    epochs: int | None = Field(
        None, ge=1, le=1000, title="Epochs", description="Passes over the client's data a round, instead of steps."
    )
    batch_size: int = Field(32, ge=1, le=limits.BATCH_SIZE, title="Batch size", description="Samples in each step.")
    lr: float = Field(0.1, gt=0, le=MAX_RATE, title="Learning rate", description="The size of each step.")
    momentum: float = Field(0.0, ge=0, lt=1, title="Momentum", description="Starts from zero in every round.")
    weight_decay: float = Field(0.0, ge=0, le=1e6, title="Weight decay", description="Pulls parameters toward zero.")

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if self.steps and self.epochs:
            raise InputError(Problem("epochs", "Give steps or epochs, not both."))
        return self

    def batch_rows(self, samples: int) -> int:
        return min(self.batch_size, samples)

    def samples_per_round(self, samples: int) -> int:
        return self.epochs * samples if self.epochs else (self.steps or DEFAULT_STEPS) * self.batch_rows(samples)

    def plan(self, job: Job, seed: int, round: int) -> np.ndarray:
        """[steps, batch] positions in the job's rows. An epoch's last batch may end in padding."""
        rng = stream(seed, "batches", round, job.client)
        size = job.size
        width = self.batch_rows(size)
        if self.epochs:
            plan = np.full((self.epochs, math.ceil(size / width) * width), PADDING)
            plan[:, :size] = [rng.permutation(size) for _ in range(self.epochs)]
        else:
            # Whole batches only, so that no batch holds a sample twice.
            needed = self.samples_per_round(size)
            per_pass = min(size // width * width, needed)
            passes = [rng.choice(size, per_pass, replace=False) for _ in range(math.ceil(needed / per_pass))]
            plan = np.concatenate(passes)[:needed]
        if job.usable is not None:
            plan = np.where(plan == PADDING, PADDING, job.usable[plan])
        return plan.reshape(-1, width)

    def send(self, work: Work) -> Sent:
        network = work.network
        params = work.weights.params
        updates = params.new_empty(len(work.jobs), len(params))
        buffers = work.weights.buffers.new_empty(len(work.jobs), len(work.weights.buffers))
        targets, starts = network.split(updates), network.split(params)
        for slots in self._chunks(work):
            jobs = [work.jobs[slot] for slot in slots]
            seed = int(stream(work.seed, "layers", work.round, jobs[0].client).integers(2**31))
            cohort = network.cohort(work.weights, len(jobs), seed)
            self._train(cohort, work, jobs)
            index = torch.as_tensor(slots, device=params.device)
            for target, trained, start in zip(targets, cohort.tensors, starts, strict=True):
                target.index_copy_(0, index, trained.sub_(start))
            if network.has_buffers:
                buffers[index] = cohort.buffers()
        return Sent(updates, buffers)

    def _chunks(self, work: Work) -> Iterator[list[int]]:
        """Slots of jobs to train together, longest first: the clients still training are then always a prefix."""
        groups: defaultdict[Steering | None, list[int]] = defaultdict(list)
        for slot, job in enumerate(work.jobs):
            groups[job.steering].append(slot)
        for slots in groups.values():
            slots.sort(key=lambda slot: -self.samples_per_round(work.jobs[slot].size))
            size = work.network.cohort_size(self.batch_rows(work.jobs[slots[0]].size), work.inputs.device)
            yield from (slots[start : start + size] for start in range(0, len(slots), size))

    def _batches(self, work: Work, jobs: list[Job]) -> Iterator[Batch]:
        plans = [self.plan(job, work.seed, work.round) for job in jobs]
        none = np.empty(0, dtype=np.int64)
        extra_rows, extra_labels = (jobs[0].steering and jobs[0].steering.extra) or (none, none)
        extra = len(extra_rows)
        shape = (len(plans[0]), len(jobs), extra + plans[0].shape[1])  # [steps, clients, batch]
        rows, labels, real = np.zeros(shape, np.int64), np.zeros(shape, np.int64), np.zeros(shape, np.float32)
        rows[..., :extra], labels[..., :extra] = extra_rows, extra_labels
        for slot, (job, plan) in enumerate(zip(jobs, plans, strict=True)):
            planned = np.s_[: len(plan), slot, extra : extra + plan.shape[1]]
            rows[planned], labels[planned] = job.rows[plan], job.labels[plan]
            real[planned] = plan != PADDING
            real[: len(plan), slot, :extra] = 1
        counts = real.sum(2)  # [steps, clients]
        share = real / np.maximum(counts, 1)[..., None]
        moving = np.count_nonzero(counts, axis=1).tolist()
        widths = counts.max(1).astype(int).tolist()
        arrays = [torch.from_numpy(array).to(work.inputs.device) for array in (rows, labels, share)]
        for clients, width, *step in zip(moving, widths, *arrays, strict=True):
            if (clients, width) != shape[1:]:
                step = [part[:clients, :width] for part in step]
            yield Batch(work.samples(step[0]), step[1], step[2])

    def _train(self, cohort: Cohort, work: Work, jobs: list[Job]) -> None:
        steering = jobs[0].steering or Steering()
        decay = self.weight_decay + work.l2
        unfrozen = work.unfrozen(steering)
        radius = work.radius(steering)
        starts = work.network.split(work.weights.params)
        if unfrozen is None and not self.momentum and not steering.proximal and steering.task_weight == 1:
            for batch in self._batches(work, jobs):
                cohort.descend(batch, self.lr, decay)
                _pull_within(radius, cohort.tensors, starts)
            return
        velocities = [torch.zeros_like(tensor) for tensor in cohort.tensors]
        for batch in self._batches(work, jobs):
            gradients = cohort.gradients(batch._replace(share=batch.share * steering.task_weight))
            if unfrozen is not None:
                gradients = [part * mask for part, mask in zip(gradients, work.network.split(unfrozen), strict=True)]
            for tensor, velocity, start, gradient in zip(cohort.tensors, velocities, starts, gradients, strict=True):
                tensor, velocity = tensor[: len(gradient)], velocity[: len(gradient)]
                torch.add(gradient, velocity, alpha=self.momentum, out=velocity)
                if decay:
                    velocity.add_(tensor, alpha=decay)
                if steering.proximal:
                    velocity.add_(tensor - start, alpha=2 * steering.proximal)
                tensor.sub_(velocity, alpha=self.lr)
            _pull_within(radius, cohort.tensors, starts)


def _pull_within(radius: float | None, tensors: list[Tensor], starts: list[Tensor]) -> None:
    """Move each client's model straight back toward the start, until it is at most `radius` away."""
    if radius is None:
        return
    parts = [(tensor - start).flatten(1).norm(dim=1) for tensor, start in zip(tensors, starts, strict=True)]
    excess = (1 - radius / torch.stack(parts).norm(dim=0)).clamp_(min=0)  # [clients]
    if excess.any():
        for tensor, start in zip(tensors, starts, strict=True):
            tensor.lerp_(start, excess.view(-1, *[1] * start.ndim))
