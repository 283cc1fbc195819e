"""A generated detection set, to try the analysis without any data."""

import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from ..utils.validation import validate_integer
from .dataset import to_coco_box

SIDE, CELL = 96, 32


def sample_detection_set(folder: str | Path, count: int = 400) -> Path:
    """Write `count` noisy `(96, 96)` images of discs and squares, from near black to bright, as a COCO set.

    The same arguments give the same files.

    Args:
        folder: The output directory. One with other files in it is refused.
        count: The number of images.

    Returns:
        The path of `folder`.

    Example:
        >>> sorted(path.name for path in gm.sample_detection_set("two", count=2).iterdir())
        ['0.png', '1.png', 'truth.json']
    """
    folder, random = Path(folder), np.random.default_rng(0)
    images, annotations = dict[str, Image.Image](), list[dict[str, object]]()
    for number in range(validate_integer("count", count)):
        canvas = Image.new("L", (SIDE, SIDE))
        draw = ImageDraw.Draw(canvas)
        for cell in random.choice((SIDE // CELL) ** 2, 4, replace=False):
            size, label = int(random.integers(14, 26)), int(random.integers(2))
            corner = np.array(divmod(cell, SIDE // CELL)) * CELL + random.integers(0, CELL - size, 2)
            shade = round(3 * 50 ** random.random())
            (draw.ellipse, draw.rectangle)[label]([*corner.tolist(), *(corner + size - 1).tolist()], shade)
            box = to_coco_box(number, label, np.hstack([corner, corner + size]))
            annotations.append({"id": len(annotations), **box})
        pixels = np.asarray(canvas) + random.normal(50, 16, (SIDE, SIDE))
        images[f"{number}.png"] = Image.fromarray(pixels.clip(0, 255).astype("uint8"))
    truth = json.dumps(
        {
            "images": [{"id": number, "file_name": name} for number, name in enumerate(images)],
            "categories": [{"id": 0, "name": "disc"}, {"id": 1, "name": "square"}],
            "annotations": annotations,
        }
    )
    path = folder / "truth.json"
    if path.exists() and path.read_bytes() == truth.encode():
        return folder
    if folder.exists() and any(folder.iterdir()):
        raise ValueError(f"{folder} already holds other files. Choose an empty directory.")
    folder.mkdir(parents=True, exist_ok=True)
    for name, image in images.items():
        image.save(folder / name)
    path.write_text(truth)
    return folder
