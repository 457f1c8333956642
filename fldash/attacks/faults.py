"""Honest clients with a fault. A good defense does not take them for attackers."""

from pydantic import Field
from torch import Tensor

from fldash.attacks.base import Attack, Turn


class Fault(Attack):
    role = "unreliable"
    family = "normal"


class Dropout(Fault):
    """An honest client on a bad connection: in some rounds its update never arrives."""

    name = "dropout"
    title = "Dropping out"

    p: float = Field(0.5, ge=0, le=1, title="Chance of missing a round", description="From 0 to 1.")

    def forge(self, own: Tensor, turn: Turn) -> Tensor:
        turn.absent[:] = [turn.rng(client).random() < self.p for client in turn.clients]
        return own
