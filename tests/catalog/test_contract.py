from functools import lru_cache

import numpy as np
import pytest
import torch

from fldash import catalog
from fldash.catalog import contract
from fldash.data import DataSource
from fldash.defenses import Defense
from fldash.defenses.base import Phase
from fldash.defenses.rules import encrypted

CASES = [
    pytest.param(method, check, id=f"{method.name}-{check.__name__}")
    for method in catalog.methods()
    for check in contract.checks_for(method)
    if not (issubclass(method, DataSource) and method.downloads) and not getattr(method, "is_downloaded", False)
]


_encrypt = encrypted.encrypt


@lru_cache(maxsize=300)
def encrypted_once(values):
    """The checks send the same rows again and again, and encrypting is most of their time."""
    return _encrypt(np.array(values))


@pytest.mark.parametrize(("method", "check"), CASES)
def test_every_method_keeps_the_contract(method, check, monkeypatch):
    monkeypatch.setattr(encrypted, "encrypt", lambda values: encrypted_once(tuple(values)))
    check(method(width=2) if method.name == "resnet18" else method())


CALLS = []


def changes_its_input(round):
    round.updates.matrix.mul_(2)


def remembers_by_itself(round):
    CALLS.append(1)
    round.rescale(round.weights * len(CALLS))


def trusts_sizes(round):
    round.weigh(round.row_sizes)


def squares_in_float32(round):
    round.rescale(round.updates.matrix.square().sum(1).double().numpy())


def forgets_the_absent(round):
    for record in round.memory.get("clients", {}).values():
        record /= 2
    round.records(lambda: torch.ones(1))


def takes_the_first_row(round):
    round.aggregate = round.updates.matrix[0].clone()


def takes_the_first_row_with_noise(round):
    round.aggregate = round.updates.matrix[0] + torch.from_numpy(round.rng().normal(0, 0.005, len(round.params)))


def credits_the_first_row(round):
    round.aggregate = round.weighted_mean()
    round.weigh(np.arange(len(round), 0, -1.0))


def defense_that(act, in_phase):
    class Custom(Defense):
        name = "faulty"
        phase = in_phase

        def apply(self, round):
            act(round)

    return Custom()


@pytest.mark.parametrize(
    ("fault", "result"),
    [
        (takes_the_first_row, "aggregate"),
        (takes_the_first_row_with_noise, "aggregate"),
        (credits_the_first_row, "weights"),
    ],
)
def test_the_contract_catches_a_defense_that_goes_by_row_order(fault, result):
    with pytest.raises(contract.Breach, match=f"order of the rows changes the {result}"):
        contract.row_order_is_irrelevant(defense_that(fault, Phase.COMBINE))


@pytest.mark.parametrize("drawn", [1, 8, 15])
def test_a_defense_may_draw_its_rows_by_lot(drawn):
    def draw(round):
        round.leave_out(round.rng().permutation(len(round)) >= drawn, "not_drawn")

    contract.row_order_is_irrelevant(defense_that(draw, Phase.PREPARE))


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        (changes_its_input, contract.input_is_unchanged_and_not_kept),
        (remembers_by_itself, contract.resuming_gives_the_unbroken_run),
        (trusts_sizes, contract.claimed_samples_count_for_nothing),
        (squares_in_float32, contract.extreme_rows_break_nothing),
        (forgets_the_absent, contract.an_absent_client_keeps_its_history),
    ],
)
def test_the_contract_catches_a_faulty_defense(fault, check):
    with pytest.raises(contract.Breach):
        check(defense_that(fault, Phase.PREPARE))
