"""Earlier models, to roll back to: a few, close together in the recent past and sparse in the far one."""

from typing import Any

from fldash.core.errors import InputError, Problem
from fldash.guard.model import GlobalModel


class KeptModels:
    """Each is keyed by the round that begins with it."""

    def __init__(self, most: int, state: list[Any]) -> None:
        self._most = most
        self._models = {round: GlobalModel.from_state(model) for round, model in state}

    @property
    def rounds(self) -> list[int]:
        return sorted(self._models)

    @property
    def latest(self) -> GlobalModel | None:
        return self._models[max(self._models)] if self._models else None

    def add(self, round: int, model: GlobalModel) -> None:
        self._models[round] = model
        while len(self._models) > self._most:
            del self._models[self._least_missed()]

    def _least_missed(self) -> int:
        """The one that leaves the smallest gap for its age. The first and the last stay, if two may."""
        rounds = self.rounds
        neighbors = zip(rounds, rounds[1:], rounds[2:], strict=False)
        gaps = {round: (after - before) / (rounds[-1] - round + 1) for before, round, after in neighbors}
        return min(gaps, key=gaps.__getitem__, default=rounds[0])

    def roll_back(self, before: int, next_round: int) -> int:
        """Returns the round that began with the model taken. Later ones are dropped, since they may be poisoned."""
        earlier = [round for round in self.rounds if round <= before]
        if not earlier:
            have = f"The earliest kept is from before round {self.rounds[0]}." if self._models else "None is kept yet."
            raise InputError(Problem("before", f"No model from before round {before} is kept. {have}"))
        self._models = {round: self._models[round] for round in earlier}
        self.add(next_round, self._models[earlier[-1]])
        return earlier[-1]

    def to_state(self) -> list[Any]:
        return [[round, model.to_state()] for round, model in self._models.items()]
