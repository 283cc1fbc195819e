"""Signals, video, volumes, aligned arrays and the keys of a batch."""

import keras
import numpy as np
import pytest
from helpers import EXAMPLES, count_pixel_fractions, get_replaced_mask, make_indexed_batch, to_numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import tf_gridmix as gm

IMAGES, ONE_HOT = make_indexed_batch()
IDS = np.arange(8)
MIXERS = {
    "gridmix": gm.GridMix,
    "cutmix": gm.CutMix,
    "mixup": gm.MixUp,
    "one_of": lambda **options: gm.OneOf([gm.MixUp(1.0), gm.GridMix(), gm.CutMix()], **options),
}


def make_indexed_array(shape):
    return np.broadcast_to(np.arange(shape[0], dtype="float32"), shape[::-1]).T.copy()


@settings(max_examples=2 * EXAMPLES)
@given(
    st.sampled_from([gm.gridmix, gm.cutmix]),
    st.lists(st.integers(1, 3), max_size=1),
    st.lists(st.integers(1, 9), min_size=1, max_size=3),
    st.integers(2, 5),
    st.booleans(),
    st.integers(0, 999),
)
def test_every_rank_has_exact_labels_and_one_mask_for_all_frames(
    mix, frames, sizes, batch_size, channels_first, seed
):
    images = make_indexed_array((batch_size, *frames, *sizes, 2))
    batch = {
        "images": np.moveaxis(images, -1, 1) if channels_first else images,
        "labels": np.arange(batch_size),
        "segmentation_masks": images[..., 0].astype("int32"),
    }
    options = {"data_format": "channels_first" if channels_first else None, "spatial_rank": len(sizes)}
    mixed = mix(
        batch,
        num_classes=batch_size,
        seed=seed,
        **options,
    )
    images = np.moveaxis(to_numpy(mixed["images"]), 1 if channels_first else -1, -1)
    np.testing.assert_allclose(to_numpy(mixed["labels"]), count_pixel_fractions(images), atol=1e-6)
    np.testing.assert_array_equal(to_numpy(mixed["segmentation_masks"]), images[..., 0])
    assert (images == images[..., :1]).all() and (not frames or (images == images[:, :1]).all())


@pytest.mark.parametrize("spatial_rank", [1, 2, 3])
def test_gridmask_erases_its_fraction_of_every_rank(spatial_rank):
    x = np.ones((64, *[20] * spatial_rank, 1), "float32")
    erased = to_numpy(gm.GridMask(period=0.5, spatial_rank=spatial_rank)(x)) == 0
    assert erased.mean() == pytest.approx(0.4**spatial_rank)


def test_a_volume_is_masked_along_its_depth():
    mixed, _ = gm.gridmix(make_indexed_array((8, 6, 6, 6, 1)), ONE_HOT, spatial_rank=3, mesh_prob=0)
    assert (to_numpy(mixed) != to_numpy(mixed)[:, :1]).any()


@pytest.mark.parametrize("name", MIXERS)
def test_aligned_arrays_get_the_same_transform_wherever_they_are(name):
    depth, rows = IMAGES[..., :1] * 3, np.random.rand(8, 5)
    mixer = MIXERS[name](seed=1)
    for _ in range(3):
        out = mixer({"image": IMAGES, "label": ONE_HOT, "sensors": {"depth": depth[..., 0]}, "pose": rows})
        np.testing.assert_allclose(
            to_numpy(out["sensors"]["depth"]), to_numpy(out["image"])[..., 0] * 3, atol=1e-5
        )
        np.testing.assert_allclose(
            to_numpy(out["label"]) @ IDS, to_numpy(out["image"]).mean((1, 2, 3)), atol=1e-4
        )
        assert out["pose"] is rows
    (pose, rgb, mixed_depth), _ = mixer((rows, IMAGES, depth), ONE_HOT)
    np.testing.assert_allclose(to_numpy(mixed_depth), to_numpy(rgb)[..., :1] * 3, atol=1e-5)
    assert pose is rows and get_replaced_mask(rgb).any()


