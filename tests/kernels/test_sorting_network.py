import numpy as np
import pytest
import torch

from fldash.kernels import order, sorting_network


@pytest.mark.parametrize("count", range(1, sorting_network.MOST_ROWS + 1))
def test_the_network_agrees_with_a_sort(count):
    rng = np.random.default_rng(count)
    values = rng.normal(size=(count, 4099)).astype(np.float32 if count % 3 else np.float64)
    values[:, ::2] = rng.integers(2, size=(count, 2050))  # ties
    ordered, matrix = np.sort(values, axis=0), torch.from_numpy(values.copy())
    for trim in {0, count // 5, count // 3, (count - 1) // 2}:
        mean, shares = order.trimmed_mean(matrix, trim)
        np.testing.assert_allclose(mean, ordered[trim : count - trim].mean(0), atol=1e-6)
        is_between = (values >= ordered[trim]) & (values <= ordered[count - 1 - trim])
        np.testing.assert_array_equal(shares(), is_between.mean(1))
    np.testing.assert_array_equal(order.median(matrix), np.median(values, axis=0))
    np.testing.assert_array_equal(matrix, values)


def test_several_blocks_and_values_whose_sum_overflows():
    values = np.random.default_rng(0).uniform(1e38, 3e38, (9, 40_001)).astype(np.float32)
    wanted = np.sort(values, axis=0)[2:-2].mean(0, dtype=float)
    np.testing.assert_allclose(order.trimmed_mean(torch.from_numpy(values), 2)[0], wanted, rtol=1e-6)
