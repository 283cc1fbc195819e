"""Time DropBlock, forward plus backward, beside the official approach, Dropout, torchvision and a multiply.

pip install torchvision
python benchmarks/dropblock.py
"""

import torch  # isort: skip  (CUDA builds of torch crash if TensorFlow is loaded first)
import torchvision  # isort: skip

import keras
import tensorflow as tf
from timing import measure_median_times, print_header, print_row

import tf_gridmix as gm

RATE = 0.1
CASES = [
    ((128, 8, 8, 96), 3),
    ((128, 16, 16, 48), 5),
    ((50, 19, 23, 37), 5),
    ((32, 7, 7, 2048), 7),
    ((32, 14, 14, 1024), 7),
    ((32, 28, 28, 131), 7),
    ((16, 56, 56, 256), 7),
    ((4, 112, 112, 67), 7),
]


def create_official_dropblock(block):
    """Dense noise, kept to the valid region and grown by max-pooling."""

    def drop_blocks(x):
        _, height, width, _ = x.shape
        gamma = RATE * height * width / (block**2 * (height - block + 1) * (width - block + 1))
        rows, columns = (
            (tf.range(n) >= block // 2) & (tf.range(n) < n - (block - 1) // 2) for n in (height, width)
        )
        valid = (rows[:, None] & columns)[None, :, :, None]
        starts = tf.cast(valid & (tf.random.uniform(x.shape) < gamma), "float32")
        kept = 1 - tf.nn.max_pool2d(starts, block, 1, "SAME")
        return x * kept / tf.reduce_mean(kept)

    return drop_blocks


def create_step(function, x, xla):
    dy = tf.random.normal(x.shape)

    @tf.function(jit_compile=xla)
    def run_forward_backward(x, dy):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return y, tape.gradient(y, x, dy)

    return lambda: run_forward_backward(x, dy)


def create_torchvision_step(x, block):
    x = torch.from_numpy(x.numpy().transpose(0, 3, 1, 2).copy()).requires_grad_()
    dy = torch.randn_like(x)
    return lambda: torch.autograd.grad(torchvision.ops.drop_block2d(x, RATE, block), x, dy)


def time_cell(shape, block):
    x = tf.random.normal(shape)
    dropblock, dropout = gm.DropBlock(RATE, block), keras.layers.Dropout(RATE)
    functions = {
        "ours": lambda x: dropblock(x, training=True),
        "official": create_official_dropblock(block),
        "Dropout": lambda x: dropout(x, training=True),
        "multiply": lambda x: x * 1.1,
    }
    steps = {(name, xla): create_step(f, x, xla) for name, f in functions.items() for xla in (False, True)}
    return measure_median_times({**steps, "torchvision": create_torchvision_step(x, block)})


def main():
    peers = ["official", "Dropout", "multiply"]
    print_header(
        [
            "Map, block; ms",
            "ours, graph",
            "ours, XLA",
            *peers,
            "torchvision",
            "official / ours",
            "ours / multiply",
        ]
    )
    for shape, block in CASES:
        ms = time_cell(shape, block)
        best = {name: min(ms[name, False], ms[name, True]) for name in peers}
        ours = ms["ours", False], ms["ours", True]
        ratios = f"{best['official'] / max(ours):.1f}x", f"{max(ours) / best['multiply']:.1f}x"
        print_row(f"{'x'.join(map(str, shape))}, {block}", *ours, *best.values(), ms["torchvision"], *ratios)


if __name__ == "__main__":
    main()
