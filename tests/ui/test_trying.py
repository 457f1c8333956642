from functools import reduce
from itertools import permutations

import pytest

from fldash import Experiment, catalog
from fldash.engine.plan import preflight
from fldash.ui.draft_values import completed, example
from fldash.ui.drafts import Draft
from fldash.ui.trying import with_method


def tried(*names, start=None):
    methods = {method.name: method for method in catalog.methods()}
    return reduce(with_method, [methods[name] for name in names], start or Draft(example())).values


def names_of(entries):
    return [entry["name"] for entry in entries]


def test_methods_of_every_kind_gather_in_the_form_in_any_order():
    for order in permutations(["krum", "alie", "saga", "digits", "dirichlet"]):
        values = tried(*order)
        assert names_of(values[part] for part in ("defense", "training", "data")) == ["krum", "saga", "digits"], order
        assert "alie" in names_of(values["attacks"])
        assert values["data"]["partition"]["name"] == "dirichlet"
        assert values["rounds"] > 1000


def test_a_tried_method_stays_even_if_the_example_had_it_too():
    assert names_of(tried("alie")["attacks"]) == ["alie"]
    assert names_of(tried("backdoor", "alie", "alie")["attacks"]) == ["backdoor", "alie"]
    assert tried("flame", "saga")["defense"]["name"] == "flame"


def test_stages_gather_around_the_defense_in_an_order_that_runs():
    for order in permutations(["nnm", "median", "bound_noise"]):
        assert names_of(tried(*order)["defense"]["stages"]) == ["nnm", "median", "bound_noise"]
    assert names_of(tried("nnm", "median", "krum")["defense"]["stages"]) == ["nnm", "krum"]


def test_a_trigger_and_disguises_join_the_backdoor_or_bring_one():
    (attack,) = tried("blend", "in_range", "scale", "in_range")["attacks"]
    assert (attack["trigger"]["name"], names_of(attack["disguises"])) == ("blend", ["in_range", "scale"])
    faults_only = Draft(completed(example() | {"attacks": ["dropout"]}))
    for name in ("wave", "angle"):
        assert names_of(tried(name, start=faults_only)["attacks"]) == ["dropout", "backdoor"]
    assert preflight(Experiment.parse(tried("rare_combination"))).data.shape == (30,)


def test_what_was_typed_into_the_form_stays():
    typed = Draft(example() | {"name": "Mine", "rounds": 7, "defense": {"name": "krum", "f": 3}})
    values = tried("multi_krum", "sgd", start=typed)
    assert (values["name"], values["rounds"], values["defense"]["f"]) == ("Mine", 7, 3)


@pytest.mark.parametrize("name", ["katyusha", "sdca", "draco"])
def test_a_scheme_gets_what_it_needs_and_keeps_what_it_can(name):
    chosen = {"participation": 0.5, "warm_start": 3, "server": "fedadam", "server_lr": 0.5, "defense": "median"}
    values = tried(name, start=Draft(completed(example() | chosen | {"data": "digits"})))
    experiment = preflight(Experiment.parse(values)).experiment
    assert (experiment.training.name, experiment.data.name) == (name, "digits")
    assert (experiment.defense.name == "median") == (name == "katyusha")
    assert (experiment.server.name == "fedadam") == (name == "draco")


@pytest.mark.parametrize("kind", ["training", "server", "model"])
def test_each_way_to_train_alone_can_be_launched(kind):
    for method in catalog.methods():
        if method.kind == kind and not getattr(method, "is_downloaded", False):  # those have tests of their own
            experiment = preflight(Experiment.parse(with_method(Draft(example()), method).values)).experiment
            assert getattr(experiment, kind).name == method.name


@pytest.mark.parametrize("kind", ["defense", "stage", "attack", "trigger", "disguise", "training", "model", "data"])
def test_each_method_alone_gives_a_valid_experiment(kind):
    for method in catalog.methods():
        if method.kind == kind and method.name != "encrypted_mean":  # that one needs an optional library
            values = with_method(Draft(example()), method).values
            assert Experiment.parse(values).name == f"Trying {method.title}"
