"""Test pictures with and without a backdoor's sticker, and what the stored models make of them."""

import base64
import html
import io
from functools import cached_property

import numpy as np
from safetensors import SafetensorError
from safetensors.torch import load_file

from fldash.attacks.backdoors import Backdoor
from fldash.charts.previews import picture
from fldash.core.errors import InputError
from fldash.engine.experiment import Experiment
from fldash.runs import Run, RunStore


class Gallery:
    def __init__(self, store: RunStore, run: Run) -> None:
        """`run` is one for which `outcome.has_sticker` holds."""
        self.store, self.experiment = store, Experiment.parse(run.experiment)
        attacks = [getattr(attack, "attack", attack) for attack in self.experiment.attacks]
        self.attack = next(attack for attack in attacks if isinstance(attack, Backdoor))
        self.data = self.experiment.data.load()
        self.network = self.experiment.model.network(self.data.shape, self.data.classes)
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

    def _pair(self, row: int) -> np.ndarray:
        clean = self.data.test_x[row : row + 1]
        return np.concatenate([clean, self.attack.stamp(clean, self.data)])

    def image(self, row: int, *, sticker: bool = False) -> str:
        """As an HTML element that needs no file."""
        buffer = io.BytesIO()
        picture(self._pair(row)[int(sticker)], self.data.peak).save(buffer, "PNG")
        alt = html.escape(self.truth(row) + " with the sticker" * sticker)
        return f'<img alt="{alt}" src="data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}">'

    def answers(self, run: Run, row: int) -> list[str]:
        """What a run's stored model calls the picture: without the sticker, then with it."""
        try:
            weights = self.network.from_named(load_file(self.store.model_path(run.id)))
        except (OSError, SafetensorError) as error:
            raise InputError(
                f"The model file of run {run.id} is missing or damaged. Clone the run to train it again."
            ) from error
        logits = self.network.logits(weights, self.data.inputs(self._pair(row)))
        return [self.data.class_names[label] for label in logits.argmax(1)]

    def recognized(self, runs: list[Run], rows: list[int]) -> int:
        """The first picture that all these models get right without the sticker."""
        return next((row for row in rows if all(self.answers(run, row)[0] == self.truth(row) for run in runs)), rows[0])

    def grid(self, models: dict[str, Run], row: int) -> str:
        """HTML: the picture without and with the sticker down the side, and each model's answers across."""
        truth, answers = self.truth(row), {name: self.answers(run, row) for name, run in models.items()}
        cells = ["<div></div>", *(f'<div class="fl-model">{html.escape(name)}</div>' for name in models)]
        for sticker, caption in ((False, "As it is"), (True, "With the sticker")):
            cells.append(f"<figure>{self.image(row, sticker=sticker)}<figcaption>{caption}</figcaption></figure>")
            for answer in (both[sticker] for both in answers.values()):
                fooled = sticker and answer == self.target
                tone, note = (
                    ("good", "✓ Right")
                    if answer == truth
                    else ("bad", "✗ Fooled")
                    if fooled
                    else ("neutral", "✗ An ordinary mistake")
                )
                cells.append(f'<div class="fl-answer fl-{tone}"><b>“{html.escape(answer)}”</b>{note}</div>')
        fooled_on = [round(100 * (run.final.get("attack_success") or 0)) for run in models.values()]
        cells += [
            "<div></div>",
            *(f'<div class="fl-model">Fooled on {count} of 100 pictures</div>' for count in fooled_on),
        ]
        return f'<div class="fl-grid" style="--models: {len(models)}">{"".join(cells)}</div>'
