import keras
import numpy as np
import pytest
from helpers import make_indexed_batch, to_numpy

import tf_gridmix as gm

pytestmark = pytest.mark.skipif(keras.config.backend() != "torch", reason="torch only")


@pytest.mark.parametrize(
    "make_layer",
    [
        lambda: gm.DropBlock(0.2, 3, seed=1),
        lambda: gm.OneOf([gm.GridMix(), gm.MixUp(), gm.GridMask()], seed=1),
    ],
    ids=["dropblock", "one_of"],
)
def test_a_layer_compiles_to_one_graph_with_the_eager_results(make_layer):
    import torch

    batch, eager, traced = tuple(map(torch.tensor, make_indexed_batch())), make_layer(), make_layer()
    inputs = batch[0] if isinstance(eager, gm.DropBlock) else batch
    eager(inputs, training=True), traced(inputs, training=True)  # Builds them.
    compiled = torch.compile(lambda x: traced(x, training=True), backend="eager", fullgraph=True)
    for _ in range(3):
        for actual, expected in zip(
            *map(keras.tree.flatten, (compiled(inputs), eager(inputs, training=True))), strict=True
        ):
            np.testing.assert_allclose(to_numpy(actual), to_numpy(expected), atol=1e-5)
