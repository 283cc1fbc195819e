"""The augmentations inside tf.data. These run under every Keras backend."""

import gc

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import count_pixel_fractions, get_replaced_mask, make_indexed_batch, make_step_schedule, to_numpy

import tf_gridmix as gm

MAPS = {
    "function": lambda: gm.gridmix,
    "seeded function": lambda: lambda x, y: gm.cutmix(x, y, seed=1),
    "layer": gm.GridMix,
    "one of": lambda: gm.OneOf([gm.GridMix(), gm.CutMix()]),
}


def make_dataset(count):
    return tf.data.Dataset.from_tensors(make_indexed_batch(8, 32, 32)).repeat(count)


def read_epoch(dataset):
    return [images.numpy().tobytes() for images, _ in dataset]


@pytest.mark.parametrize("kind", MAPS)
def test_epochs_differ_and_runs_match(kind):
    def run_pipeline():
        keras.utils.set_random_seed(3)
        dataset = make_dataset(3).map(MAPS[kind]())
        gc.collect()  # The dataset alone must keep the counter alive.
        return read_epoch(dataset) + read_epoch(dataset)

    first = run_pipeline()
    assert len(set(first)) == 6
    assert first == run_pipeline()


def test_tensorflows_own_global_seed_repeats_a_run():
    def run_pipeline():
        tf.random.set_seed(3)
        return read_epoch(make_dataset(2).map(gm.gridmix))

    assert run_pipeline() == run_pipeline()


@pytest.mark.parametrize("kind", ["function", "layer"])
def test_a_parallel_map_never_repeats_a_draw(kind):
    assert len(set(read_epoch(make_dataset(500).map(MAPS[kind](), num_parallel_calls=8)))) == 500


def test_a_stateless_seed_is_exact_in_parallel_and_matches_an_eager_call():
    dataset = (
        make_dataset(6).enumerate().map(lambda i, pair: gm.gridmix(*pair, seed=(7, i)), num_parallel_calls=4)
    )
    assert read_epoch(dataset) == [
        to_numpy(gm.gridmix(*make_indexed_batch(8, 32, 32), seed=(7, i))[0]).tobytes() for i in range(6)
    ]


def test_the_data_service_runs_stateless_maps():
    service = tf.data.experimental.service
    dispatcher = service.DispatchServer()
    worker = service.WorkerServer(service.WorkerConfig(dispatcher.target.split("://")[1]))
    dataset = make_dataset(4).enumerate().map(lambda i, pair: gm.gridmix(*pair, seed=(7, i)))
    assert sorted(
        read_epoch(dataset.apply(service.distribute("parallel_epochs", dispatcher.target)))
    ) == sorted(read_epoch(dataset))
    del worker


def test_a_short_last_batch():
    samples = tf.data.Dataset.from_tensor_slices((make_indexed_batch(35)[0], np.arange(35)))
    mixed = list(samples.batch(32).map(gm.GridMix(num_classes=35, mesh_prob=0)))
    assert [len(images) for images, _ in mixed] == [32, 3]
    labels = np.concatenate([labels for _, labels in mixed])
    assert (labels.diagonal() < 1).all()
    np.testing.assert_allclose(
        labels @ np.arange(35), np.concatenate([x for x, _ in mixed]).mean((1, 2, 3)), rtol=1e-5
    )


@pytest.mark.parametrize(
    "function",
    [gm.gridmix, gm.cutmix, gm.mixup, gm.gridmask, lambda *a, **k: gm.gridmask(*a, rotation=30, **k)],
)
def test_sizes_unknown_at_trace_time(function):
    pairs = [
        make_indexed_batch(4, 9, 7, 2),
        (make_indexed_batch(1, 3, 5, 1)[0], np.eye(1, 2)),
        make_indexed_batch(6, 16, 20, 3),
    ]
    signature = tf.TensorSpec([None] * 4), tf.TensorSpec([None, None])
    dataset = tf.data.Dataset.from_generator(lambda: iter(pairs), output_signature=signature)
    for pair, actual in zip(pairs, dataset.map(lambda x, y: function(x, y, seed=(1, 2))), strict=True):
        for ours, expected in zip(actual, function(*pair, seed=(1, 2)), strict=True):
            np.testing.assert_allclose(ours, to_numpy(expected), atol=1e-5)


