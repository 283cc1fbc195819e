import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tf_gridmix.training.base_augmentation import BaseAugmentation, RandAugment, call_with_seed


@settings(max_examples=10)
@given(st.integers(1, 20), st.integers(1, 20), st.sampled_from([1, 3]), st.booleans(), st.booleans())
def test_flips_and_crops_equal_numpy_padding_and_slicing(height, width, channels, flip, crop):
    images = np.random.default_rng(0).integers(0, 256, (9, height, width, channels), "uint8")
    augmentation = BaseAugmentation(images.shape[1:], flip, crop)
    codes = augmentation.generate_codes(np.random.default_rng(1), 9)
    actual, labels = map(
        keras.ops.convert_to_numpy, augmentation.transform_batch((images, np.arange(9), codes))
    )

    rng, expected = np.random.default_rng(1), images.copy()  # The draws of release 0.1.0, in its order
    if flip:
        is_flipped = rng.random(9) < 0.5
        expected[is_flipped] = images[is_flipped, :, ::-1]
    if crop:
        pad_y, pad_x = max(1, height // 8), max(1, width // 8)
        padded = np.pad(expected, ((0, 0), (pad_y, pad_y), (pad_x, pad_x), (0, 0)), "reflect")
        tops, lefts = rng.integers(0, 2 * pad_y + 1, 9), rng.integers(0, 2 * pad_x + 1, 9)
        expected = np.stack([padded[i, tops[i] :, lefts[i] :][:height, :width] for i in range(9)])
    np.testing.assert_array_equal(actual, expected, strict=True)
    assert labels.tolist() == list(range(9))


@pytest.mark.parametrize(("value_range", "channels"), [((0, 255), 3), ((-1, 1), 1)])
def test_randaugment_varies_by_image_and_seed_and_keeps_the_value_range(value_range, channels):
    image = np.random.default_rng(0).uniform(*value_range, (1, 9, 11, channels)).astype("float32")
    images, layer = keras.ops.convert_to_tensor(image.repeat(16, 0)), RandAugment(value_range, channels)
    np.testing.assert_array_equal(layer(images), images)
    first, repeated, other = (
        keras.ops.convert_to_numpy(call_with_seed(layer, images, keras.ops.convert_to_tensor(seed, "int32")))
        for seed in (10, 10, 12)
    )
    np.testing.assert_array_equal(first, repeated)
    assert len({result.tobytes() for result in (*first, *other)}) >= 30
    assert value_range[0] - 1e-3 <= first.min() and first.max() <= value_range[1] + 1e-3
