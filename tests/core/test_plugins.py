import re

import pytest

import fldash
from fldash import catalog
from fldash.catalog.method_docs import describe
from fldash.core import plugins, registry, reserved_names
from fldash.data.sources import imported
from fldash.engine.changes import with_changes
from fldash.runs import identity
from fldash.runs.launch import launch
from fldash.studies.sweep_labels import axis_labels
from tests.helpers import ROOT, drain, final, small, stored

EXAMPLE = re.search(r"```python\n(.*?)```", (ROOT / "docs" / "extending.md").read_text(), re.S)[1]
OTHER_KINDS = """
import numpy as np, torch, fldash

class Halve(fldash.Attack):
    name = "halve"
    def forge(self, own, turn):
        return own / 2

class Tiny(fldash.ModuleModel):
    name = "tiny"
    def module(self, shape, classes):
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Dropout(0.1), torch.nn.Linear(np.prod(shape), classes))

class Halves(fldash.DataSource):
    name = "halves"
    @classmethod
    def read(cls, files):
        x = np.random.default_rng(0).normal(size=(300, 2)).astype("float32")
        y = (x[:, 0] > 0).astype("int64")
        return fldash.Dataset(x[:200], y[:200], x[200:], y[200:], ["left", "right"])

class Shortest(fldash.Defense):
    name = "shortest"
    phase = fldash.Defense.COMBINE
    def apply(self, round):
        rows = round.updates.matrix
        round.aggregate = rows[rows.norm(dim=1).argmin()].clone()
"""


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    monkeypatch.setenv("FLDASH_PLUGINS", str(path := tmp_path / "mine.py"))
    return path


def test_the_documented_example_passes_its_checks_and_defends(cli, plugin):
    plugin.write_text(EXAMPLE)
    assert all(finding["passed"] for finding in cli("check", plugin, "--json").json)
    assert "drop_long" in [entry["name"] for entry in cli("methods", "--json").json]
    assert final(defense="drop_long", attacks=[{"name": "sign_flip", "scale": 9}])["pooled_tpr"] == 1


def test_every_kind_of_method_can_be_plugged_in(cli, plugin):
    plugin.write_text(OTHER_KINDS)
    assert {finding["method"] for finding in cli("check", plugin, "--json").json} == {
        "halve",
        "tiny",
        "halves",
        "shortest",
    }
    assert final(data="halves", model="tiny", attacks=["halve"], defense="shortest", clients=2)["accuracy"] > 0.8


def test_check_names_what_a_method_gets_wrong(cli, plugin):
    plugin.write_text(EXAMPLE + "        round.received.matrix.mul_(2)\n")
    result = cli("check", plugin)
    assert (result.code, "The updates were changed" in result.out) == (1, True)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (EXAMPLE + "1 / 0\n", "ZeroDivisionError: division by zero (line 19)"),
        ("def broken(:", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        (EXAMPLE.replace('"drop_long"', '"median"'), "'median' is taken"),
        ("", "no such file"),
    ],
)
def test_a_broken_plugin_is_reported_and_all_else_works(cli, plugin, source, cause):
    plugin.write_text(source)
    listed = cli("methods", "--json")
    assert cause in listed.err
    assert "drop_long" not in [entry["name"] for entry in listed.json]
    assert fldash.make_defense("median")([[1.0], [2.0], [9.0]]).aggregate == [2]
    with pytest.raises(fldash.InputError, match="was not loaded"):
        final(defense="drop_long")


