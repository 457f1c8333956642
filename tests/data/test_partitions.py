import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fldash.data import Partition

LABELS = np.arange(1000) % 10


def split(settings, clients=20, seed=0):
    return Partition.parse(settings).split(LABELS, clients, np.random.default_rng(seed))


@given(st.integers(0, 10**6), st.integers(1, 500), st.sampled_from([1e-3, 0.5, 100]))
@pytest.mark.parametrize("name", ["iid", "shards", "dirichlet", "quantity"])
def test_each_sample_goes_to_one_client_and_none_is_empty(name, seed, clients, alpha):
    parts = split({"name": name} | ({"alpha": alpha} if name in ("dirichlet", "quantity") else {}), clients, seed)
    assert len(parts) == clients
    assert min(map(len, parts)) >= 1
    assert sorted(np.concatenate(parts)) == list(range(1000))


def test_each_split_is_skewed_in_its_own_way():
    def largest_class_share(parts):
        return np.mean([np.bincount(LABELS[part]).max() / len(part) for part in parts])

    assert largest_class_share(split("iid")) < 0.25
    assert largest_class_share(split({"name": "dirichlet", "alpha": 0.05})) > 0.6
    assert max(len(set(LABELS[part])) for part in split("shards")) == 2
    sizes = [len(part) for part in split("quantity")]
    assert max(sizes) > 5 * min(sizes)
