"""Splits in the order of their images' hashes, and stratified selections from them."""

import dataclasses
import hashlib
from typing import Any, Self

import numpy as np


@dataclasses.dataclass(frozen=True)
class Split:
    """Some rows of an image array, which may be on disk."""

    store: np.ndarray  # (N, H, W, C)
    rows: np.ndarray
    labels: np.ndarray  # For each of `rows`, an id or, if multi-label, a row of 0 and 1
    hashes: np.ndarray  # For each of `rows`, a hash of the image

    def __len__(self) -> int:
        return len(self.rows)

    def select_rows(self, indices: Any) -> Self:
        return type(self)(self.store, self.rows[indices], self.labels[indices], self.hashes[indices])

    def images(self, indices: Any = ...) -> np.ndarray:
        """Return some or all of the images, read into memory as uint8 or float32."""
        images = np.ascontiguousarray(self.store[self.rows[indices]])
        return images if images.dtype == np.uint8 else images.astype("float32")


def hash_images(images: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return a 64-bit hash of each image's values in `dtype`."""
    hashes = np.empty(len(images), "uint64")
    for index, image in enumerate(np.asarray(images)):
        if image.dtype.kind == "f" and not np.isfinite(image).all():
            raise ValueError(f"Image {index} holds NaN or infinity.")
        hashes[index] = int.from_bytes(hashlib.sha256(image.astype(dtype, copy=False).tobytes()).digest()[:8])
    return hashes


def sort_by_hash(images: np.ndarray, labels: np.ndarray) -> Split:
    """Return all samples, in an order that is pseudo-random and independent of their order in `images`."""
    hashes = hash_images(images, images.dtype)
    order = np.lexsort((*np.atleast_2d(labels.T), hashes))
    return Split(images, order, labels[order], hashes[order])


def concatenate_splits(first: Split, second: Split) -> Split:
    """Return the rows of two splits of one store."""
    fields = (
        np.concatenate([getattr(first, name), getattr(second, name)]) for name in ("rows", "labels", "hashes")
    )
    return Split(first.store, *fields)


def split_by_share(split: Split, share: float) -> tuple[Split, Split]:
    """Return `split` without, and with only, the first `share` of each class. Each class keeps an image."""
    ranks, sizes = _compute_class_ranks(split.labels)
    is_held_out = ranks < np.minimum(sizes - 1, np.maximum(1, np.round(share * sizes)))
    return split.select_rows(~is_held_out), split.select_rows(is_held_out)


def select_stratified(split: Split, count: int) -> tuple[Split, Split]:
    """Return `count` rows in the classes' proportions, with one of each class first, and the other rows.

    The selection for a smaller `count` is a subset of that for a larger one.
    """
    ranks, sizes = _compute_class_ranks(split.labels)
    is_selected = np.zeros(len(split), bool)
    is_selected[np.argsort(np.where(ranks == 0, 0, (ranks + 0.5) / sizes), kind="stable")[:count]] = True
    return split.select_rows(is_selected), split.select_rows(~is_selected)


def count_strata(split: Split) -> int:
    """Return the smallest `count` with which `select_stratified` includes every class."""
    return int(np.sum(_compute_class_ranks(split.labels)[0] == 0))


def _compute_class_ranks(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each sample's index in its class, and that class's size. A multi-label row is in its rarest."""
    if labels.ndim == 2:
        by_frequency = np.argsort(labels.sum(0), kind="stable")
        labels = np.where(labels.any(1), labels[:, by_frequency].argmax(1), labels.shape[1])
    sizes, order = np.bincount(labels), np.argsort(labels, kind="stable")
    ranks = np.empty(len(labels), int)
    ranks[order] = np.arange(len(labels)) - (np.cumsum(sizes) - sizes)[labels[order]]
    return ranks, sizes[labels]
