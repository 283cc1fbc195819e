"""Bounding boxes against a NumPy version that counts the pixels of the mixed images."""

import keras
import numpy as np
import pytest
from helpers import EXAMPLES, make_indexed_batch, to_numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import tf_gridmix as gm
from tf_gridmix.augment.options import BOX_FORMATS


def make_boxes(batch_size, height, width, seed=0, count=5):
    """Return boxes whose label is their image's index, with some padding."""
    random = np.random.default_rng(seed)
    low = random.integers(0, (width, height), (batch_size, count, 2))
    boxes = np.concatenate([low, random.integers(low + 1, (width + 1, height + 1))], -1).astype("float32")
    labels = np.where(random.random((batch_size, count)) < 0.8, np.arange(batch_size)[:, None], -1)
    return {"boxes": np.where(labels[..., None] < 0, -1, boxes), "labels": labels.astype("int32")}


def compute_expected_rows(source_map, boxes, index, min_visibility):
    """Yield the corners, label and visibility of each box of image `index`, in a mixed image."""
    for box, label in zip(boxes["boxes"][index].astype(int), boxes["labels"][index], strict=True):
        left, top, right, bottom = box
        y, x = np.nonzero(source_map[top:bottom, left:right] == index) if label >= 0 else ([], [])
        visibility = len(y) / max(1, (bottom - top) * (right - left))
        if visibility and visibility >= min_visibility:
            yield left + x.min(), top + y.min(), left + x.max() + 1, top + y.max() + 1, label, visibility
        else:
            yield -1, -1, -1, -1, -1, visibility


@settings(max_examples=EXAMPLES)
@given(
    st.sampled_from(
        [
            gm.GridMix,
            gm.CutMix,
            lambda **options: gm.OneOf([gm.GridMix(stripe_alpha=1), gm.CutMix()], **options),
        ]
    ),
    # Few combinations, because each is compiled.
    st.sampled_from([(1, 5, 4, 0.25), (4, 32, 19, 0), (3, 1, 33, 1), (5, 17, 16, 0.25)]),
    st.integers(0, 999),
)
def test_corners_and_visibility_equal_a_pixel_count(make_mixer, case, seed):
    batch_size, height, width, min_visibility = case
    boxes = make_boxes(batch_size, height, width, seed)
    batch = {"images": make_indexed_batch(batch_size, height, width, 1)[0], "bounding_boxes": boxes}
    mixed = make_mixer(seed=seed, min_visibility=min_visibility)(batch)
    actual = np.dstack([to_numpy(mixed["bounding_boxes"][key]) for key in ("boxes", "labels", "visibility")])
    for index, source_map in enumerate(to_numpy(mixed["images"])[..., 0]):
        expected = list(compute_expected_rows(source_map, boxes, index, min_visibility))
        for partner in set(source_map.ravel().astype(int)) - {index}:
            expected += compute_expected_rows(source_map, boxes, partner, min_visibility)
        expected += [(-1, -1, -1, -1, -1, 0)] * (10 - len(expected))
        np.testing.assert_allclose(actual[index], expected, atol=1e-6)


@pytest.mark.parametrize("box_format", BOX_FORMATS)
def test_every_format_agrees_with_kerass_conversion(box_format):
    def convert_format(boxes):
        converted = keras.utils.bounding_boxes.convert_format(boxes, "xyxy", box_format, height=12, width=10)
        return to_numpy(converted)

    images, boxes = make_indexed_batch()[0], make_boxes(8, 12, 10)
    expected = gm.gridmix(images, boxes, seed=1)[1]
    converted = {**boxes, "boxes": convert_format(boxes["boxes"])}
    actual = gm.gridmix(images, converted, seed=1, bounding_box_format=box_format)[1]
    is_kept = to_numpy(expected["labels"]) >= 0
    np.testing.assert_array_equal(to_numpy(actual["labels"]), to_numpy(expected["labels"]))
    np.testing.assert_allclose(
        to_numpy(actual["boxes"])[is_kept], convert_format(expected["boxes"])[is_kept], atol=1e-5
    )


@pytest.mark.parametrize(
    "make_mixer", [gm.MixUp, lambda alpha: gm.OneOf([gm.CutMix(), gm.MixUp(alpha)], [0, 1])]
)
def test_mixup_keeps_whole_boxes_with_the_blend_weight(make_mixer):
    (images, one_hot), boxes = make_indexed_batch(), make_boxes(8, 12, 10)
    boxes["area"] = np.arange(40).reshape(8, 5)
    out = make_mixer(alpha=2)({"images": images, "labels": one_hot, "bounding_boxes": boxes})
    soft, mixed = to_numpy(out["labels"]), keras.tree.map_structure(to_numpy, out["bounding_boxes"])
    partner = (soft * (1 - one_hot)).argmax(1)
    original = {key: np.concatenate([x, x[partner]], 1) for key, x in boxes.items()}
    visibility = np.stack([soft.diagonal(), 1 - soft.diagonal()], 1).repeat(5, 1) * (original["labels"] >= 0)
    np.testing.assert_allclose(mixed["visibility"], visibility, atol=1e-6)
    np.testing.assert_array_equal(
        mixed["boxes"], np.where(visibility[..., None] >= 0.25, original["boxes"], -1)
    )
    np.testing.assert_array_equal(mixed["area"], original["area"])


def test_unmixed_boxes_keep_fractional_tiny_and_overhanging_corners():
    corners = np.array([[[1.3, 2.7, 6.1, 9.9], [4.1, 4.1, 4.3, 4.2], [-3, -3, 30, 5]]] * 2, "float32")
    boxes = gm.cutmix(
        make_indexed_batch(2)[0], {"boxes": corners, "labels": np.ones((2, 3), "uint8")}, prob=0
    )[1]
    np.testing.assert_array_equal(to_numpy(boxes["boxes"])[:, :3], corners)
    assert to_numpy(boxes["labels"]).tolist() == [[1, 1, 1, -1, -1, -1]] * 2


def test_ragged_lists_and_channels_first_equal_padded_arrays():
    images, corners = make_indexed_batch(3)[0], [[[0, 0, 9, 9], [2, 3, 8, 12]], [], [[1, 1, 10, 6]]]
    padded = {
        "boxes": np.array([row + [[-1] * 4] * (2 - len(row)) for row in corners]),
        "labels": np.array([[4, 5], [-1, -1], [6, -1]]),
    }
    ragged = {"boxes": corners, "labels": [[4, 5], [], [6]]}
    expected = gm.gridmix(images, padded, seed=2)[1]
    actual = gm.gridmix(images.transpose(0, 3, 1, 2), ragged, seed=2, data_format="channels_first")[1]
    for key in expected:
        np.testing.assert_array_equal(to_numpy(actual[key]), to_numpy(expected[key]))
