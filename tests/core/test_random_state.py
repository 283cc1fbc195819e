"""Masks differ between workers and epochs, repeat from a seed, and continue after a resume."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import keras
import pytest
from helpers import make_indexed_batch, make_step_schedule, to_numpy

import tf_gridmix as gm

IMAGES, LABELS = make_indexed_batch(8, 32, 32)
BACKEND = keras.config.backend()


def build_model(seed=None, prob=1.0):
    keras.utils.set_random_seed(1)
    layers = [gm.DropBlock(0.3, 3, seed=seed), keras.layers.Flatten(), keras.layers.Dense(8)]
    mixer = gm.OneOf([gm.CutMix(seed=seed, prob=prob), gm.GridMix()])
    model = gm.MixedModel(keras.Sequential([keras.Input((32, 32, 3)), *layers]), mixer)
    model.compile(keras.optimizers.SGD(0.0), "mse")
    return model


def fit_losses(model, epochs):
    return model.fit(IMAGES, LABELS, epochs=epochs, shuffle=False, verbose=0).history["loss"]


@pytest.mark.parametrize(
    "options", [{}, {"seed": 3, "prob": make_step_schedule(3, 1.0, 0.0)}], ids=["plain", "scheduled"]
)
def test_masks_continue_after_loading(options, tmp_path):
    model = build_model(**options)
    first_losses = fit_losses(model, 2)
    model.save(tmp_path / "model.keras")
    model.save_weights(tmp_path / "model.weights.h5")
    expected, restored = fit_losses(model, 3), build_model(**options)
    assert len({*first_losses, *expected}) == 5
    restored.load_weights(tmp_path / "model.weights.h5")
    for resumed in (restored, keras.saving.load_model(tmp_path / "model.keras")):
        assert fit_losses(resumed, 3) == pytest.approx(expected, rel=1e-5)


def test_a_checkpoint_does_not_replace_an_explicit_seed(tmp_path):
    build_model(seed=1).save_weights(tmp_path / "model.weights.h5")
    loaded = build_model(seed=2)
    loaded.load_weights(tmp_path / "model.weights.h5")
    assert fit_losses(loaded, 1) == fit_losses(build_model(seed=2), 1)


def test_threads_share_no_draw():
    mixer = gm.GridMix(mesh_prob=0)
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: to_numpy(mixer(IMAGES, LABELS)[0]).tobytes(), range(40)))) == 40


WORKER_SCRIPT = """
import multiprocessing, sys, zlib
import keras, numpy as np, tf_gridmix as gm

IMPORTED = gm.CutMix(seed=1)
IMAGES = np.arange(8, dtype="float32").reshape(8, 1, 1, 1) * np.ones((8, 16, 16, 1), "float32")

def hash_batch(mixer):
    return zlib.crc32(keras.ops.convert_to_numpy(mixer(IMAGES, np.eye(8))[0]).tobytes())

def run_worker(queue, mixers):
    queue.put([hash_batch(mixer) for mixer in (*mixers, IMPORTED) for _ in range(2)])

def run_epochs(context, epoch_count):
    mixer, queue, hashes = gm.CutMix(seed=2), context.Queue(), []
    for _ in range(epoch_count):
        worker = context.Process(target=run_worker, args=(queue, [mixer]))
        worker.start()
        worker.join()
        hashes.append(queue.get(timeout=1))
    return hashes

if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    first, second = run_epochs(context, 2)
    (repeated,) = run_epochs(context, 1)
    print(len({*first, *second}), repeated[:2] == first[:2])
"""


@pytest.mark.parametrize("start_method", ["spawn", "fork"])
def test_worker_processes_draw_distinct_and_repeatable_masks(start_method, tmp_path):
    if start_method != {"jax": "spawn", "torch": "fork"}.get(BACKEND):
        pytest.skip("spawning is tested on JAX, which imports fastest, and only torch survives a fork")
    (tmp_path / "script.py").write_text("import sys; sys.modules['tensorflow'] = None" + WORKER_SCRIPT)
    assert (
        subprocess.check_output([sys.executable, tmp_path / "script.py", start_method], text=True)
        == "8 True\n"
    )


def test_a_schedule_in_a_worker_process_is_refused(monkeypatch):
    mixer = gm.CutMix(prob=make_step_schedule(3, 1.0, 0.0))
    monkeypatch.setattr("tf_gridmix.core.workers.CURRENT_PROCESS.pid", -1)
    with pytest.raises(ValueError, match="worker process"):
        mixer(IMAGES, LABELS)
