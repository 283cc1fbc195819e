"""DropBlock's mask, kept as bits: each byte holds one unit of eight samples.

Packing along the batch leaves the map's own axes contiguous, so every step vectorises whatever the
number of channels and the data format, and dilating the blocks touches an eighth of the data.
"""

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from ..core.compat import mark_constant_result
from ..core.ops import Ops, Size, Tensor, get_dtype
from ..core.random_numbers import PRECISION, generate_random_int32, get_high_bits, hash_text, mix_bits

LANES = 8
NEWTON_STEPS = 8
_POSITION_STREAM, _SAMPLE_STREAM = hash_text("DropBlock place"), hash_text("DropBlock sample")


class BlockGeometry(NamedTuple):
    """The options that shape the mask."""

    sizes: tuple[int, ...]  # One for each spatial axis
    channels_first: bool
    shared_channels: bool
    exact_rate: bool

    @property
    def axes(self) -> range:
        first = 2 if self.channels_first else 1
        return range(first, first + len(self.sizes))


def compute_gamma(xp: Ops, rate: Tensor, lengths: tuple[Tensor, ...], geometry: BlockGeometry) -> Tensor:
    """Return the probability that a block starts at each position where it fits."""
    pixels, covers, official_gamma = 1.0, 1.0, rate
    for length, size in zip(lengths, geometry.sizes, strict=True):
        n = xp.cast(length, "float32")
        block = xp.minimum(n, float(size))
        positions = n - block + 1
        official_gamma = official_gamma * n / (block * positions)
        # Along an axis, two pixels lie under 1 position, two under 2, and so on; the rest under `max_cover`.
        cover, max_cover = xp.cast(xp.arange(size), "float32") + 1, xp.minimum(block, positions)
        count = xp.where(cover < max_cover, 2.0, xp.where(cover > max_cover, 0.0, n - 2 * (max_cover - 1)))
        pixels, covers = (
            xp.reshape(count[:, None] / n * pixels, (-1,)),
            xp.reshape(cover[:, None] * covers, (-1,)),
        )
    if not geometry.exact_rate:
        return xp.minimum(official_gamma, 1.0)

    # With t = -log(1 - gamma), the fraction kept is sum(pixels * exp(-covers * t)). Its logarithm is convex
    # and nearly linear, so Newton's method converges in a few steps.
    target, t = xp.log(xp.maximum(1 - rate, 1e-9)), rate * 0
    min_cover = -xp.max(xp.where(pixels > 0, -covers, -np.inf))
    for _ in range(NEWTON_STEPS):
        terms = pixels * xp.exp(-xp.maximum(covers - min_cover, 0.0) * t)
        kept = xp.sum(terms)
        t = t + (xp.log(kept) - min_cover * t - target) * kept / xp.sum(terms * covers)
    return xp.where(rate > 0, 1 - xp.exp(-t), 0.0)


@mark_constant_result
def _get_static_gamma(rate: float, lengths: tuple[int, ...], *geometry_fields: Any) -> float:
    return _compute_static_gamma(rate, lengths, BlockGeometry(*geometry_fields))


@functools.lru_cache(maxsize=1024)
def _compute_static_gamma(rate: float, lengths: tuple[int, ...], geometry: BlockGeometry) -> float:
    return float(compute_gamma(Ops(), np.float64(rate), lengths, geometry))


def _dilate_axis(xp: Ops, starts: Tensor, axis: int, size: int, block: Tensor, length: Tensor) -> Tensor:
    """Turn each start along `axis` into a run of `block` set bits, where `block = min(size, length)`."""
    size = block if isinstance(block, int) else size
    padded = xp.pad_axis(starts, axis, size - 1)
    windows = (padded[(*[slice(None)] * axis, slice(shift, shift + length))] for shift in range(size))
    return functools.reduce(operator.or_, windows)


def _draw_block_starts(
    xp: Ops, shape: tuple[Tensor, ...], seed: Tensor, rate: Tensor, geometry: BlockGeometry
) -> Tensor:
    """Return the packed positions where blocks start."""
    batch, *unit = shape
    lengths = tuple(unit[axis - 1] for axis in geometry.axes)
    for axis, size, length in zip(geometry.axes, geometry.sizes, lengths, strict=True):
        unit[axis - 1] = length - _clip_block_size(xp, size, length) + 1
    if geometry.shared_channels:
        unit[0 if geometry.channels_first else -1] = 1
    if isinstance(rate, float) and all(isinstance(length, int) for length in lengths):
        gamma = xp.cast(_get_static_gamma(rate, lengths, *geometry), "float32")
    else:
        gamma = xp.run_fused(compute_gamma, xp.cast(rate, "float32"), lengths, geometry=geometry)
    threshold = xp.cast(gamma * 2.0**PRECISION + 0.5, "int32")

    count = math.prod(unit)
    # With a rounded count, XLA can compile this step even if the map's sizes keep changing.
    packed = xp.run_fused(
        _draw_packed_bits, xp.arange(batch), xp.arange(xp.round_up_size(count)), seed, threshold
    )
    return xp.reshape(packed[:, :count], (_count_groups(batch), *unit))


