import pytest

from fldash import Experiment, InputError
from fldash.engine.plan import preflight
from fldash.presets import preset_names
from tests.helpers import HOSTILE_NAME, small

BACKDOOR = {"name": "backdoor", "clients": 2, "size": 2}


@pytest.mark.parametrize(
    ("changes", "field", "message"),
    [
        ({"round": 3}, "round", "Did you mean 'rounds'"),
        ({"rounds": True}, "rounds", "not a switch"),
        ({"rounds": 2.5}, "rounds", "integer"),
        ({"defense": "flaem"}, "defense.name", "Did you mean 'flame'"),
        ({"defense": {"name": "flame", "noise_lamda": 0}}, "defense.noise_lamda", "Did you mean 'noise_lambda'"),
        ({"defense": 3}, "defense", "a table with a name"),
        ({"attacks": [{"clients": 2}]}, "attacks.0.name", "Say which attack"),
        ({"attacks": [BACKDOOR | {"clients": 11}]}, "attacks.0.clients", "there are only 10"),
        ({"attacks": [BACKDOOR | {"target": 10}]}, "attacks.0.target", "numbered 0 to 9"),
        ({"attacks": [BACKDOOR | {"size": 9}]}, "attacks.0.size", "8 pixels wide"),
        ({"attacks": [BACKDOOR | {"start": 5, "end": 2}]}, "attacks.0.end", "comes before"),
        ({"attacks": [{"name": "label_flip", "sources": [12]}]}, "attacks.0.sources", "no class 12"),
        ({"clients": 4, "defense": {"name": "krum", "f": 1}}, "defense.f", "at least 5 clients.* has 4.*median"),
        ({"clients": 40, "participation": 0.1, "defense": {"name": "krum", "f": 1}}, "defense.f", "has 4"),
        ({"clients": 2, "defense": "flame"}, "defense.name", "FLAME needs at least 3"),
        ({"defense": {"name": "multi_krum", "m": 11}}, "defense.m", "m=11"),
        ({"data.partition": {"name": "dirichlet", "alpha": 0}}, "data.partition.alpha", "greater than 0"),
        ({"clients": 2000}, "clients", "training samples"),
        ({"training.epochs": 2}, "training.epochs", "not both"),
        ({"training.lr": float("nan")}, "training.lr", "finite"),
        ({"attacks.1.clients": 2}, "attacks.1.clients", "this list has 0"),
    ],
)
def test_bad_input_is_refused_with_its_field(changes, field, message):
    with pytest.raises(InputError, match=message) as refusal:
        preflight(small(changes))
    assert [problem.field for problem in refusal.value.problems] == [field]


def test_a_trimmed_mean_that_trims_nothing_gets_a_warning():
    assert "trims nothing" in preflight(small(defense={"name": "trimmed_mean", "beta": 0.05})).warnings[0]
    assert preflight(small(defense={"name": "trimmed_mean", "beta": 0.1})).warnings == []


def test_every_key_has_a_default():
    assert preflight(Experiment.parse({})).experiment.data.name == "fashion_mini"


@pytest.mark.parametrize("name", preset_names(sweeps=False))
def test_a_preset_survives_being_written_and_read(name, tmp_path):
    experiment = Experiment.preset(name, {"name": f'"{HOSTILE_NAME}\\'})
    (tmp_path / "copy.toml").write_text(experiment.to_toml(), encoding="utf-8")
    assert Experiment.load(tmp_path / "copy.toml").to_dict() == experiment.to_dict()


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "a.toml").write_text('name = "Größe"\nrounds = 3\n', encoding="utf-8-sig", newline="\r\n")
    assert Experiment.load(tmp_path / "a.toml").to_dict() == Experiment(name="Größe", rounds=3).to_dict()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("rounds = 3".encode("utf-16"), "Save it again as UTF-8"),
        (b"rounds = ", "not valid TOML"),
        (b"#" * 2**21, "1 MB"),
    ],
    ids=["utf-16", "cut short", "huge"],
)
def test_an_unreadable_file_says_why(tmp_path, content, message):
    (tmp_path / "a.toml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        Experiment.load(tmp_path / "a.toml")


def test_a_swapped_data_set_is_scaled_by_its_own_default():
    pictures, to_table = small(data={"name": "digits"}), {"data.name": "breast_cancer"}
    assert pictures.changed(to_table).data.standardize
    assert not pictures.changed(to_table).changed({"data.name": "digits"}).data.standardize
    assert not pictures.changed(to_table | {"data.standardize": False}).data.standardize
    assert pictures.changed({"data.standardize": True}).changed({"data.name": "fashion_mini"}).data.standardize


def test_swapping_a_method_keeps_the_settings_that_still_apply():
    swapped = small(defense={"name": "multi_krum", "f": 1, "m": 3}).changed({"defense.name": "trimmed_mean"})
    assert swapped.to_dict()["defense"] == {"name": "trimmed_mean", "f": 1}