def test_a_package_offers_methods_through_an_entry_point(tmp_path, monkeypatch):
    (tmp_path / "packaged.py").write_text(EXAMPLE)
    (info := tmp_path / "packaged-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: packaged\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[fldash.plugins]\npackaged = packaged\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(plugins, "_packages", [])
    monkeypatch.setattr(plugins, "_load_packages", plugins.cache(plugins._load_packages.__wrapped__))
    assert fldash.make_defense("drop_long")([[1.0], [2.0], [9.0]]).selected == [0, 1]


def multiplying(name, base="fldash.Defense"):
    """A plug-in whose one setting is also one of the built-in `alignins`, which has the default 0.3."""
    return f"""
import fldash, fldash.defenses.base

class Mine({base}):
    name = "{name}"
    title = "Mine"
    sparsity: float | None = None
    def apply(self, round):
        round.rescale(round.weights * (self.sparsity or 2))
"""


def test_just_the_names_of_the_first_release_are_reserved():
    lines = (ROOT / "tests" / "release" / "interface-1.txt").read_text()
    assert set(re.findall(r"^method \w+ (\w+)$", lines, re.M)) == reserved_names.OF_ANY_KIND


def test_a_plugin_keeps_any_name_that_was_free_in_the_first_release(plugin):
    later = {method.name for method in catalog.methods()} - reserved_names.OF_ANY_KIND
    assert later >= {"scale", "patch", "square", "alignins"}
    plugin.write_text("".join(map(multiplying, later)))
    for name in later:
        assert fldash.make_defense(name)([[1.0], [3.0]]).aggregate == [4], name


@pytest.mark.parametrize(("name", "base"), [("sign_flip", "fldash.Defense"), ("square", "fldash.Trigger")])
def test_a_released_name_stays_refused(plugin, name, base):
    plugin.write_text(multiplying(name, base))
    assert f"'{name}' is taken" in plugins.problems()[0]


def test_two_plugins_cannot_share_a_name(tmp_path):
    for path in (paths := [tmp_path / "first.py", tmp_path / "second.py"]):
        path.write_text(multiplying("alignins"))
    assert [bool(loaded.error) for loaded in plugins.use(paths)] == [False, True]


def test_a_built_in_of_another_kind_stays_usable(plugin):
    attacked = {"attacks": [{"name": "backdoor", "disguises": [{"name": "scale", "factor": 0.5}]}]}
    before = final(attacked)
    plugin.write_text(multiplying("scale"))
    assert final(attacked) == before
    assert final(attacked, defense="scale") != before
    assert "hides" not in describe(fldash.Defense.registered()["scale"])
    assert axis_labels("defense", ["scale"]) == ["Mine"]
    assert axis_labels("attacks.0.disguises", [["scale"]]) == ["Ordinary length"]

    both = attacked | {"defense": {"name": "scale", "sparsity": 0.1}}
    swapped = with_changes(both, {"defense.name": "median", "attacks.0.disguises.0.name": "angle"})
    assert (swapped["defense"], swapped["attacks"][0]["disguises"]) == ({"name": "median"}, [{"name": "angle"}])


def test_imported_data_may_have_the_name_of_another_kind_of_method():
    assert {"digits", "blend", "median"} & imported.names_in_code() == {"digits"}


@pytest.mark.parametrize("base", ["fldash.Defense", "fldash.defenses.base.Stage"])
def test_a_plugin_that_hides_a_built_in_says_so(cli, plugin, base):
    plugin.write_text(multiplying("alignins", base))
    notice = "hides the built-in defense 'alignins'"
    checked = cli("check", plugin)
    assert (checked.code, notice in checked.err) == (0, True)
    assert notice in cli("methods").err
    (listed,) = [method for method in catalog.methods() if method.name == "alignins"]
    assert notice in describe(listed).partition("\n\n")[0]


def test_a_built_in_namesake_has_no_part_in_a_plugins_identity(store, plugin, monkeypatch):
    built_in = stored(store, small(defense="alignins"))
    plugin.write_text(multiplying("alignins"))
    experiments = [small(defense={"name": "alignins", "sparsity": sparsity}) for sparsity in (0.3, None)]
    runs = [stored(store, experiment) for experiment in experiments]
    assert len({run.fingerprint for run in (built_in, *runs)}) == 3

    setups = list(map(identity.setup, runs))
    monkeypatch.delitem(registry._defined, ("defense", "alignins"))  # as before it was built in
    assert list(map(identity.setup, runs)) == setups
    assert launch(store, experiments[0]).fingerprint == runs[0].fingerprint


def test_a_stored_run_never_swaps_a_plugin_and_its_built_in_namesake(store, plugin, monkeypatch):
    meant_built_in = launch(store, small(defense="alignins"))
    plugin.write_text(multiplying("alignins"))
    drain(store)
    assert "hides the built-in defense 'alignins'" in store.get(meant_built_in.id).error

    plugin.write_text(EXAMPLE)
    with_fitting_settings = launch(store, small(defense="multi_metrics"))
    plugin.write_text(multiplying("multi_metrics").replace("sparsity", "p"))
    drain(store)
    assert "a plug-in now hides" in store.get(with_fitting_settings.id).error

    plugin.write_text(multiplying("alignins"))
    found_again = launch(store, small(defense="alignins"))
    expected = final(defense="alignins")["loss"]
    with monkeypatch.context() as patch:
        patch.delenv("FLDASH_PLUGINS")
        drain(store)
    assert store.get(found_again.id).final["loss"] == pytest.approx(expected)

    orphan = launch(store, small(defense="alignins", seed=1))
    plugin.unlink()
    drain(store)
    assert "plug-in that is missing" in store.get(orphan.id).error
