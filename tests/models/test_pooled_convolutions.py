import numpy as np
import pytest
import torch

from fldash.models import Batch, ModuleNetwork
from fldash.models.convolutional import Cnn


@pytest.mark.parametrize(
    ("shape", "channels", "samples"),
    [((1, 28, 28), [8, 16], 5), ((3, 33, 19), [2, 3], 1), ((1, 8, 8), [1, 1, 1], 3), ((2, 11, 40), [4], 35)],
)
def test_the_written_out_passes_agree_with_autograd(shape, channels, samples):
    model = Cnn(channels=channels, hidden=7)
    fast, plain = model.network(shape, 3), ModuleNetwork(lambda: model.module(shape, 3), shape)
    weights = plain.initial(np.random.default_rng(3))
    weights.params.add_(0.02)  # so that no narrow layer is dead
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(1, samples, *shape, generator=generator)
    x[..., :7, :] = 0  # a blank part, where pooling meets ties
    batch = Batch(x, torch.arange(samples)[None] % 3, torch.rand(1, samples, generator=generator))
    torch.testing.assert_close(fast.logits(weights, x[0]), plain.logits(weights, x[0]))
    ours, theirs = fast.cohort(weights, 1, 0), plain.cohort(weights, 1, 0)
    assert theirs.gradients(batch)[0].any()
    torch.testing.assert_close(ours.gradients(batch), theirs.gradients(batch), atol=1e-4, rtol=1e-4)
    for cohort in (ours, theirs):
        cohort.descend(batch, 0.01, 0.5)
    torch.testing.assert_close(ours.tensors, theirs.tensors, atol=1e-5, rtol=1e-4)
