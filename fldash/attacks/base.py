"""The base of every attack: a schedule, and three hooks that poison data, steer training and forge the message."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor
from torch.nn import functional

from fldash.core import limits
from fldash.core.errors import InputError, Problem
from fldash.core.method import Method
from fldash.core.rng import stream
from fldash.data import Dataset
from fldash.models import Network
from fldash.training import Job, Steering

MAX_FACTOR = 3e38
"""The largest factor that float32 holds."""


class Member(NamedTuple):
    """One of an attack's clients."""

    rank: int
    """Its place among them, from 0."""
    data: Dataset
    rng: np.random.Generator


class Probe(NamedTuple):
    """How a targeted attack's success is measured: the share of raw samples `x` that get the `wanted` labels."""

    x: np.ndarray
    wanted: np.ndarray
    is_trigger: bool


class Rows:
    """Some rows of a matrix. They are copied out only for an attack that needs more than their mean."""

    def __init__(self, source: Tensor, rows: np.ndarray | None = None) -> None:
        self._source = source
        self._rows = torch.as_tensor(np.arange(len(source)) if rows is None else rows, device=source.device)

    def __len__(self) -> int:
        return len(self._rows)

    @cached_property
    def matrix(self) -> Tensor:
        return self._source.index_select(0, self._rows)

    @cached_property
    def mean(self) -> Tensor:
        return functional.embedding_bag(self._rows[None], self._source, mode="sum")[0] / len(self)

    @cached_property
    def deviation(self) -> Tensor:
        """Per coordinate, with the divisor h - 1; zero for one row."""
        return ((self.matrix - self.mean).square_().sum(0) / max(1, len(self) - 1)).sqrt_()


@dataclass
class Turn:
    """What an attack may see and change in one round."""

    round: int
    seed: int
    clients: list[int]
    """Its clients that take part, in the order of the rows that it forges."""
    params: Tensor
    direction: int
    """1 if the server adds what it is sent, -1 if it subtracts it, as it does gradients."""
    network: Network
    honest: Rows
    """This round's honest rows. If there are none, the attack's own honestly computed ones."""
    attackers: int
    """How many clients attack this round, in the whole mix."""
    weight_share: float
    """Its clients' share of the weight in a plain FedAvg, times the server's learning rate."""
    memory: dict[str, Any]
    """Kept between rounds and saved by the engine: tensors and JSON values."""
    rehearse: Callable[[Tensor], Tensor]
    """The aggregate that a copy of the defense gives if its clients send this."""
    absent: np.ndarray
    """Set an entry to make that client send nothing."""

    def rng(self, client: int, purpose: str = "attack") -> np.random.Generator:
        """This round's stream for one client."""
        return stream(self.seed, purpose, self.round, client)


class Attack(Method):
    kind = "attack"
    role: ClassVar[Literal["attacker", "unreliable"]] = "attacker"
    """Unreliable clients mean no harm, and are scored as honest."""
    family: ClassVar[str] = "other"
    """The verdict that a defense which tells types apart should reach."""
    only_lowers_accuracy: ClassVar[bool] = False
    """Set it if the attack changes data or training with no other aim. If it has one, define `probe`."""

    clients: int = Field(1, ge=1, le=limits.CLIENTS, title="Clients", description="How many of the total do this.")
    sites: list[str] | None = Field(
        None, min_length=1, title="Sites", description="With the split by site: who does this. Left out: drawn by lot."
    )
    start: int = Field(1, ge=1, le=limits.ROUNDS, title="First round", description="Rounds count from 1.")
    end: int | None = Field(None, ge=1, le=limits.ROUNDS, title="Last round", description="Left out: to the end.")
    period: int = Field(1, ge=1, le=limits.ROUNDS, title="Every nth round", description="1 is every round.")

    @classmethod
    def _build(cls, values: Any, handler: Any) -> Any:
        if isinstance(values, Mapping) and isinstance(sites := values.get("sites"), list) and sites:
            values = {"clients": len(sites), **values}
        return super()._build(values, handler)

    @model_validator(mode="after")
    def _one_client_a_site(self) -> Self:
        if self.sites and len(self.sites) != self.clients:
            raise InputError(Problem("clients", f"The sites named make it {len(self.sites)}. Leave this out."))
        return self

    @model_validator(mode="after")
    def _ends_after_start(self) -> Self:
        if self.end is not None and self.end < self.start:
            raise InputError(Problem("end", f"The last round, {self.end}, comes before the first, {self.start}."))
        return self

    @classmethod
    def own_fields(cls) -> list[str]:
        return [name for name in cls.model_fields if name not in Attack.model_fields]

    def true_type(self) -> str:
        return self.family

    def is_active(self, round: int) -> bool:
        has_ended = self.end is not None and round > self.end
        return round >= self.start and not has_ended and (round - self.start) % self.period == 0

    def problems(self, data: Dataset) -> list[Problem]:
        """What rules it out on this data."""
        return []

    def poison(self, x: np.ndarray, y: np.ndarray, member: Member) -> tuple[np.ndarray, np.ndarray]:
        """A client's raw samples and labels while the attack is active. Return copies of what you change."""
        return x, y

    def steering(self, spare: Job, data: Dataset) -> Steering | None:
        """How its clients' training is bent. `spare` holds the samples that `spare_samples` asked for."""
        return None

    def usable(self, samples: int, rng: Callable[[], np.random.Generator]) -> np.ndarray | None:
        """The positions of the samples that a client trains on this round, if not all."""
        return None

    def forge(self, own: Tensor, turn: Turn) -> Tensor:
        """What its clients send, given the rows they computed: one row each, or one for all."""
        return own

    def probe(self, data: Dataset, spare: np.ndarray) -> Probe | None:
        """The samples on which its success is measured, if it wants certain answers."""
        return None

    def needs_probe(self) -> bool:
        """Whether it may have an aim that accuracy does not show."""
        attack = type(self)
        bends_training = attack.poison is not Attack.poison or attack.steering is not Attack.steering
        return self.role == "attacker" and bends_training and not self.only_lowers_accuracy

    def spare_samples(self) -> int:
        """How many training samples it needs that no client holds."""
        return 0

    def data_owner(self, rank: int) -> int:
        """The member whose samples this member holds."""
        return rank

    def own_samples(self, labels: np.ndarray) -> np.ndarray | None:
        """The positions in `labels` that its clients hold in place of a share of the split."""
        return None

    def vectors_per_client(self) -> int:
        """How many model-sized vectors it remembers for each of its clients."""
        return 0


def class_problems(field: str, labels: list[int], data: Dataset) -> list[Problem]:
    missing = [label for label in labels if label >= data.classes]
    way_out = f"This data has {data.classes} classes, numbered 0 to {data.classes - 1}."
    return [Problem(field, f"There is no class {missing[0]}. {way_out}")] if missing else []
