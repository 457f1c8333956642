import pytest
import torch

from fldash import catalog
from fldash.catalog import contract
from fldash.data import DataSource
from fldash.defenses import Defense
from fldash.defenses.base import Phase

CASES = [
    pytest.param(one, check, id=f"{one.name}-{check.__name__}")
    for one in catalog.methods()
    for check in contract.checks_for(one)
    if not (issubclass(one, DataSource) and one.downloads)
]


@pytest.mark.parametrize(("one", "check"), CASES)
def test_every_method_keeps_the_contract(one, check):
    check(one(width=2) if one.name == "resnet18" else one())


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
def test_the_contract_catches_a_faulty_defense(fault, check, monkeypatch):
    class Faulty(Defense):
        name = "faulty"
        phase = Phase.PREPARE

        def apply(self, round):
            fault(round)

    with pytest.raises(contract.Breach):
        check(Faulty())
