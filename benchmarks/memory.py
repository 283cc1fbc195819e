"""Peak memory of mixing one large batch, and memory over a 30-trial sweep. Linux only.

TF_ENABLE_ONEDNN_OPTS=0 python benchmarks/memory.py batch  # oneDNN's memory pool would hide the peak
python benchmarks/memory.py sweep
"""

import re
import sys
import tempfile
from pathlib import Path

import tensorflow as tf
from inputs import create_boxes
from timing import print_header, print_row

import tf_gridmix as gm


def read_megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure_extra_batches(layer, shape, dtype, sizes_known, targets):
    """Return the rise in peak memory during one call of a traced layer, in batches. The output is one."""
    images = tf.ones(shape, dtype)
    signature = [tf.TensorSpec(shape if sizes_known else [None] * (len(shape) - 1) + [shape[-1]], dtype)]
    call = tf.function(
        lambda x: layer({"images": x, "labels": tf.eye(shape[0]), **targets}), input_signature=signature
    )
    call(images)
    Path("/proc/self/clear_refs").write_text("5")  # Resets this process's peak.
    before = read_megabytes("VmRSS")
    call(images)
    return (read_megabytes("VmHWM") - before) * 2**20 / (images.shape.num_elements() * images.dtype.size)


def print_batch_table():
    columns = [(dtype, known) for known in (True, False) for dtype in ("uint8", "float32")]
    print_header(
        ["Extra batches", *(f"{dtype}, sizes {'known' if known else 'unknown'}" for dtype, known in columns)]
    )
    images = (256, 384, 384, 3)
    cases = {
        "GridMix": (gm.GridMix(), images, {}),
        "CutMix": (gm.CutMix(), images, {}),
        "MixUp": (gm.MixUp(), images, {}),
        "GridMask": (gm.GridMask(), images, {}),
        "GridMask, rotated": (gm.GridMask(rotation=45), images, {}),
        "GridMix, video": (gm.GridMix(), (16, 16, 384, 384, 3), {}),
        "GridMix, volumes": (gm.GridMix(spatial_rank=3), (16, 48, 384, 384, 1), {}),
        "GridMix, boxes": (gm.GridMix(), images, {"bounding_boxes": create_boxes(256, 384)}),
    }
    for name, (layer, shape, targets) in cases.items():
        print_row(name, *(measure_extra_batches(layer, shape, *column, targets) for column in columns))


def print_sweep_table():
    print_header(["Trials", "Resident MB"])
    with tempfile.TemporaryDirectory() as out:
        for trials in (2, 10, 20, 30):
            gm.tune("digits", trials=trials, epochs=1, search="random", out=out, verbose=False)
            print_row(trials, round(read_megabytes("VmRSS")))


if __name__ == "__main__":
    {"batch": print_batch_table, "sweep": print_sweep_table}[sys.argv[1]]()
