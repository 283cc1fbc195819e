"""Arrays with a value per pixel: images, aligned inputs and segmentation masks."""

import dataclasses
import functools
from collections.abc import Sequence

from ...core.ops import Ops, Size, Tensor, get_dtype
from ..masks import RowIndexedMask, expand_to_rank, gather_rows, resize_mask
from ..options import BatchOptions
from ..plan import Plan

type StaticShape = tuple[int | None, ...]


@dataclasses.dataclass(frozen=True)
class DenseLayout:
    """Where an array's spatial axes are. Axes between the batch axis and those share one mask."""

    spatial_rank: int
    channel_axis: int | None  # -1, 1, or None without one
    needs_resize: bool = False  # Whether its sizes may differ from the images'.

    def get_sizes(self, shape: Sequence[Size]) -> tuple[Size, ...]:
        return tuple((shape[:-1] if self.channel_axis == -1 else shape)[-self.spatial_rank :])

    def without_channels(self) -> DenseLayout:
        return dataclasses.replace(self, channel_axis=None)


def get_image_layout(options: BatchOptions) -> DenseLayout:
    return DenseLayout(options.spatial_rank, 1 if options.channels_first else -1)


def list_candidate_layouts(rank: int, image_rank: int, options: BatchOptions) -> list[DenseLayout]:
    """Return the layouts that an array of this `rank` may have, the likeliest first."""
    with_channels, minimum_rank = get_image_layout(options), options.spatial_rank + 1
    if rank < minimum_rank:
        return []
    if rank == minimum_rank:
        return [with_channels.without_channels()]
    if rank == image_rank - 1:  # Beside a video: a map per frame, or one map with channels for all frames.
        return [with_channels.without_channels(), with_channels]
    return [with_channels]


def compare_sizes(sizes: StaticShape, expected: StaticShape) -> bool | None:
    """Return whether two static shapes are equal, or None if that depends on an unknown size."""
    pairs = list(zip(sizes, expected, strict=True))
    if any(None not in pair and pair[0] != pair[1] for pair in pairs):
        return False
    return None if any(None in pair for pair in pairs) else True


def blend_arrays(xp: Ops, own: Tensor, other: Tensor, own_weight: Tensor) -> Tensor:
    """Return the weighted mean in at least float32, rounded back to the dtype of `own`."""
    dtype = get_dtype(own)
    compute_dtype = "float64" if dtype == "float64" else "float32"
    weight = expand_to_rank(xp.cast(own_weight, compute_dtype), len(own.shape))
    mixed = weight * xp.cast(own, compute_dtype) + (1 - weight) * xp.cast(other, compute_dtype)
    if "float" in dtype:
        return xp.cast(mixed, dtype)
    # Through int32, because XLA does not vectorise the cast from float to a byte.
    return xp.cast(xp.cast(xp.floor(mixed + 0.5), "int32"), dtype)


def transform_input(
    xp: Ops, x: Tensor, layout: DenseLayout, plan: Plan, fill_values: Sequence[float] = ()
) -> Tensor:
    """Apply the blend, the paste and the erasures of `plan` to `x`."""
    shape = xp.get_shape(x)
    sizes, channel_count = layout.get_sizes(shape), shape[-1] if layout.channel_axis == -1 else None
    if channel_count is not None:
        # With the last two axes merged, a line is contiguous and vectorises for any number of channels.
        x = xp.reshape(x, (*shape[:-2], shape[-2] * channel_count))

    def expand_mask(mask: RowIndexedMask) -> Tensor:
        lines, rows = resize_mask(xp, mask, sizes) if layout.needs_resize else mask
        if channel_count is not None:
            leading_shape = xp.get_shape(lines)[:2]
            lines = xp.broadcast_to(lines[..., None], (*leading_shape, sizes[-1], channel_count))
            lines = xp.add_barrier(xp.reshape(lines, (*leading_shape, sizes[-1] * channel_count)))
        shared_axes = [None] * (len(x.shape) - 1 - layout.spatial_rank)
        dense_mask = gather_rows(xp, xp.cast(lines, xp.get_mask_dtype(x)), rows)
        return dense_mask[(slice(None), *shared_axes)] if shared_axes else dense_mask

    if plan.blend_weight is not None or plan.paste_mask is not None:
        other = xp.take(x, plan.source)
    if plan.blend_weight is not None:
        blend = functools.partial(blend_arrays, xp, own_weight=plan.blend_weight)
        is_upcast = get_dtype(x) not in ("float32", "float64")
        x = xp.map_chunks(blend, x, other) if is_upcast else blend(x, other)
    if plan.paste_mask is not None:
        x = xp.select_pixels(expand_mask(plan.paste_mask), other, x)
    for mask, fill in zip(plan.erase_masks, fill_values, strict=True):
        x = xp.select_pixels(expand_mask(mask), xp.cast(fill, get_dtype(x)), x)
    return xp.reshape(x, shape)


def paste_target(xp: Ops, x: Tensor, layout: DenseLayout, plan: Plan) -> Tensor:
    """Apply only the paste of `plan`: targets are never erased, and are blended as labels."""
    return transform_input(xp, x, layout, plan._replace(blend_weight=None, erase_masks=()))
