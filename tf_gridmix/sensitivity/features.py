"""The six features of a true box."""

import numpy as np

from .matching import compute_areas

FEATURES = ("brightness", "clarity", "area", "aspect_ratio", "marginalization", "overlap")
CELLS_PER_CHUNK = 2**21


def measure_photometry(luma: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Return brightness and clarity, as `(N, 2)`, of boxes that have an area and lie inside the image."""
    size = np.array(luma.shape[::-1])
    starts = np.minimum(np.rint(corners[:, :2]), size - 1)
    stops = np.maximum(np.rint(corners[:, 2:]), starts + 1)
    windows = np.hstack([starts, stops]).astype(int).tolist()
    values = [_measure_crop(luma[top:bottom, left:right]) for left, top, right, bottom in windows]
    return np.array(values).reshape(-1, 2)


def _measure_crop(crop: np.ndarray) -> tuple[float, float]:
    """Return the mean, and the Laplacian's variance over the interior, which excludes the box's outline."""
    (height, width), pixels = crop.shape, crop.astype("int16")
    mean = int(np.add.reduce(np.add.reduce(pixels, 0, "int32"), dtype="int64")) / crop.size
    if min(height, width) < 3:
        return mean, 0.0
    # A flat array vectorises however narrow the box is. The two outer columns wrap, and are dropped.
    flat = pixels.ravel()
    laplacian = flat[width:-width] * -4
    for start in (0, width - 1, width + 1, 2 * width):
        laplacian += flat[start : start + len(laplacian)]
    # Each row is summed in float32, and the rows in float64.
    rows = laplacian.astype("float32").reshape(-1, width)[:, 1:-1]
    total, squares = (
        np.add.reduce(np.vecdot(rows, x), dtype=float) for x in (np.ones(width - 2, "float32"), rows)
    )
    return mean, max(0.0, squares / rows.size - (total / rows.size) ** 2)


def measure_geometry(corners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return area, aspect ratio and marginalization as `(N, 3)`, given each box's image size."""
    width, height = (corners[:, 2:] - corners[:, :2]).T
    from_centre = np.hypot(*(corners[:, :2] + corners[:, 2:] - sizes).T) / np.hypot(*sizes.T)
    return np.stack([width * height / sizes.prod(1), width / height, from_centre], 1)


def measure_overlap(corners: np.ndarray) -> np.ndarray:
    """Return the share of each of one image's boxes that the union of the others covers."""
    if len(corners) < 2:
        return np.zeros(len(corners))
    # The boxes' edges cut the image into cells, each of which is wholly in or out of every box.
    xs, ys = np.sort(corners[:, ::2], None), np.sort(corners[:, 1::2], None)
    (left, right), (top, bottom) = (
        np.searchsorted(xs, corners[:, ::2].T),
        np.searchsorted(ys, corners[:, 1::2].T),
    )
    widths, heights = xs[1:] - xs[:-1], ys[1:] - ys[:-1]
    covered, step = np.zeros(len(corners)), max(1, CELLS_PER_CHUNK // len(xs))
    for start in range(0, len(heights), step):
        band = heights[start : start + step]
        upper, lower = (np.minimum(np.maximum(edge - start, 0), len(band)) for edge in (top, bottom))
        edges = np.zeros((len(band) + 1, len(xs)), "int32")
        np.add.at(edges, (np.concatenate([upper, lower]), np.concatenate([left, right])), 1)
        np.add.at(edges, (np.concatenate([upper, lower]), np.concatenate([right, left])), -1)
        shared = (edges.cumsum(0).cumsum(1)[:-1, :-1] > 1) * band[:, None] * widths
        total = np.zeros(edges.shape)
        total[1:, 1:] = shared.cumsum(0).cumsum(1)
        covered += total[lower, right] - total[lower, left] - (total[upper, right] - total[upper, left])
    return (covered / compute_areas(corners)).clip(0, 1).round(7)  # Rounded, so that 0 and 1 tie exactly.
