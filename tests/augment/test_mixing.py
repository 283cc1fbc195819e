"""Labels, weights, dtypes and errors of the augmentations, on whichever backend is set."""

import keras
import numpy as np
import pytest
from helpers import (
    EXAMPLES,
    count_pixel_fractions,
    get_dtype,
    get_replaced_mask,
    make_indexed_batch,
    make_step_schedule,
    to_numpy,
)
from hypothesis import given, settings
from hypothesis import strategies as st

import tf_gridmix as gm

pasting_mixers = pytest.mark.parametrize("mix", [gm.gridmix, gm.cutmix])
mixers = pytest.mark.parametrize("mix", [gm.gridmix, gm.cutmix, gm.mixup])


@settings(max_examples=EXAMPLES)
@given(
    st.sampled_from([gm.gridmix, gm.cutmix]), *[st.integers(1, n) for n in (9, 20, 20, 5, 999)], st.booleans()
)
def test_labels_equal_the_pixel_fractions(mix, batch, height, width, channels, seed, channels_first):
    images, labels = make_indexed_batch(batch, height, width, channels)
    images = images.transpose(0, 3, 1, 2) if channels_first else images
    mixed, soft = mix(
        images, labels, num_classes=batch, seed=seed, data_format="channels_first" if channels_first else None
    )
    assert tuple(mixed.shape) == images.shape
    np.testing.assert_allclose(to_numpy(soft), count_pixel_fractions(mixed), atol=1e-6)


@pasting_mixers
def test_pixels_keep_their_positions(mix):
    images, labels = make_indexed_batch()
    positions = np.arange(images[0].size, dtype="float32").reshape(images[0].shape) * 10
    mixed = to_numpy(mix(images + positions, labels, seed=1)[0])
    np.testing.assert_array_equal(mixed - positions, to_numpy(mix(images, labels, seed=1)[0]))


@mixers
@pytest.mark.parametrize("dtype", ["uint8", "float16", "bfloat16", "float32"])
def test_dtypes_are_kept_and_labels_match_the_mean(mix, dtype):
    images = keras.ops.cast(make_indexed_batch(2, 256, 256, 1)[0] * 200, dtype)
    mixed, labels = mix(images, np.array([0, 999]), num_classes=1000, seed=3)
    assert (get_dtype(mixed), get_dtype(labels)) == (dtype, "float32")
    means = to_numpy(mixed).mean((1, 2, 3), dtype="float64") / 200
    np.testing.assert_allclose(to_numpy(labels)[:, 999], means, atol=0.003 if mix is gm.mixup else 1e-6)
    np.testing.assert_allclose(to_numpy(labels)[:, [0, 999]].sum(1), 1, atol=1e-6)


def test_mixed_precision_does_not_round_class_ids():
    keras.config.set_dtype_policy("mixed_bfloat16")
    _, labels = gm.CutMix(num_classes=1000)(make_indexed_batch(2)[0], np.array([999.0, 999.0], "float32"))
    np.testing.assert_allclose(to_numpy(labels)[:, 999], 1, atol=1e-6)


def test_mixup_rounds_integer_images():
    images, labels = make_indexed_batch(64, 1, 1, 1, "uint8")
    mixed, soft = gm.mixup(images * 4, labels, alpha=2)
    assert abs(to_numpy(mixed).ravel() - to_numpy(soft) @ np.arange(0, 256, 4)).max() <= 0.5001


@pasting_mixers
def test_each_sample_has_its_own_mask(mix):
    options = {"mesh_prob": 0} if mix is gm.gridmix else {}
    masks = get_replaced_mask(mix(*make_indexed_batch(8, 64, 64), seed=0, **options)[0])
    assert len({mask.tobytes() for mask in masks}) == 8


@pytest.mark.parametrize("batch", [2, 3, 32])
def test_no_sample_is_its_own_partner_and_offsets_vary(batch):
    layer, offsets = gm.GridMix(mesh_prob=0), set()
    for _ in range(12):
        others = to_numpy(layer(*make_indexed_batch(batch))[1]) * (1 - np.eye(batch))
        assert sorted(others.argmax(1)) == list(range(batch)) and others.max(1).min() > 0
        offsets.add(others[0].argmax())
    assert len(offsets) >= min(batch - 1, 6)


