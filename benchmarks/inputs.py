"""Time video, volumes and boxes in a graph, beside the same bytes as plain images.

python benchmarks/inputs.py
"""

import functools

import numpy as np
import tensorflow as tf
from timing import measure_median_times, print_header, print_row

import tf_gridmix as gm

LAYERS = (gm.GridMix, gm.CutMix, gm.MixUp, gm.GridMask)
BOX_COUNT = 100


def create_call(layer, shape, dtype, **targets):
    batch = {"images": tf.ones(shape, dtype), "labels": tf.eye(shape[0], 10), **targets}
    return functools.partial(tf.function(lambda batch: layer(batch)), batch)


def create_boxes(batch_size, side):
    corners = np.sort(np.random.default_rng(0).uniform(0, side, (batch_size, BOX_COUNT, 2, 2)), 2)
    boxes = tf.constant(corners.reshape(batch_size, BOX_COUNT, 4), "float32")
    return {"boxes": boxes, "labels": tf.zeros((batch_size, BOX_COUNT), "int32")}


def main():
    print_header(["ms", "Images", "Video", "Volumes", "Slower / images", "640x640", "With boxes", "Added"])
    for dtype in ("uint8", "float32"):
        for layer_class in LAYERS:
            calls = {
                "images": create_call(layer_class(), (128, 112, 112, 3), dtype),
                "video": create_call(layer_class(), (8, 16, 112, 112, 3), dtype),
                "volumes": create_call(layer_class(spatial_rank=3), (8, 48, 112, 112, 1), dtype),
            }
            images, video, volumes = measure_median_times(calls).values()
            shape, boxes = (32, 640, 640, 3), create_boxes(32, 640)
            calls = {
                "plain": create_call(layer_class(), shape, dtype),
                "boxes": create_call(layer_class(), shape, dtype, bounding_boxes=boxes),
            }
            plain, with_boxes = measure_median_times(calls, rounds=9).values()
            ratio, added = f"{max(video, volumes) / images:.2f}x", f"{with_boxes / plain - 1:+.0%}"
            print_row(
                f"{layer_class.__name__} {dtype}", images, video, volumes, ratio, plain, with_boxes, added
            )


if __name__ == "__main__":
    main()
