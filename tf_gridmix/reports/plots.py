"""The layout that all plots share."""

import math
from typing import Any

from matplotlib.figure import Figure


def create_panels(
    count: int, columns: int = 3, height: float = 2.9, **options: Any
) -> tuple[Figure, list[Any]]:
    """Return a figure of the page's width with `count` axes."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Figure((min(9.6, 4.8 * columns), height * rows), layout="constrained")
    grid = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for axes in grid[count:]:
        axes.remove()
    for axes in grid[:count]:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.3)
    return figure, grid[:count]