@mixers
@pytest.mark.parametrize(("batch", "prob"), [(1, 1.0), (4, 0.0)])
def test_a_batch_of_one_and_prob_0_pass_through(mix, batch, prob):
    images = np.random.rand(batch, 7, 7, 3).astype("float32")
    mixed, labels = mix(images, np.arange(batch), num_classes=5, prob=prob)
    np.testing.assert_array_equal(to_numpy(mixed), images)
    np.testing.assert_array_equal(to_numpy(labels), np.eye(5)[:batch])


def test_prob_is_the_probability_per_sample():
    masks = get_replaced_mask(gm.gridmix(*make_indexed_batch(2000, 4, 4, 1), mesh_prob=0, prob=0.3)[0])
    assert masks.any((1, 2)).mean() == pytest.approx(0.3, abs=0.03)


@mixers
@pytest.mark.parametrize(("shape", "num_classes"), [((8,), 1), ((8, 1), 1), ((8, 3), None), ((8, 3), 1)])
def test_values_mix_as_they_are(mix, shape, num_classes):
    images, one_hot = make_indexed_batch()
    values = np.random.randn(*shape).astype("float32")
    mixed = mix(images, values, num_classes=num_classes, seed=1)[1]
    np.testing.assert_allclose(to_numpy(mixed), to_numpy(mix(images, one_hot, seed=1)[1]) @ values, atol=1e-5)


@pytest.mark.parametrize(
    "ids", [np.arange(8), np.arange(8.0)[:, None], list(range(8)), np.arange(8, dtype="uint8")]
)
def test_ids_become_one_hot(ids):
    mixed, labels = gm.gridmix(make_indexed_batch()[0], ids, num_classes=8)
    np.testing.assert_allclose(to_numpy(labels), count_pixel_fractions(mixed), atol=1e-6)


@mixers
@pytest.mark.parametrize("shape", [(8,), (8, 1)])
def test_weighted_cross_entropy_is_the_weighted_sum(mix, shape):
    images, labels = make_indexed_batch()
    weights, losses = np.array([0, 0, 1, 2, 3, 0.5, 0, 9], "float32"), np.random.rand(8, 8)
    fractions = to_numpy(mix(images, labels, seed=2)[1])
    _, soft, total = mix(images, labels, weights.reshape(shape), seed=2)
    assert tuple(total.shape) == shape
    actual = to_numpy(total).ravel() * (to_numpy(soft) * losses).sum(1)
    np.testing.assert_allclose(actual, (fractions * weights * losses).sum(1), atol=1e-5)
    np.testing.assert_allclose(to_numpy(soft).sum(1), 1, atol=1e-5)


@pasting_mixers
@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize("channel_axis", [False, True])
def test_segmentation_masks_and_their_weights_get_the_paste_mask(mix, channels_first, channel_axis):
    images, axis = make_indexed_batch()[0], 1 if channels_first else -1
    masks = images[..., 0].astype("int32")
    given = np.expand_dims(masks, axis) if channel_axis else masks
    options = {"data_format": "channels_first" if channels_first else "channels_last"}
    mixed, pasted, weights = mix(np.moveaxis(images, -1, axis), given, np.arange(8) * 2.0, **options)
    assert (tuple(pasted.shape), get_dtype(pasted)) == (given.shape, "int32")
    source = to_numpy(mixed).take(0, axis)
    assert (source != masks).any()
    np.testing.assert_array_equal(to_numpy(pasted).reshape(masks.shape), source)
    np.testing.assert_array_equal(to_numpy(weights), source * 2)


@pytest.mark.parametrize("channels_first", [False, True])
def test_mixup_blends_segmentation_masks_as_one_hot(channels_first):
    images, axis = make_indexed_batch()[0], 1 if channels_first else -1
    options = {"data_format": "channels_first" if channels_first else "channels_last", "num_classes": 8}
    mixed, soft = gm.mixup(np.moveaxis(images, -1, axis), images[..., 0].astype("int32"), **options)
    np.testing.assert_allclose(
        np.moveaxis(to_numpy(soft), axis, -1) @ np.arange(8), to_numpy(mixed).take(0, axis), atol=1e-5
    )


def test_dicts_keep_their_other_keys():
    images, labels = make_indexed_batch()
    names = [f"photo {i}" for i in range(8)]
    out = gm.CutMix()(
        {"images": images, "labels": labels, "segmentation_masks": images[..., :1], "name": names}
    )
    assert out["name"] == names
    np.testing.assert_array_equal(to_numpy(out["segmentation_masks"]), to_numpy(out["images"])[..., :1])
    np.testing.assert_allclose(to_numpy(out["labels"]), count_pixel_fractions(out["images"]), atol=1e-6)


