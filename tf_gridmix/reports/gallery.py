"""The picture that `preview` draws."""

import dataclasses
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from .page import render_png

BOX_COLORS = ("yellow", "cyan", "lime", "red")


@dataclasses.dataclass
class Gallery:
    """A picture that displays itself in a notebook."""

    png: bytes = dataclasses.field(repr=False)

    def _repr_png_(self) -> bytes:
        return self.png

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.open(io.BytesIO(self.png)).convert("RGB").save(path, quality=90)


def draw_gallery(batches: Mapping[str, dict[str, Any]], names: list[str]) -> Gallery:
    """Draw one column per titled batch, and one row per image. A box's colour is that of its label."""
    figure = Figure((2.0 * len(batches), 1.78 * len(names) + 0.25), layout="constrained")
    grid = figure.subplots(len(names), len(batches), squeeze=False)
    for column, (title, batch) in zip(grid.T, batches.items(), strict=True):
        column[0].set_title(title)
        for row, axes in enumerate(column):
            image, label, boxes = batch["images"][row], batch["labels"][row], batch["bounding_boxes"]
            axes.imshow(image, extent=(0, image.shape[1], image.shape[0], 0))
            axes.set(xticks=[], yticks=[], frame_on=False)
            for corners, box_label in zip(boxes["boxes"][row], boxes["labels"][row], strict=True):
                if box_label >= 0:
                    color = BOX_COLORS[box_label % len(BOX_COLORS)]
                    axes.add_patch(
                        Rectangle(corners[:2], *(corners[2:] - corners[:2]), fill=False, color=color)
                    )
            weights = [f"{label[i]:.2f} {names[i][:18]}" for i in np.argsort(-label) if label[i] >= 0.005]
            axes.set_xlabel("\n".join(weights), parse_math=False, fontsize=9)
    return Gallery(render_png(figure))
