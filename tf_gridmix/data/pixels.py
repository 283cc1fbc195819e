"""Checks on the axis order and the value range of image arrays."""

import numpy as np

from .source import LabeledImages

MAX_USUAL_CHANNELS = 4
MAX_SCALE_RATIO = 4
MIN_NEGATIVE_SHARE = 0.1
SAMPLE_VALUE_COUNT = 2**21


def is_channels_first(shape: tuple[int, ...]) -> bool:
    """Return whether the shape of one image is `(C, H, W)`, such as `(3, 24, 32)` or `(13, 64, 64)`."""
    if len(shape) != 3 or shape[2] <= MAX_USUAL_CHANNELS or shape[0] == shape[1]:
        return False
    return shape[0] <= MAX_USUAL_CHANNELS or shape[0] < shape[1] == shape[2]


def validate_same_format(first: LabeledImages, second: LabeledImages) -> None:
    """Raise if two splits differ in image shape, or were evidently scaled or centred differently."""
    if len(set(shapes := [split.images.shape[1:] for split in (first, second)])) > 1:
        raise ValueError(f"The images of {first.origin} and of {second.origin} differ in shape: {shapes}")
    samples = [_sample_values(split.images) for split in (first, second)]
    # One outlier changes the maximum, and sparse images the mean, so both must differ.
    maxima, means = ([statistic(np.abs(sample)) for sample in samples] for statistic in (np.max, np.mean))
    is_rescaled = all(max(pair) > MAX_SCALE_RATIO * min(pair) for pair in (maxima, means))
    negative_shares = [np.mean(sample < 0) for sample in samples]
    if is_rescaled or (min(negative_shares) == 0 and max(negative_shares) > MIN_NEGATIVE_SHARE):
        ranges = [f"{sample.min():.4g} to {sample.max():.4g}" for sample in samples]
        raise ValueError(
            f"Pixel values range from {ranges[0]} in {first.origin}, but from {ranges[1]} in "
            f"{second.origin}. Scale all splits in the same way."
        )


def _sample_values(images: np.ndarray) -> np.ndarray:
    """Return evenly spaced images, since a set may be sorted by class."""
    count = max(32, SAMPLE_VALUE_COUNT // images[0].size)
    return np.asarray(images[:: len(images) // count + 1], "float32")