def test_dicts_in_a_keras_pipeline():
    images, labels = make_indexed_batch()
    pipeline = keras.layers.Pipeline([keras.layers.RandomFlip(), gm.GridMix(mesh_prob=0)])
    dataset = tf.data.Dataset.from_tensors({"images": images, "labels": labels, "id": 5})
    out = next(iter(dataset.map(pipeline)))
    assert out["id"] == 5 and get_replaced_mask(out["images"]).any()
    np.testing.assert_allclose(out["labels"], count_pixel_fractions(out["images"]), atol=1e-6)


def test_gridmask_passes_ragged_labels_through():
    dataset = tf.data.Dataset.from_tensors((make_indexed_batch(2)[0], tf.ragged.constant([[1], [2, 3]])))
    assert next(iter(dataset.map(gm.GridMask())))[1].to_list() == [[1], [2, 3]]


def test_a_schedule_counts_batches_across_epochs_from_its_step():
    layer = gm.GridMix(mesh_prob=0, prob=make_step_schedule(4, 1.0, 0.0))
    layer.step.assign(1)
    dataset = make_dataset(2).map(layer)
    assert [get_replaced_mask(images).any() for _ in range(2) for images, _ in dataset] == [
        True,
        True,
        True,
        False,
    ]


def test_an_id_out_of_range_is_an_error():
    dataset = tf.data.Dataset.from_tensors((make_indexed_batch()[0], np.arange(8))).map(
        gm.GridMix(num_classes=7)
    )
    with pytest.raises(tf.errors.InvalidArgumentError, match="num_classes=7"):
        list(dataset)


@pytest.mark.parametrize("kind", ["function", "layer"])
def test_mapping_before_batching_is_an_error(kind):
    with pytest.raises(ValueError, match="Batch first"):
        tf.data.Dataset.from_tensor_slices(make_indexed_batch()).map(MAPS[kind]())


def test_a_model_trains_on_the_pipeline():
    model = keras.Sequential(
        [keras.Input((32, 32, 3)), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(8, "softmax")]
    )
    model.compile(keras.optimizers.Adam(0.05), "categorical_crossentropy")
    losses = model.fit(make_dataset(10).map(gm.CutMix()), epochs=2, verbose=0, shuffle=False).history["loss"]
    assert losses[1] < losses[0]


def test_assigning_step_restarts_the_schedule():
    layer = gm.GridMix(mesh_prob=0, prob=make_step_schedule(2, 1.0, 0.0))
    dataset = make_dataset(3).map(layer)
    for _ in range(2):
        layer.step.assign(0)
        assert [get_replaced_mask(images).any() for images, _ in dataset] == [True, True, False]
        assert int(layer.step.numpy()) == 3


@pytest.mark.parametrize("prob", [1.0, make_step_schedule(5, 1.0, 0.0)], ids=["fixed", "scheduled"])
def test_resume_mixer_continues_from_the_optimizers_step(prob, tmp_path):
    def interrupt_third_epoch(epoch, logs):
        if epoch == 2:
            raise InterruptedError

    def fit_losses(*callbacks):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input((32, 32, 3)), keras.layers.Flatten(), keras.layers.Dense(8)])
        model.compile(keras.optimizers.SGD(0.0), "mse")
        mixer = gm.CutMix(prob=prob)
        options = {
            "epochs": 4,
            "shuffle": False,
            "verbose": 0,
            "callbacks": [gm.ResumeMixer(mixer), *callbacks],
        }
        return model.fit(make_dataset(2).map(mixer), **options).history["loss"]

    with pytest.raises(InterruptedError):
        fit_losses(
            keras.callbacks.BackupAndRestore(tmp_path), keras.callbacks.LambdaCallback(interrupt_third_epoch)
        )
    assert fit_losses(keras.callbacks.BackupAndRestore(tmp_path)) == pytest.approx(fit_losses()[2:], rel=1e-5)


