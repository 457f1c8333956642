import re

import pytest

import fldash
from fldash.core import plugins
from tests.helpers import ROOT, final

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
