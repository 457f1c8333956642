"""Disguises that give an update the size, range, direction or variety of the honest ones."""

from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from fldash.attacks.disguises.base import Disguise
from fldash.attacks.turn import MAX_FACTOR, Threat, Turn, noise_for
from fldash.kernels import order
from fldash.kernels.geometry import Updates, norm, ratio, row_norms, tensor_like, to_numpy

MIXES = np.linspace(1, 0, 101)


def _finite_honest(turn: Turn) -> Tensor:
    return turn.honest.matrix.nan_to_num(0, 0, 0)


class Scale(Disguise):
    """Give each update an ordinary length, so that clipping leaves it whole and size gives nothing away.

    Rule: Send `u * B / |u|`, where `B` is `bound`, or else `factor` times the median honest length.

    Departures: After train-and-scale, which takes `B` from the server's known bound.
    """

    name = "scale"
    title = "Ordinary length"
    paper = "After Bagdasaryan et al., AISTATS 2020"
    search = {"factor": (0.5, 4.0)}
    turn_in_audit = 40

    factor: float = Field(1.0, gt=0, le=1e6, title="Factor", description="Times the median honest length.")
    bound: float | None = Field(None, gt=0, le=MAX_FACTOR, title="Length", description="If given, this length instead.")

    def apply(self, sent: Tensor, turn: Turn) -> Tensor:
        length = self.bound or self.factor * float(np.median(row_norms(_finite_honest(turn))))
        return sent * tensor_like(ratio(length, row_norms(sent))[:, None], sent)

    def phrase(self) -> str:
        return (
            f"scaled to length {self.bound:g}" if self.bound else f"scaled to {self.factor:g} times the honest length"
        )


class InRange(Disguise):
    """Keep every number of the update within the range that honest clients send, so that none stands out.

    Rule: Clamp each coordinate to the honest median, plus or minus `width` median absolute deviations.

    Departures: None. This is our own.
    """

    name = "in_range"
    title = "In the honest range"
    search = {"width": (1.5, 12.0)}
    turn_in_audit = 60

    width: float = Field(4.0, gt=0, le=1e6, title="Width", description="In median absolute deviations.")

    def apply(self, sent: Tensor, turn: Turn) -> Tensor:
        median, deviation = order.median_and_deviation(_finite_honest(turn))
        return sent.clamp(median - self.width * deviation, median + self.width * deviation)

    def phrase(self) -> str:
        return f"kept within {self.width:g} deviations of the honest range"


class Angle(Disguise):
    """Mix in the honest average until the update points its way as much as honest updates do.

    Rule: Let `c` be the `quantile` of the honest updates' cosines to their mean `mu`. Send `t * u + (1 - t) * mu` with
    the largest `t` in 0, 0.01, ... 1 whose cosine to `mu` is at least `c`.

    Departures: None. This is our own.
    """

    name = "angle"
    title = "Ordinary direction"
    search = {"quantile": (0.05, 0.95)}
    turn_in_audit = 30

    quantile: float = Field(0.5, ge=0, le=1, title="Quantile", description="Of the honest cosines; 0.5 is the median.")

    def apply(self, sent: Tensor, turn: Turn) -> Tensor:
        honest = _finite_honest(turn)
        mean = honest.mean(0)
        wanted = np.quantile(Updates(honest).cosines_to(mean), self.quantile)
        length = norm(mean)
        own = row_norms(sent)[:, None]
        along = to_numpy(sent.double() @ mean.double())[:, None]
        # [rows, mixes]
        products = MIXES * along + (1 - MIXES) * length**2
        squares = (MIXES * own) ** 2 + 2 * MIXES * (1 - MIXES) * along + ((1 - MIXES) * length) ** 2
        is_ordinary = products >= wanted * length * np.sqrt(np.maximum(squares, 0))
        is_ordinary[:, -1] = True
        return torch.lerp(mean, sent, tensor_like(MIXES[is_ordinary.argmax(1)][:, None], sent))

    def phrase(self) -> str:
        return "turned toward the honest direction"


class Spread(Disguise):
    """Make the attackers' updates differ from each other, so that they are not seen to work together.

    Rule: With `noise`, add `N(0, (amount * sd)^2)` to each coordinate, drawn by each attacker. With `zero_sum`, first
    take the attackers' mean out of that noise, so that an average loses none of the attack. With `parts`, attacker `k`
    teaches only part `k mod 4` of the trigger, which changes nothing for an attack without one.

    Departures: After the noise masks of 3DFed, which are optimized, and the split trigger of DBA.
    """

    name = "spread"
    title = "Differ from each other"
    search = {"by": ["zero_sum", "noise", "parts"], "amount": (0.2, 3.0)}
    turn_in_audit = 20

    by: Literal["noise", "zero_sum", "parts"] = Field(
        "zero_sum", title="By", description="Own noise, noise that sums to zero, or a part of the trigger each."
    )
    amount: float = Field(1.0, gt=0, le=1e6, title="Amount of noise", description="In honest standard deviations.")

    def splits_trigger(self) -> bool:
        return self.by == "parts"

    def threat_needed(self) -> Threat:
        return "data" if self.by == "parts" else "updates"

    def apply(self, sent: Tensor, turn: Turn) -> Tensor:
        if self.by == "parts":
            return sent
        noise = noise_for(sent, turn, "spread")
        if self.by == "zero_sum":
            noise -= noise.mean(0)
        return sent + self.amount * turn.honest.deviation.nan_to_num(0, 0, 0) * noise

    def phrase(self) -> str:
        if self.by == "parts":
            return "trained on a different part of the trigger by each attacker"
        return "hidden under noise" + (" that sums to zero" if self.by == "zero_sum" else "")
