"""tf.function, XLA, replicas and export, on the TensorFlow backend."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import count_pixel_fractions, make_indexed_batch, make_step_schedule
from tensorflow.python.framework import kernels

import tf_gridmix as gm
from tf_gridmix.core.backend import get_tensorflow_ops
from tf_gridmix.core.tensorflow_graphs import call_deduplicated

pytestmark = pytest.mark.skipif(keras.config.backend() != "tensorflow", reason="TensorFlow backend only")
IMAGES, LABELS = map(tf.constant, make_indexed_batch(8, 32, 32))


@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize("make", [lambda: gm.gridmix, gm.CutMix])
def test_compiled_calls_are_fresh_and_exact(make, xla):
    mix = make()
    compiled = tf.function(lambda x, y: mix(x, y), jit_compile=xla)
    results = [compiled(IMAGES, LABELS) for _ in range(3)]
    assert len({images.numpy().tobytes() for images, _ in results}) == 3
    for images, labels in results:
        np.testing.assert_allclose(labels, count_pixel_fractions(images), atol=1e-6)


def test_under_xla_a_bad_id_gives_nan_in_its_own_row_only():
    _, labels = tf.function(lambda x, y: gm.cutmix(x, y, num_classes=7), jit_compile=True)(
        IMAGES, tf.range(8)
    )
    assert np.isnan(labels[7]).all()
    np.testing.assert_allclose(labels[:7].numpy().sum(1), 1, atol=1e-6)


def test_a_sequential_augments_in_tf_data():
    augment = keras.Sequential([keras.Input((32, 32, 3)), gm.GridMask(fill=-1)])
    assert next(iter(tf.data.Dataset.from_tensors(IMAGES).map(augment))).numpy().min() == -1


@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize("rate", [0.3, make_step_schedule(1, 0.3, 0.3)])
def test_dropblock_with_unknown_sizes_equals_an_eager_call(rate, xla):
    eager, traced = gm.DropBlock(rate, 5, seed=1), gm.DropBlock(rate, 5, seed=1)
    signature = [tf.TensorSpec([None, None, None, 3])]
    compiled = tf.function(lambda x: traced(x, training=True), input_signature=signature, jit_compile=xla)
    for shape in [(3, 4, 9, 3), (9, 12, 12, 3)]:
        np.testing.assert_allclose(compiled(tf.ones(shape)), eager(tf.ones(shape), training=True), rtol=1e-6)


def test_dropblock_keeps_less_than_a_byte_per_activation():
    layer, needed, forward, kept = gm.DropBlock(0.2, 3), [], set(), {}

    @tf.function(autograph=False)
    def run_step(x):
        y = layer(x, training=True)
        forward.update(x.graph.get_operations())
        needed.extend(tf.gradients(y, x, tf.ones(y.shape)))

    x = tf.ones((16, 8, 8, 8))
    run_step(x)
    while needed:
        tensor = needed.pop()
        if tensor.op in forward:
            kept[tensor.name] = tensor.shape.num_elements() * tensor.dtype.size
        else:
            needed += tensor.op.inputs
    assert 0 < sum(kept.values()) <= x.shape.num_elements() / 8 + 16


@pytest.mark.parametrize("kind", ["function", "layer", "dropblock"])
def test_replicas_draw_different_masks(strategy, kind):
    with strategy.scope():
        mixer, dropblock = gm.GridMix(seed=1), gm.DropBlock(0.3, 3, seed=1)
    step = {
        "function": lambda: gm.gridmix(IMAGES, LABELS, seed=1)[0],
        "layer": lambda: mixer(IMAGES, LABELS)[0],
        "dropblock": lambda: dropblock(IMAGES + 1, training=True),
    }[kind]
    run = tf.function(lambda: strategy.experimental_local_results(strategy.run(step)))
    assert len({result.numpy().tobytes() for _ in range(2) for result in run()}) == 4


def test_schedules_advance_once_per_step_on_replicas(strategy):
    with strategy.scope():
        dropblock = gm.DropBlock(make_step_schedule(2, 0.0, 0.2), 3)
        net = keras.Sequential(
            [keras.Input((32, 32, 3)), dropblock, keras.layers.Flatten(), keras.layers.Dense(8)]
        )
        model = gm.MixedModel(net, gm.GridMix(prob=make_step_schedule(2, 1.0, 0.0)))
        model.compile("sgd", "mse")
    dataset = tf.data.Dataset.from_tensors((IMAGES / 99, LABELS)).repeat(3).map(gm.GridMask())
    assert np.isfinite(model.fit(dataset, epochs=2, verbose=0, shuffle=False).history["loss"]).all()
    assert int(dropblock.step.numpy()) == int(model.mixer.step.numpy()) == 6


def test_an_exported_model_has_no_trace_of_the_layers(tmp_path):
    def list_operation_types(model):
        model.export(tmp_path / model.name, verbose=False)
        graph = tf.saved_model.load(str(tmp_path / model.name)).serve.concrete_functions[0].graph
        return sorted(operation.type for operation in graph.get_operations())

    plain = keras.Sequential([keras.Input((32, 32, 3)), keras.layers.Conv2D(2, 3, name="conv")], name="plain")
    model = gm.MixedModel(
        gm.insert_dropblock(plain, ["conv"], rate=make_step_schedule(1, 0.0, 0.1)), gm.GridMix()
    )
    assert "Conv2D" in list_operation_types(model)
    assert list_operation_types(model) == list_operation_types(plain)


def test_a_mapped_model_augments_only_if_it_has_no_learned_weights():
    def map_model(*layers):
        model = keras.Sequential([keras.Input((32, 32, 3)), gm.GridMask(fill=-1), *layers])
        return next(iter(tf.data.Dataset.from_tensors(IMAGES).map(lambda x: model(x))))

    assert map_model(keras.layers.Normalization()).numpy().min() == pytest.approx(-1)
    with pytest.raises(ValueError, match="training=False"):
        map_model(keras.layers.Conv2D(2, 1, trainable=False))


def trace_with_unknown_sizes(function, dtype="float32", **options):
    return tf.function(function, input_signature=[tf.TensorSpec([None, None, None, 3], dtype)], **options)


def test_with_unknown_sizes_every_large_array_of_dropblock_stays_on_a_gpu():
    def has_gpu_kernel(operation):
        attributes, outputs = operation.node_def.attr, {output.name for output in operation.op_def.output_arg}
        return any(
            kernel.device_type in ("GPU", "DEFAULT")
            and not outputs & set(kernel.host_memory_arg)
            and all(attributes[c.name].type in c.allowed_values.list.type for c in kernel.constraint)
            for kernel in kernels.get_registered_kernels_for_op(operation.type).kernel
        )

    if not tf.test.is_built_with_cuda():
        pytest.skip("This build of TensorFlow registers no GPU kernels")
    layer = gm.DropBlock(0.1, 3)
    graph = trace_with_unknown_sizes(lambda x: layer(x, training=True)).get_concrete_function().graph
    large = [
        operation
        for operation in graph.get_operations()
        if any(x.shape.rank > 1 and not x.shape.is_fully_defined() for x in operation.inputs)
        and operation.type != "Shape"
    ]
    assert len(large) > 10
    assert [operation.type for operation in large if not has_gpu_kernel(operation)] == []


def test_rounded_sizes_are_few_and_at_most_a_quarter_larger():
    sizes = np.unique(
        [*np.geomspace(1024, 2**30, 5000), *(2**n + d for n in range(11, 30) for d in (-1, 0, 1))]
    )
    sizes = sizes.astype("int32")
    rounded = get_tensorflow_ops().round_up_size(tf.constant(sizes)).numpy()
    assert (sizes <= rounded).all() and (rounded <= 1.25 * sizes).all()
    assert len(set(rounded)) <= 4 * 20 + 1


@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize("dtype", ["uint8", "float16"])
@pytest.mark.parametrize("mix", [gm.gridmix, gm.mixup, gm.gridmask, functools.partial(gm.gridmask, fill=200)])
def test_narrow_dtypes_with_unknown_sizes_equal_an_eager_call(mix, dtype, xla):
    def augment_images(images):
        return mix(images, tf.eye(tf.shape(images)[0], 5), seed=(1, 2))[0]

    traced = trace_with_unknown_sizes(augment_images, dtype, jit_compile=xla)
    for shape in [(5, 13, 7, 3), (2, 1, 2, 3)]:  # The second has fewer values per sample than chunks.
        images = tf.constant(np.random.default_rng(0).integers(0, 256, shape).astype(dtype))
        np.testing.assert_array_equal(traced(images), augment_images(images))


def test_duplicate_nodes_are_merged_and_the_structure_is_kept():
    def compute_outputs(x, pair):
        return {"sum": (x * 2 + 1) * (x * 2 + 1) + pair[0], "input": x, "none": pair[1], "other": x * 3}

    traced = tf.function(lambda x, y: call_deduplicated(compute_outputs, x, (y, None)), autograph=False)
    x, y = tf.constant([1.0, 2.0]), tf.constant([10.0, 20.0])
    operations = traced.get_concrete_function(x, y).graph.get_operations()
    assert [operation.type for operation in operations].count("Mul") == 3
    results = tf.nest.map_structure(lambda x: x if x is None else x.numpy().tolist(), traced(x, y))
    assert results == {"sum": [19, 45], "input": [1, 2], "none": None, "other": [3, 6]}


def test_an_adaptive_probability_moves_once_per_step_on_replicas(strategy):
    with strategy.scope():
        head = keras.layers.Dense(2, kernel_initializer="zeros")
        net = keras.Sequential([keras.Input((32, 32, 3)), keras.layers.GlobalMaxPooling2D(), head])
        model = gm.MixedModel(net, gm.GridMix(prob="auto"))
        model.compile(keras.optimizers.SGD(0.0), "sparse_categorical_crossentropy")
    model.fit(tf.data.Dataset.from_tensors((IMAGES, np.zeros(len(IMAGES)))).repeat(3), verbose=0)
    assert model.mixer.adaptive_prob.numpy() == pytest.approx(3 * 0.05 * 0.25)