def test_gridmask_erases_aligned_inputs_but_no_targets():
    masks = IMAGES[..., 0].astype("int32")
    out = gm.gridmask({"images": IMAGES + 1, "depth": IMAGES[..., :1] + 1, "masks": masks, "labels": IMAGES})
    np.testing.assert_array_equal(to_numpy(out["depth"]), to_numpy(out["images"])[..., :1])
    assert (to_numpy(out["depth"]) == 0).any() and out["masks"] is masks and out["labels"] is IMAGES


def test_one_of_with_gridmask_leaves_label_maps_unerased():
    mixer = gm.OneOf([gm.GridMask(fill=-1, period=1.0), gm.CutMix()], [1, 0])
    images, masks = mixer(IMAGES, IMAGES[..., 0])
    assert to_numpy(images).min() == -1
    np.testing.assert_array_equal(to_numpy(masks), IMAGES[..., 0])


def test_named_keys():
    images, keypoints = make_indexed_array((8, 12, 18, 1)), np.ones((8, 17, 2))
    batch = {"rgb": images, "y": ONE_HOT, "small": images[:, ::3, ::3], "keypoints": keypoints, "raw": images}
    options = {"aligned_keys": ["small"], "passthrough_keys": ["keypoints", "raw"]}
    out = gm.GridMix(image_key="rgb", label_key="y", mesh_prob=0, **options)(batch)
    np.testing.assert_array_equal(to_numpy(out["small"]), to_numpy(out["rgb"])[:, 1::3, 1::3])
    np.testing.assert_allclose(to_numpy(out["y"]), count_pixel_fractions(out["rgb"]), atol=1e-6)
    assert out["keypoints"] is keypoints and out["raw"] is images


def test_one_map_for_all_frames_of_a_video():
    video = make_indexed_array((8, 3, 12, 10, 1))
    out = gm.cutmix({"images": video, "masks": IMAGES[..., 0], "flow": IMAGES[..., :2]}, seed=0)
    np.testing.assert_array_equal(to_numpy(out["masks"]), to_numpy(out["images"])[:, 0, ..., 0])
    np.testing.assert_array_equal(to_numpy(out["flow"])[..., 1], to_numpy(out["masks"]))


def test_one_of_takes_num_classes_for_all_its_layers():
    images, labels = gm.OneOf([gm.MixUp(), gm.CutMix()], num_classes=8)(IMAGES, IDS)
    np.testing.assert_allclose(to_numpy(labels) @ IDS, to_numpy(images).mean((1, 2, 3)), atol=1e-4)


@pytest.mark.parametrize("ignore_class", [255, -1, 0])
def test_ignore_class_contributes_no_label(ignore_class):
    masks = IMAGES[..., 0].astype("int32")
    masks[:, :4] = ignore_class
    _, soft = gm.mixup(IMAGES[1:], masks[1:], num_classes=8, ignore_class=ignore_class)
    np.testing.assert_allclose(to_numpy(soft).sum(-1), masks[1:] != ignore_class, atol=1e-6)


@pytest.mark.parametrize("labels", [IDS, ONE_HOT], ids=["ids", "one_hot"])
@pytest.mark.parametrize("sample_weights", [None, np.linspace(1, 2, 8)], ids=["alone", "with_weights"])
def test_class_weight_gives_the_exact_weighted_loss(labels, sample_weights):
    mixer = gm.CutMix(num_classes=8, class_weight={0: 5.0, 2: 0.0, 5: 0.5}, seed=0)
    images, soft, weights = mixer(
        (IMAGES, labels) if sample_weights is None else (IMAGES, labels, sample_weights)
    )
    factors = np.array([5, 1, 0, 1, 1, 0.5, 1, 1]) * (1 if sample_weights is None else sample_weights)
    np.testing.assert_allclose(
        to_numpy(soft) * to_numpy(weights)[:, None], count_pixel_fractions(images) * factors, atol=1e-5
    )


