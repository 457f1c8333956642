"""Attacks that tamper with the update, knowing nothing of the other clients."""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor

from fldash.attacks.base import MAX_FACTOR, Attack, Turn
from fldash.core.rng import normal_like, stream


def noise_for(own: Tensor, turn: Turn, purpose: str = "attack") -> Tensor:
    """Standard normal rows, each from its own client's stream."""
    return torch.stack([normal_like(own[0], turn.rng(client, purpose)) for client in turn.clients])


class SignFlip(Attack):
    """Train honestly, then send the opposite, to undo the others' progress."""

    name = "sign_flip"
    title = "Sign flipping"
    paper = "Gupta et al., ESORICS 2022"
    family = "sign_flip"

    scale: float = Field(1.0, gt=0, le=MAX_FACTOR, title="Scale", description="Enlarges the reversed update.")

    def forge(self, own: Tensor, turn: Turn) -> Tensor:
        return own * -self.scale


class AdditiveNoise(Attack):
    """Train honestly, then add random noise to every number of the update."""

    name = "additive_noise"
    title = "Added noise"
    paper = "Gupta et al., ESORICS 2022"
    family = "noise"

    sigma: float = Field(0.01, gt=0, le=MAX_FACTOR, title="Noise (sigma)", description="Its standard deviation.")

    def forge(self, own: Tensor, turn: Turn) -> Tensor:
        return own + self.sigma * noise_for(own, turn)


class RandomUpdate(Attack):
    """Send pure noise, which has nothing to do with any data."""

    name = "random_update"
    title = "Random update"
    family = "noise"

    sigma: float = Field(1.0, gt=0, le=MAX_FACTOR, title="Noise (sigma)", description="Its standard deviation.")

    def forge(self, own: Tensor, turn: Turn) -> Tensor:
        return self.sigma * noise_for(own, turn)


class FakeClient(Attack):
    """Use no data at all: drag the model toward one fixed, untrained model, with an enormous update."""

    name = "fake_client"
    title = "Fake client"
    paper = "Cao and Gong, CVPR Workshops 2022"

    scale: float = Field(1e6, gt=0, le=MAX_FACTOR, title="Scale", description="Times the way to that model.")

    def forge(self, own: Tensor, turn: Turn) -> Tensor:
        if "goal" not in turn.memory:
            rng = stream(turn.seed, "fake model")
            goal = turn.network.initial(rng).params
            turn.memory["goal"] = (goal if goal.any() else normal_like(goal, rng)).to(own.device)
        return self.scale * (turn.memory["goal"] - turn.params) * turn.direction


class NonFinite(Attack):
    """Send values that are not numbers. One of them ruins a model that is averaged without a check."""

    name = "non_finite"
    title = "Invalid numbers"
    family = "invalid"

    value: Literal["nan", "inf", "-inf"] = Field("nan", title="Value", description="What is sent.")
    coordinates: Literal["all", "one"] = Field(
        "all", title="Where", description="In all of the update, or in one place."
    )

    def forge(self, own: Tensor, turn: Turn) -> Tensor:
        if self.coordinates == "all":
            return torch.full_like(own, float(self.value))
        places = [int(turn.rng(client).integers(own.shape[1])) for client in turn.clients]
        own[range(len(own)), places] = float(self.value)
        return own
