"""Attacks that train on wrong labels."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from fldash.attacks.base import Attack, Member, Probe, class_problems
from fldash.data import Dataset
from fldash.errors import InputError, Problem


class LabelFlip(Attack):
    """Train with some classes given the wrong label, so that the model mistakes them for the target class."""

    name = "label_flip"
    title = "Label flipping"
    paper = "Gupta et al., ESORICS 2022"
    family = "targeted"

    sources: list[Annotated[int, Field(ge=0)]] = Field(
        [1], min_length=1, title="Source classes", description="The classes that are mislabeled."
    )
    target: int = Field(7, ge=0, title="Target class", description="The label that they are given.")
    untargeted: bool = Field(
        False, title="Untargeted", description="Reverse the order of all labels instead: of ten, 0 becomes 9."
    )

    @model_validator(mode="after")
    def _changes_a_label(self) -> Self:
        if self.target in self.sources and not self.untargeted:
            raise InputError(Problem("sources", f"Class {self.target} is the target, so it cannot be a source too."))
        return self

    def problems(self, data: Dataset) -> list[Problem]:
        if self.untargeted:
            return []
        return class_problems("sources", self.sources, data) + class_problems("target", [self.target], data)

    def poison(self, x: np.ndarray, y: np.ndarray, member: Member) -> tuple[np.ndarray, np.ndarray]:
        return x, member.data.classes - 1 - y if self.untargeted else np.where(np.isin(y, self.sources), self.target, y)

    def probe(self, data: Dataset, spare: np.ndarray) -> Probe | None:
        if self.untargeted:
            return None
        sources = data.test_x[np.isin(data.test_y, self.sources)]
        return Probe(sources, np.full(len(sources), self.target), is_trigger=False)
