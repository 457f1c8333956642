import pytest
import torch

from fldash import Attack, Trigger
from tests.attacks.turns import rows, turn_of
from tests.helpers import assert_close, records

IDLE, OUTPUT_LAYER = 6, 4 * 3 + 3
OWN, CLEAN = rows(6, 1), 2 * rows(6, 2)
OWN[:, :IDLE] = CLEAN[:, :IDLE] = 0


def played(server, rounds):
    """What is sent each round to a server that turns it into the global model's change."""
    attack, memory, params, sent = Attack.parse("three_d_fed"), {}, torch.zeros_like(OWN[0]), []
    for number in range(1, rounds + 1):
        turn = turn_of(OWN, round=number, params=params, memory=memory, train_honestly=CLEAN.clone)
        sent.append(attack.forge(OWN.clone(), turn))
        params = params + server(number, sent[-1])
    return sent


def decoys(sent):
    return int((sent[:, IDLE:] == CLEAN[:, IDLE:]).all(1).sum())


def test_updates_are_lengthened_masked_to_a_sum_of_zero_and_marked():
    (sent,) = played(lambda *_: 0, 1)
    lengthened = OWN * (CLEAN.norm(dim=1) / OWN.norm(dim=1))[:, None]
    added = sent - lengthened
    masks = added[:, -OUTPUT_LAYER:]
    assert_close(added[:, IDLE:-OUTPUT_LAYER], 0, 1e-6)
    assert_close(masks.sum(0), 0, 1e-5)
    assert_close(masks.norm(dim=1).mean(), 0.5 * lengthened[:, -OUTPUT_LAYER:].norm(dim=1).mean(), 1e-5)
    assert_close(added[:, :IDLE], torch.diag(0.01 * sent[:, IDLE:].norm(dim=1)), 1e-6)


def test_decoys_come_while_it_is_left_out_and_go_once_it_is_heard():
    sent = played(lambda number, sent: sent.sum(0) / 20 * (number > 3), 7)
    assert list(map(decoys, sent)) == [0, 1, 2, 2, 1, 0, 0]


def test_the_servers_noise_is_not_taken_for_an_answer():
    sent = played(lambda number, sent: -torch.ones_like(sent[0]), 3)
    assert list(map(decoys, sent)) == [0, 0, 0]


@pytest.mark.parametrize("name", [name for name, kind in Trigger.registered().items() if kind.fits != "text"])
def test_it_works_with_any_trigger_without_seeing_honest_updates(name):
    data = "breast_cancer" if Trigger.registered()[name].fits == "tables" else "digits"
    attacks = [{"name": "three_d_fed", "clients": 4, "trigger": name}]
    blind, informed = (records(attacks=attacks, data=data, threat=threat)[-1] for threat in ("updates", "informed"))
    assert blind.metrics["attack_success"] is not None
    assert torch.equal(blind.params, informed.params)
