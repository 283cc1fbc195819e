"""Bounding boxes, as Keras's dict of `(B, N, 4)` `boxes` and `(B, N)` `labels` that -1 pads."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...core.ops import Ops, Size, Tensor, get_dtype
from ..masks import RowIndexedMask
from ..plan import Plan

PADDING = -1
MAX_SIDE = 2**16  # Bounds the binary search when the images' size is unknown while tracing.


def is_box_dict(value: Any) -> bool:
    return isinstance(value, Mapping) and "boxes" in value


def convert_boxes(xp: Ops, name: str, value: Any, batch_size: int | None) -> dict[str, Tensor]:
    """Return `value` as dense, padded tensors. Raises unless it is Keras's dict of boxes."""
    boxes = {key: _pad_ragged(xp, key, x) for key, x in value.items()} if is_box_dict(value) else {}
    shapes = {key: tuple(x.shape) for key, x in boxes.items()}
    leading_sizes = [{shape[axis] for shape in shapes.values() if len(shape) > 1} - {None} for axis in (0, 1)]
    received: object = getattr(value, "shape", type(value).__name__)
    if (
        len(shapes.get("labels", ())) != 2
        or shapes["boxes"][2:] not in ((4,), (None,))
        or min(map(len, shapes.values())) < 2
        or len(leading_sizes[0] | ({batch_size} - {None})) > 1
        or len(leading_sizes[1]) > 1
    ):
        raise ValueError(
            f"`{name}` holds boxes, whose coordinates cannot be averaged. Pass them as `bounding_boxes`, a "
            "dict of (B, N, 4) 'boxes' and (B, N) 'labels', padded with the label -1 or ragged; or name "
            f"the key in `passthrough_keys`. Received: {shapes or received}"
        )
    return boxes


def _pad_ragged(xp: Ops, key: str, x: Any) -> Tensor:
    if hasattr(x, "ragged_rank"):
        x = x.with_flat_values(_to_signed(xp, x.flat_values))
        shape = [None, None, 4] if key == "boxes" and x.shape.rank == 3 else None
        return x.to_tensor(xp.cast(PADDING, get_dtype(x)), shape=shape)
    if isinstance(x, list | tuple):  # One array per image.
        rows = [np.asarray(row) for row in x]
        longest = max(rows, key=len)
        row_shape = (4,) if key == "boxes" and not len(longest) else longest.shape[1:]
        is_float = any(row.dtype.kind == "f" and row.size for row in rows)
        x = np.full((len(rows), len(longest), *row_shape), PADDING, "float32" if is_float else "int32")
        for padded, row in zip(x, rows, strict=True):
            padded[: len(row)] = row.reshape(len(row), *row_shape)
    return _to_signed(xp, xp.convert_to_tensor(x)) if key == "labels" else xp.convert_to_tensor(x)


def _to_signed(xp: Ops, x: Tensor) -> Tensor:
    return xp.cast(x, "int32") if get_dtype(x).startswith(("uint", "bool")) else x


def _get_scale(xp: Ops, box_format: str, sizes: Sequence[Size]) -> Tensor:
    return xp.stack([xp.cast(size, "float32") for size in sizes], 0) if box_format.startswith("rel_") else 1.0


def _swap_to_yx(xp: Ops, pairs: Tensor, box_format: str) -> Tensor:
    is_yx = box_format.removeprefix("rel_").removeprefix("center_").startswith("y")
    return pairs if is_yx else xp.stack([pairs[..., 1], pairs[..., 0]], -1)


def to_corners(xp: Ops, boxes: Tensor, box_format: str, sizes: Sequence[Size]) -> tuple[Tensor, Tensor]:
    """Return the `(top, left)` and `(bottom, right)` corners in pixels."""
    scale = _get_scale(xp, box_format, sizes)
    first, second = (_swap_to_yx(xp, pair, box_format) * scale for pair in (boxes[..., :2], boxes[..., 2:]))
    if "center" in box_format:
        return first - second / 2, first + second / 2
    return first, first + second if "w" in box_format else second


def _from_corners(xp: Ops, low: Tensor, high: Tensor, box_format: str, sizes: Sequence[Size]) -> Tensor:
    pairs = (low + high) / 2 if "center" in box_format else low, high - low if "w" in box_format else high
    scale = _get_scale(xp, box_format, sizes)
    return xp.concat([_swap_to_yx(xp, pair / scale, box_format) for pair in pairs], -1)


