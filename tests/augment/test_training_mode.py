"""Without a `training` argument, the call alone decides whether a layer augments."""

import keras
import numpy as np
import pytest
from helpers import get_replaced_mask, make_indexed_batch, to_numpy

import tf_gridmix as gm

IMAGES, LABELS = make_indexed_batch()


class Wrapper(keras.Model):
    def __init__(self, *layers):
        super().__init__()
        self.inner_layers = list(layers)

    def call(self, inputs):
        return self.inner_layers[0](inputs)


def test_earlier_calls_do_not_matter():
    layer = gm.GridMask(fill=-1, period=1.0)
    for _ in range(2):
        assert to_numpy(layer(IMAGES)).min() == -1
        for model in (Wrapper(layer), keras.Sequential([keras.Input((12, 10, 3)), layer])):
            assert to_numpy(model(IMAGES)).min() == model.predict(IMAGES, verbose=0).min() == 0
            assert to_numpy(model(IMAGES, training=True)).min() == -1


@pytest.mark.parametrize("wrap", [Wrapper, lambda mixer: keras.Sequential([mixer])])
def test_a_mixer_in_a_model_without_weights_mixes_labelled_batches(wrap):
    model, batch = wrap(gm.GridMix(mesh_prob=0)), {"images": IMAGES, "labels": LABELS}
    assert get_replaced_mask(model(batch)["images"]).any()
    assert not get_replaced_mask(model(batch, training=False)["images"]).any()


def test_a_model_with_weights_must_say_whether_it_trains():
    dense = keras.layers.Dense(1)
    dense.build((None, 1))
    model = Wrapper(gm.CutMix(), dense)
    with pytest.raises(ValueError, match="training=True"):
        model({"images": IMAGES, "labels": np.eye(8, dtype="float32")})
