"""The labeled images that a reader returns, before they are split, and the record of what it skipped."""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import numpy as np

MAX_EXAMPLES = 3


class Skipped(TypedDict):
    """Inputs that were left out for one reason."""

    reason: str
    count: int
    examples: list[str]


class LabeledImages(NamedTuple):
    images: np.ndarray  # (N, H, W, C)
    labels: np.ndarray  # N ids, names or rows of 0 and 1
    origin: str  # The directories, keys or splits that they come from


class Source(NamedTuple):
    name: str
    train: LabeledImages
    test: LabeledImages | None
    class_names: list[str] | None = None
    skipped: Sequence[Skipped] = ()


def count_skipped(reason: str, names: Sequence[object], count: int | None = None) -> list[Skipped]:
    """Return one record with the first `names` as examples, or none if `count`, by default theirs, is 0."""
    count = len(names) if count is None else count
    return (
        [Skipped(reason=reason, count=count, examples=list(map(str, names[:MAX_EXAMPLES])))] if count else []
    )


def format_names(names: Sequence[object], limit: int = 5) -> str:
    """Return the first `limit` names, quoted so that control characters are escaped."""
    remainder = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(repr(str(name)) for name in names[:limit]) + remainder