def test_each_output_of_a_model_gets_its_labels():
    images, labels = make_indexed_batch()
    mixed, heads = gm.GridMix()(images, {"class": labels, "map": images[..., 0]})
    np.testing.assert_allclose(to_numpy(heads["class"]), count_pixel_fractions(mixed), atol=1e-6)
    np.testing.assert_array_equal(to_numpy(heads["map"]), to_numpy(mixed)[..., 0])


def test_boxes_without_labels_are_refused_by_mixers_and_passed_by_gridmask():
    images, labels = make_indexed_batch()
    batch = {"images": images, "labels": labels, "bounding_boxes": {"boxes": np.ones((8, 1, 4))}}
    for mix in (gm.gridmix, gm.MixUp(), gm.OneOf([gm.GridMask(), gm.CutMix()])):
        with pytest.raises(ValueError, match="bounding_boxes"):
            mix(batch)
    assert gm.GridMask()(batch)["bounding_boxes"] is batch["bounding_boxes"]


IMAGES, LABELS = make_indexed_batch()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gm.gridmix(IMAGES, np.arange(8)), "num_classes"),
        (lambda: gm.CutMix()(IMAGES, np.arange(8)[:, None]), "num_classes"),
        (lambda: gm.mixup(IMAGES, IMAGES[..., 0]), "num_classes"),
        (lambda: gm.gridmix(IMAGES, np.arange(8), num_classes=7), "from 0 to 6"),
        (lambda: gm.gridmix(IMAGES, np.arange(8) - 1, num_classes=8), "from 0 to 7"),
        (lambda: gm.gridmix(IMAGES, np.arange(8) / 2, num_classes=8), "whole numbers"),
        (lambda: gm.gridmix(IMAGES, LABELS, num_classes=5), "num_classes=5"),
        (lambda: gm.gridmix(IMAGES[0], LABELS[0]), "Batch first"),
        (lambda: gm.GridMask()(IMAGES[0]), "Batch first"),
        (lambda: gm.gridmix(IMAGES, LABELS[:3]), "one entry per image"),
        (lambda: gm.gridmix(IMAGES, IMAGES[:, :5]), "height and width"),
        (lambda: gm.gridmix(IMAGES, LABELS, LABELS), "one sample weight"),
        (lambda: gm.gridmix(IMAGES), "MixedModel"),
        (lambda: gm.GridMix()(IMAGES, training=True), "MixedModel"),
        (lambda: gm.GridMix()({"photo": IMAGES}), "the key 'images'"),
        (lambda: gm.gridmix(IMAGES, LABELS, seed=np.arange(3)), r"shape \[2\]"),
        (lambda: gm.gridmix(IMAGES, LABELS, prob=make_step_schedule(1, 0.0, 1.0)), "use the layer"),
        (lambda: gm.gridmask(IMAGES.astype("uint8"), fill=0.5), "whole number from 0 to 255"),
        (lambda: gm.GridMix(cells=(4, 2)), "low <= high"),
        (lambda: gm.GridMix(mesh_prob=30), "between 0 and 1"),
        (lambda: gm.GridMix(mesh_prob=0.3, stripe_alpha=1), "leave `mesh_prob` out"),
        (lambda: gm.gridmix(IMAGES, LABELS, stripe_alpha=0), "above 0"),
        (lambda: gm.GridMix(num_classes=0), "at least 1"),
        (lambda: gm.GridMix(data_format="NCHW"), "channels_first"),
        (lambda: gm.CutMix(alpha=0), "above 0"),
        (lambda: gm.MixUp(prob=float("nan")), "finite"),
        (lambda: gm.GridMask(period=(24, 32)), "share of the image"),
        (lambda: gm.OneOf([gm.gridmix]), "layers"),
        (lambda: gm.OneOf([gm.GridMix()], weights=[1, 2]), "one number for each"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.skipif(keras.config.backend() != "jax", reason="JAX only")
def test_jax_jit_needs_a_stateless_seed():
    import jax

    with pytest.raises(ValueError, match="freeze"):
        jax.jit(gm.gridmix)(IMAGES, LABELS)
    mixed, labels = jax.jit(gm.gridmix)(IMAGES, LABELS, seed=np.array([1, 2]))
    np.testing.assert_allclose(to_numpy(labels), count_pixel_fractions(mixed), atol=1e-6)