def test_ragged_images_are_refused():
    images = tf.ragged.stack([np.ones((4, 5, 3), "float32"), np.ones((6, 2, 3), "float32")])
    with pytest.raises(ValueError, match="Resize or pad"):
        tf.data.Dataset.from_tensors((images, np.eye(2))).map(gm.CutMix())


def test_ragged_boxes_with_unknown_sizes_equal_an_eager_call():
    images = make_indexed_batch(3)[0]
    boxes = {"boxes": [[[0.0, 0, 9, 9], [2, 3, 8, 12]], [], [[1, 1, 10, 6]]], "labels": [[4, 5], [], [6]]}
    ragged = {
        "boxes": tf.ragged.constant(boxes["boxes"], ragged_rank=1),
        "labels": tf.ragged.constant(boxes["labels"]),
    }
    dataset = tf.data.Dataset.from_generator(
        lambda: [images], output_signature=tf.TensorSpec([None, None, None, 3])
    )
    (actual,) = dataset.map(lambda x: gm.gridmix({"images": x, "bounding_boxes": ragged}, seed=(1, 2)))
    for key, expected in gm.gridmix(images, boxes, seed=(1, 2))[1].items():
        np.testing.assert_allclose(actual["bounding_boxes"][key], to_numpy(expected), atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "spatial_rank"), [((4, 9, 2), 1), ((4, 3, 7, 5, 2), 2), ((4, 3, 7, 5, 2), 3)]
)
def test_other_ranks_with_unknown_sizes_equal_an_eager_call(shape, spatial_rank):
    x = np.random.rand(*shape).astype("float32")
    dataset = tf.data.Dataset.from_generator(lambda: [x], output_signature=tf.TensorSpec([None] * len(shape)))
    options = {"spatial_rank": spatial_rank, "seed": (1, 2)}
    for function in (gm.gridmix, gm.cutmix, gm.mixup, gm.gridmask):
        (actual,) = dataset.map(lambda x, f=function: f((x, x), np.eye(4), aligned_keys=[1], **options))
        images, labels = function(x, np.eye(4), **options)
        for ours, expected in zip((*actual[0], actual[1]), (images, images, labels), strict=True):
            np.testing.assert_allclose(ours, np.asarray(to_numpy(expected)), atol=1e-5)
    with pytest.raises(ValueError, match="cannot be compared"):
        dataset.map(lambda x: gm.cutmix({"images": x, "depth": x, "labels": np.eye(4)}, **options))


def test_a_tfds_batch(tmp_path):
    import tensorflow_datasets as tfds

    images, ids = make_indexed_batch(dtype="uint8")[0], np.arange(8)
    features = {
        "image": tfds.features.Image(shape=images.shape[1:]),
        "label": tfds.features.ClassLabel(num_classes=10),
        "id": tfds.features.Text(),
    }
    splits = {
        "train": tf.data.Dataset.from_tensor_slices({"image": images, "label": ids, "id": ids.astype(str)})
    }
    tfds.dataset_builders.store_as_tfds_dataset(
        "indexed", "1.0.0", tfds.features.FeaturesDict(features), splits, data_dir=tmp_path
    )
    (batch,) = (
        tfds.load("indexed", split="train", data_dir=tmp_path).batch(32).map(gm.GridMix(num_classes=10))
    )
    np.testing.assert_allclose(batch["label"][:, :8], count_pixel_fractions(batch["image"]), atol=1e-6)
    assert batch["label"].numpy().max(1).min() < 1 and len(batch["id"]) == 8
