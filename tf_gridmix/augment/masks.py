"""The compact form of a mask over one to three spatial axes."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

from ..core.ops import Ops, Size, Tensor


class RowIndexedMask(NamedTuple):
    """A `(B, *sizes)` mask of the pixels to replace, stored as `lines[b, rows[b]]`.

    A grid or a box is a sum of products of per-axis vectors, so it has only a few distinct lines.
    """

    lines: Tensor  # (B, line_count, sizes[-1]) bool
    rows: Tensor  # (B, *sizes[:-1]) int32


def build_mask(xp: Ops, states: Sequence[Tensor], get_line: Callable[..., Tensor]) -> RowIndexedMask:
    """Return the mask whose line is `get_line(*state)`, for the boolean state of each leading axis.

    Args:
        states: One `(B, size)` boolean array for each spatial axis except the last.
        get_line: Takes one Python boolean per leading axis, and returns a `(B, sizes[-1])` line.
    """
    lines = xp.stack([get_line(*state) for state in product((False, True), repeat=len(states))], 1)
    rows = xp.zeros_like(xp.cast(lines[:, 0, 0], "int32")) if not states else xp.cast(states[0], "int32")
    for state in states[1:]:
        rows = 2 * rows[..., None] + xp.cast(state, "int32")[:, None]
    return RowIndexedMask(lines, rows)


def build_product_mask(xp: Ops, vectors: Sequence[Tensor], active: Tensor) -> RowIndexedMask:
    """Return the outer product of one `(B, size)` boolean vector per axis, for the `active` samples."""
    line = vectors[-1] & active
    return build_mask(xp, vectors[:-1], lambda *state: line if all(state) else xp.zeros_like(line))


def gather_rows(xp: Ops, table: Tensor, rows: Tensor) -> Tensor:
    """Return `table[b, rows[b]]` for each sample `b`."""
    batch_size, row_count, *row_shape = xp.get_shape(table)
    offsets = expand_to_rank(xp.arange(batch_size) * row_count, len(rows.shape))
    return xp.take(xp.reshape(table, (batch_size * row_count, *row_shape)), rows + offsets)


def count_masked_pixels(xp: Ops, mask: RowIndexedMask) -> Tensor:
    counts = gather_rows(xp, xp.sum(xp.cast(mask.lines, "int32"), 2), mask.rows)
    while len(counts.shape) > 1:
        counts = xp.sum(counts, 1)
    return counts


def resize_mask(xp: Ops, mask: RowIndexedMask, sizes: Sequence[Size]) -> RowIndexedMask:
    """Resample `mask` to `sizes` by the nearest pixel centre."""

    def resize_axis(x: Tensor, axis: int, size: Size) -> Tensor:
        return xp.take(x, (2 * xp.arange(size) + 1) * xp.get_shape(x)[axis] // (2 * size), axis)

    rows = mask.rows
    for axis, size in enumerate(sizes[:-1], 1):
        rows = resize_axis(rows, axis, size)
    return RowIndexedMask(resize_axis(mask.lines, 2, sizes[-1]), rows)


def expand_to_rank(values: Tensor, rank: int) -> Tensor:
    """Append axes of size 1, so that per-sample `values` broadcast against a batch with `rank` axes."""
    return values[(..., *[None] * (rank - len(values.shape)))] if rank > len(values.shape) else values