def test_class_weight_is_per_pixel_for_label_maps():
    out = gm.cutmix(
        {"images": IMAGES, "segmentation_masks": IMAGES[..., :1].astype("uint8")}, class_weight=IDS * 2.0
    )
    np.testing.assert_array_equal(to_numpy(out["sample_weights"]), to_numpy(out["images"])[..., 0] * 2)


@pytest.mark.parametrize("mix", [gm.cutmix, gm.mixup])
def test_nan_stays_in_an_unmixed_sample(mix):
    images, values = IMAGES.copy(), IDS.astype("float32")
    images[0] = values[0] = np.nan
    for result in mix(images, values, num_classes=1, prob=0):
        assert np.isnan(to_numpy(result).reshape(8, -1)).any(1).tolist() == [True] + [False] * 7


def test_options_survive_saving(tmp_path):
    options = {
        "spatial_rank": 1,
        "image_key": "a",
        "label_key": "b",
        "aligned_keys": ("c", 1),
        "passthrough_keys": ("d",),
        "bounding_box_format": "rel_xywh",
        "min_visibility": 0.5,
        "ignore_class": -1,
        "class_weight": (1.0, 3.0),
    }
    keras.Sequential([keras.Input((8, 3)), gm.OneOf([gm.CutMix()], **options)]).save(tmp_path / "model.keras")
    config = keras.saving.load_model(tmp_path / "model.keras").layers[0].get_config()
    assert options.items() <= config.items()


SIGNALS = make_indexed_array((8, 20, 3))
BASE = {"images": IMAGES, "labels": ONE_HOT}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gm.cutmix(IMAGES, np.stack([IDS, IDS], 1)), "class ids cannot be averaged"),
        (lambda: gm.cutmix(IMAGES, {"boxes": np.ones((8, 4)), "classes": ONE_HOT}), "cannot be averaged"),
        (
            lambda: gm.cutmix({**BASE, "objects": {"bbox": np.ones((8, 2, 4))}}),
            r"objects\['bbox'\]` holds boxes",
        ),
        (lambda: gm.cutmix({**BASE, "keypoints": np.ones((8, 34))}), "holds keypoints"),
        (lambda: gm.cutmix({**BASE, "joints": np.ones((8, 17, 2))}), "passthrough_keys"),
        (lambda: gm.mixup({**BASE, "depth": IMAGES[:, ::2]}), "aligned_keys"),
        (lambda: gm.mixup({**BASE, "parts": IMAGES[..., 0].astype("int32")}), "class ids"),
        (lambda: gm.cutmix(BASE, passthrough_keys=["dept"]), "no key 'dept'"),
        (lambda: gm.cutmix(BASE, label_key="y"), "no key 'y'"),
        (lambda: gm.cutmix(BASE, aligned_keys="labels"), "no 2 spatial axes"),
        (lambda: gm.cutmix(SIGNALS, np.ones((8, 20)), spatial_rank=1), "num_classes=20"),
        (lambda: gm.gridmask(SIGNALS, spatial_rank=1, rotation=10), "cannot rotate"),
        (
            lambda: gm.cutmix(IMAGES, {"a": IDS, "b": IDS}, num_classes=8, class_weight=[2]),
            "one array of labels",
        ),
        (lambda: gm.CutMix(spatial_rank=4), "1, 2 or 3"),
        (
            lambda: gm.OneOf([gm.CutMix(num_classes=8), gm.MixUp(num_classes=9)])(IMAGES, IDS),
            "Set `num_classes` on OneOf",
        ),
    ],
)
def test_ambiguous_arrays_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("batch", "is_unbatched"),
    [
        ((IMAGES[0], np.int32(1)), True),
        ((IMAGES[0], IMAGES[0, ..., 0]), True),
        ((SIGNALS, IDS), False),
        ((SIGNALS, ONE_HOT), False),
        ((IMAGES[..., 0], IDS), False),
        ((IMAGES[..., 0], IMAGES[..., 0]), False),
    ],
)
def test_only_an_unbatched_image_is_told_to_batch(batch, is_unbatched):
    with pytest.raises(ValueError, match="spatial_rank=1") as error:
        gm.mixup(*batch, num_classes=8)
    assert ("Batch first" in str(error.value)) == is_unbatched