def _count_groups(batch: Size) -> Size:
    return (batch + LANES - 1) // LANES


def _draw_packed_bits(xp: Ops, samples: Tensor, positions: Tensor, seed: Tensor, threshold: Tensor) -> Tensor:
    """Return a bit per sample and position, set with probability `threshold / 2**PRECISION`."""
    (batch,), (count,) = xp.get_shape(samples), xp.get_shape(positions)
    groups = _count_groups(batch)
    position_keys = generate_random_int32(xp, seed, _POSITION_STREAM, count)[None]
    sample_keys = xp.reshape(generate_random_int32(xp, seed, _SAMPLE_STREAM, groups * LANES), (groups, LANES))
    # The last byte's spare lanes stay clear, so that counting bits counts dropped units.
    limits = xp.reshape(xp.where(xp.arange(groups * LANES) < batch, threshold, 0), (groups, LANES))
    sample_keys, limits = xp.add_barrier((sample_keys, limits))
    packed = 0
    for lane in range(min(LANES, batch) if isinstance(batch, int) and batch else LANES):
        draws = get_high_bits(xp, mix_bits(xp, position_keys ^ sample_keys[:, lane, None]), PRECISION)
        packed = packed + xp.cast(draws < limits[:, lane, None], "int32") * 2**lane
    return xp.cast(packed, "uint8")


def _clip_block_size(xp: Ops, size: int, length: Tensor) -> Tensor:
    return min(size, length) if isinstance(length, int) else xp.minimum(length, size)


def draw_mask(
    xp: Ops, x: Tensor, seed: Tensor, rate: Tensor, *, geometry: BlockGeometry, static_rate: float | None
) -> tuple[Tensor, Tensor]:
    """Return the packed mask of dropped units for the shape of `x`, and the factor that restores the mean."""
    shape = xp.get_shape(x)
    dropped = xp.add_barrier(
        _draw_block_starts(xp, shape, seed, rate if static_rate is None else static_rate, geometry)
    )
    for axis, size in zip(geometry.axes, geometry.sizes, strict=True):
        dropped = xp.add_barrier(
            _dilate_axis(xp, dropped, axis, size, _clip_block_size(xp, size, shape[axis]), shape[axis])
        )
    units = math.prod(xp.get_shape(dropped)[1:])
    per_group = xp.count_bits(xp.reshape(dropped, (-1, units)))
    total = xp.cast(shape[0], "float32") * xp.cast(units, "float32")
    return dropped, total / xp.maximum(total - xp.sum(xp.cast(per_group, "float32")), 1.0)


def apply_mask(xp: Ops, x: Tensor, dropped: Tensor, scale: Tensor) -> Tensor:
    """Zero the dropped units and scale the rest, in at least float32."""
    batch, dtype = xp.get_shape(x)[0], get_dtype(x)
    compute_dtype = "float64" if dtype == "float64" else "float32"
    groups, *unit = xp.get_shape(dropped)
    lane_bits = xp.shift_right(xp.cast(2 ** (LANES - 1), "int32"), LANES - 1 - xp.arange(LANES))
    # A broadcast, because TensorFlow has no GPU kernel that gathers bytes.
    bits = xp.reshape(dropped, (groups, 1, math.prod(unit))) & xp.cast(lane_bits, "uint8")[:, None]
    is_dropped = xp.reshape(bits, (groups * LANES, *unit))[:batch] > 0
    scaled = xp.cast(xp.cast(x, compute_dtype) * xp.cast(scale, compute_dtype), dtype)
    return xp.select_pixels(is_dropped, xp.cast(0, dtype), scaled)


def drop_blocks(xp: Ops, x: Tensor, seed: Tensor, rate: Tensor, geometry: BlockGeometry) -> Tensor:
    """DropBlock in training. Only the packed mask and the scale are kept for the backward pass."""
    rate, static_rate = (None, rate) if isinstance(rate, float) else (rate, None)
    dropped, scale = xp.run_fused(
        draw_mask, xp.stop_gradient(x), seed, rate, geometry=geometry, static_rate=static_rate
    )
    return xp.apply_self_adjoint(lambda value: xp.run_fused(apply_mask, value, dropped, scale), x)
