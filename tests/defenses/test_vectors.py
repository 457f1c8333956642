import json

import numpy as np
import pytest
import torch

import fldash
from fldash.defenses import Defense
from fldash.defenses.round import Round
from tests.helpers import ROOT, assert_close, vector_cases

FILES = [json.loads(path.read_text()) for path in sorted((ROOT / "tests" / "vectors").glob("*.json"))]
AGGREGATORS = [
    file["method"] for file in FILES if file["kind"] == "aggregator" and file["method"] in Defense.registered()
]


@pytest.mark.parametrize(
    "wrap", [np.array, lambda rows: torch.tensor(rows, dtype=torch.float64)], ids=["numpy", "torch"]
)
@pytest.mark.parametrize("name", AGGREGATORS)
def test_aggregator_matches_its_reference_vectors(name, wrap, monkeypatch):
    for case in vector_cases(name):
        defend = fldash.make_defense(name, **case["params"])
        for given in case["rounds"]:
            if "permutation" in given:
                monkeypatch.setattr(Round, "shuffled", lambda *_, order=given["permutation"], **__: np.array(order))
            updates = wrap(given["updates"])
            verdict = defend(
                updates,
                sizes=given.get("num_samples"),
                params=given.get("global"),
                root_update=given.get("server_update"),
            )
            assert type(verdict.aggregate) is type(updates)
            assert verdict.aggregate.dtype == updates.dtype
            for key, want in given["expect"].items():
                if key in ("selected", "verdicts", "mask"):
                    assert list(getattr(verdict, key)) == want, key
                else:
                    assert_close(getattr(verdict, key), want, case["tol"])
