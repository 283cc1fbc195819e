"""CVAT's own XML, "CVAT for images 1.1", with one file for all images."""

import math
import re
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from .boxes import Annotations, compute_polygon_corners, encode_categories, read_prefix
from .xml_files import parse_number, parse_xml

_SHAPE_ATTRIBUTES = {
    "box": ("xtl", "ytl", "xbr", "ybr"),
    "ellipse": ("cx", "cy", "rx", "ry"),
    "mask": ("left", "top", "width", "height"),
}


def is_cvat_file(path: Path) -> bool:
    return bool(re.search(r"<annotations[\s>]", read_prefix(path)))


def _parse_shape(shape: ElementTree.Element) -> list[float]:
    """Return the corners of the shape's axis-aligned bounding rectangle."""
    if shape.tag == "polygon":
        points = re.split("[,;]", shape.get("points", ""))
        return compute_polygon_corners([parse_number("points", text) for text in points])
    values = np.array([parse_number(name, shape.get(name)) for name in _SHAPE_ATTRIBUTES[shape.tag]])
    first, second = values[:2], values[2:]
    if shape.tag == "mask":
        return [*first, *(first + second)]
    angle = math.radians(parse_number("rotation", shape.get("rotation"), 0))
    rotation = abs(np.array([[math.cos(angle), math.sin(angle)], [math.sin(angle), math.cos(angle)]]))
    if shape.tag == "box":
        centre, half_size = (first + second) / 2, rotation @ (second - first) / 2
    else:
        centre, half_size = first, np.linalg.norm(rotation * second, axis=1)
    return [*(centre - half_size), *(centre + half_size)]


def read_cvat(path: Path) -> Annotations:
    root = parse_xml(path)
    if root.find("track") is not None:
        raise ValueError(f"{path} holds video tracks. Export it as 'CVAT for images 1.1'.")
    images, sizes, image, names, corners, skipped = [], [], [], [], [], Counter[str]()
    for index, element in enumerate(root.findall("image")):
        images.append(element.get("name", "").strip())
        try:
            sizes.append([parse_number(side, element.get(side), 0) for side in ("width", "height")])
            for shape in element:
                if shape.tag not in (*_SHAPE_ATTRIBUTES, "polygon"):
                    skipped[shape.tag] += 1
                    continue
                if not shape.get("label"):
                    raise ValueError(f"a <{shape.tag}> has no label")
                image.append(index)
                names.append(shape.get("label"))
                corners.append(_parse_shape(shape))
        except ValueError as error:
            raise ValueError(f"{path}, image {images[-1]}: {error}") from None
    classes, label = encode_categories(names)
    return Annotations(
        str(path),
        "CVAT",
        images,
        classes,
        np.array(image, int),
        label,
        np.array(corners, float).reshape(-1, 4),
        "xyxy",
        sizes=np.array(sizes).reshape(-1, 2),
        notes=[f"Skipped <{tag}> elements in {path}: {count:,}." for tag, count in skipped.items()],
    )
