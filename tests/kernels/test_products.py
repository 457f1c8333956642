import numpy as np
import pytest
import torch

from fldash.kernels import products
from fldash.kernels.geometry import Updates


@pytest.mark.parametrize("is_torch_faster", [False, True])
@pytest.mark.parametrize(("rows", "copies"), [(1, 0), (33, 0), (70, 40), (210, 0)])
def test_either_library_gives_the_distances_of_float64(monkeypatch, is_torch_faster, rows, copies):
    monkeypatch.setattr(products, "IS_TORCH_FASTER", is_torch_faster)
    matrix = torch.randn(rows, 5000, generator=torch.Generator().manual_seed(0))
    matrix[rows - copies :] = matrix[0]
    wanted = torch.cdist(matrix.double(), matrix.double()) ** 2
    np.testing.assert_allclose(Updates(matrix).squared_distances, wanted, rtol=1e-5, atol=1e-6)
    torch.testing.assert_close(products.product(matrix, matrix[:3].T), matrix @ matrix[:3].T, atol=1e-2, rtol=1e-5)
