"""Test pictures with and without a backdoor's sticker, and what the stored models make of them."""

from functools import cached_property

import numpy as np
from safetensors import SafetensorError
from safetensors.torch import load_file

from fldash.attacks.backdoors import Backdoor
from fldash.core.access import is_read_only
from fldash.core.errors import InputError
from fldash.engine.experiment import Experiment
from fldash.runs import Run, RunStore


def of_100(run: Run, metric: str) -> int:
    return round(100 * (run.final.get(metric) or 0))


class Gallery:
    def __init__(self, store: RunStore, run: Run) -> None:
        """`run` is one for which `stored_attacks.has_sticker` holds."""
        self.store = store
        experiment = Experiment.parse(run.experiment)
        attacks = [getattr(attack, "attack", attack) for attack in experiment.attacks]
        self.attack = next(attack for attack in attacks if isinstance(attack, Backdoor))
        if is_read_only() and not experiment.data.is_ready():
            raise InputError(f"{experiment.data.title} is not on this machine, and visitors here cannot download it.")
        self.data = experiment.data.load()
        self.network = experiment.model.network(self.data.shape, self.data.classes)
        self.target = self.data.class_names[self.attack.target]

    @cached_property
    def _by_class(self) -> list[np.ndarray]:
        labels = [label for label in np.unique(self.data.test_y) if label != self.attack.target]
        return [np.flatnonzero(self.data.test_y == label) for label in labels[:9]]

    def choices(self, page: int = 0) -> list[int]:
        """One test picture of each class but the target, in the data set's own order."""
        return [int(rows[page % len(rows)]) for rows in self._by_class]

    def truth(self, row: int) -> str:
        return self.data.class_names[self.data.test_y[row]]

    def pair(self, row: int) -> np.ndarray:
        clean = self.data.test_x[row : row + 1]
        return np.concatenate([clean, self.attack.stamp(clean, self.data)])

    def answers(self, run: Run, row: int) -> list[str]:
        """What a run's stored model calls the picture: without the sticker, then with it."""
        try:
            weights = self.network.from_named(load_file(self.store.model_path(run.id)))
        except (OSError, SafetensorError) as error:
            raise InputError(
                f"The model file of run {run.id} is missing or damaged. Clone the run to train it again."
            ) from error
        logits = self.network.logits(weights, self.data.inputs(self.pair(row)))
        return [self.data.class_names[label] for label in logits.argmax(1)]

    def recognized(self, runs: list[Run], rows: list[int]) -> int:
        """The first picture that all these models get right without the sticker."""
        return next((row for row in rows if all(self.answers(run, row)[0] == self.truth(row) for run in runs)), rows[0])

    def judge(self, answer: str, row: int, *, sticker: bool) -> str:
        if answer == self.truth(row):
            return "right"
        return "fooled" if sticker and answer == self.target else "mistaken"