def _measure_runs(xp: Ops, flags: Tensor, start: Tensor, stop: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the count, the first index and the end index of the set `flags` in `start:stop`.

    Prefix sums and a binary search make the cost per box independent of its size.

    Args:
        flags: `(B, V, size)` booleans.
        start: `(B, V, N)` indices, and `stop` likewise.
    """
    batch_size, vector_count, size = xp.get_shape(flags)
    totals = xp.cumsum(xp.cast(flags, "int32"), 2)
    totals = xp.add_barrier(xp.reshape(xp.concat([xp.zeros_like(totals[..., :1]), totals], 2), (-1,)))
    offsets = xp.reshape(xp.arange(batch_size * vector_count) * (size + 1), (batch_size, vector_count, 1))
    before, through = xp.take(totals, offsets + start), xp.take(totals, offsets + stop)
    # The n-th set flag is at the last index that has fewer than n set flags before it.
    ranks = xp.add_barrier(xp.stack([before + 1, through], 0))
    index = xp.zeros_like(ranks)
    for bit in reversed(range((size if isinstance(size, int) else MAX_SIDE).bit_length())):
        candidate = xp.minimum(index + 2**bit, size)
        index = xp.add_barrier(xp.where(xp.take(totals, offsets + candidate) < ranks, candidate, index))
    return through - before, index[0], index[1] + 1


def _measure_visible_pixels(
    xp: Ops, mask: RowIndexedMask, start: Tensor, stop: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the count and the bounding rectangle of each box's pixels in a 2D `mask`."""
    is_row_of_line = xp.stack([xp.equal(mask.rows, line) for line in (0, 1)], 1)
    counts, firsts, ends = zip(
        _measure_runs(xp, is_row_of_line, start[:, None, :, 0], stop[:, None, :, 0]),
        _measure_runs(xp, mask.lines, start[:, None, :, 1], stop[:, None, :, 1]),
        strict=True,
    )
    count = counts[0] * counts[1]  # The mask is a sum of two disjoint products, one per line.
    first = xp.where(count[..., None] > 0, xp.stack(firsts, -1), stop[:, None])
    end = xp.where(count[..., None] > 0, xp.stack(ends, -1), start[:, None])
    return count[:, 0] + count[:, 1], xp.minimum(first[:, 0], first[:, 1]), xp.maximum(end[:, 0], end[:, 1])


def _crop_to_visible(
    xp: Ops, boxes: Tensor, visible: RowIndexedMask, box_format: str
) -> tuple[Tensor, Tensor]:
    """Return the boxes shrunk to their `visible` pixels, and the fraction of each that those make up."""
    sizes = xp.get_shape(visible.rows)[1], xp.get_shape(visible.lines)[2]
    low, high = to_corners(xp, boxes, box_format, sizes)
    # A box has the pixels whose centres it contains, and at least one.
    limit = xp.stack([xp.cast(size, "int32") for size in sizes], 0)
    start = xp.minimum(xp.maximum(xp.cast(xp.ceil(low - 0.5), "int32"), 0), limit - 1)
    stop = xp.minimum(xp.maximum(xp.cast(xp.ceil(high - 0.5), "int32"), start + 1), limit)
    count, first, end = _measure_visible_pixels(xp, visible, *xp.add_barrier((start, stop)))
    area = (stop - start)[..., 0] * (stop - start)[..., 1]
    is_whole = xp.equal(count, area)
    low = xp.where(first > start, xp.cast(first, "float32"), low)
    high = xp.where(end < stop, xp.cast(end, "float32"), high)
    cropped = xp.where(is_whole[..., None], boxes, _from_corners(xp, low, high, box_format, sizes))
    return cropped, xp.where(is_whole, 1.0, xp.cast(count, "float32") / xp.cast(area, "float32"))


def mix_boxes(
    xp: Ops, boxes: dict[str, Tensor], plan: Plan, *, box_format: str, min_visibility: float
) -> dict[str, Tensor]:
    """Return `2N` boxes per sample, its own and then its partner's, with their `visibility`."""
    own = {**boxes, "boxes": xp.cast(boxes["boxes"], "float32")}
    other = {key: xp.take(x, plan.source) for key, x in own.items()}
    ones = xp.ones_like(own["boxes"][..., 0])
    own_fraction, other_fraction = ones, xp.zeros_like(ones)
    if (mask := plan.paste_mask) is not None:
        own["boxes"], own_fraction = _crop_to_visible(
            xp, own["boxes"], mask._replace(lines=~mask.lines), box_format
        )
        other["boxes"], other_fraction = _crop_to_visible(xp, other["boxes"], mask, box_format)
    if plan.blend_weight is not None:
        weight = plan.blend_weight[:, None]
        own_fraction, other_fraction = own_fraction * weight, other_fraction + 1 - weight
        if mask is not None:  # An empty mask has cropped the partner's boxes to nothing.
            uncropped = xp.take(xp.cast(boxes["boxes"], "float32"), plan.source)
            other["boxes"] = xp.where(weight[..., None] < 1, uncropped, other["boxes"])
    mixed = {key: xp.concat([own[key], other[key]], 1) for key in own}
    visibility = xp.concat([own_fraction, other_fraction], 1)
    if "visibility" in mixed:  # From an earlier mixer.
        visibility = visibility * xp.cast(mixed["visibility"], "float32")
    visibility = xp.where(mixed["labels"] >= 0, visibility, 0.0)
    # The tolerance keeps a box at exactly `min_visibility`, however the division rounded.
    is_kept = (visibility > 0) & (visibility >= min_visibility * (1 - 1e-6))
    mixed["boxes"] = xp.where(is_kept[..., None], mixed["boxes"], float(PADDING))
    mixed["labels"] = xp.where(is_kept, mixed["labels"], xp.zeros_like(mixed["labels"]) + PADDING)
    return {**mixed, "visibility": visibility}
