"""Boxes as a reader found them, before they are joined to images."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np

MAX_FILE_BYTES = 2 * 2**30
BOX_FORMATS = [
    f"{prefix}{name}" for prefix in ("", "rel_") for name in ("xyxy", "xywh", "center_xywh", "yxyx")
]

type FormatName = Literal["COCO", "COCO results", "Ultralytics", "VOC", "CVAT", "YOLO", "CSV", "arrays"]


@dataclasses.dataclass
class Annotations:
    """Truth or predictions. `image` and `label` index into `images` and `classes`."""

    source: str
    format_name: FormatName
    images: list[str]  # Paths, ids or indices, as `image_key` says.
    classes: list[str]  # Ids if `has_class_ids`, and else names.
    image: np.ndarray
    label: np.ndarray
    boxes: np.ndarray  # (N, 4), in `box_format`
    box_format: str
    scores: np.ndarray | None = None
    crowd: np.ndarray | None = None
    difficult: np.ndarray | None = None
    image_key: Literal["name", "id", "index"] = "name"
    has_class_ids: bool = False
    names: dict[str, str] = dataclasses.field(default_factory=dict)  # The class name of each id.
    sizes: np.ndarray | None = None  # (len(images), 2): the declared width and height, or 0
    aliases: list[str] | None = None  # Second names for `images`, tried when the first finds no file.
    image_ids: list[str] | None = None  # The ids by which a COCO results list refers to `images`.
    splits: list[str] | None = None  # For each image, the split in its annotation file's path.
    notes: list[str] = dataclasses.field(default_factory=list)  # For the report.


@dataclasses.dataclass(frozen=True)
class ReaderOptions:
    """What the user says about a source of boxes.

    Attributes:
        names: Class names by id, which replace those in files beside the source.
        default_names: Class names by id, for a source that has no consistent names of its own.
        box_format: The format of boxes in memory, and of a table's `x`, `y`, `width` and `height`.
        is_legacy: Whether to read as release 0.1.0 did, in order to extend its studies: VOC corners are
            continuous, repeated YOLO rows are kept, and YOLO truth covers every image.
    """

    names: dict[str, str] = dataclasses.field(default_factory=dict)
    default_names: dict[str, str] = dataclasses.field(default_factory=dict)
    box_format: str | None = None
    is_legacy: bool = False


def encode_categories(values: Sequence[object]) -> tuple[list[str], np.ndarray]:
    """Return the distinct values as text, and the index of each value among them."""
    texts: dict[str, int] = {}
    indices = {value: texts.setdefault(str(value), len(texts)) for value in dict.fromkeys(values)}
    return list(texts), np.fromiter(map(indices.__getitem__, values), int, len(values))


def to_corners(boxes: np.ndarray, box_format: str) -> np.ndarray:
    """Convert `(N, 4)` boxes in one of `BOX_FORMATS` to left, top, right, bottom, at the same scale."""
    first, second = boxes[:, :2], boxes[:, 2:]
    match box_format.removeprefix("rel_"):
        case "center_xywh":
            return np.hstack([first - second / 2, first + second / 2])
        case "xywh":
            return np.hstack([first, first + second])
        case "yxyx":
            return boxes[:, [1, 0, 3, 2]]
    return boxes


def compute_polygon_corners(coordinates: Sequence[float]) -> list[float]:
    """Return the bounding rectangle of the polygon `x1, y1, x2, y2, ...`."""
    x, y = coordinates[::2], coordinates[1::2]
    return [min(x), min(y), max(x), max(y)]


def merge_annotations(source: str, parts: Sequence[Annotations]) -> Annotations:
    """Concatenate files of one format that name their images. Ids are kept where the files agree on them."""
    if len(parts) == 1:
        return parts[0]

    def concatenate_field(name: str) -> np.ndarray | None:
        arrays = [getattr(part, name) for part in parts]
        return None if any(array is None for array in arrays) else np.concatenate(arrays)

    first = parts[0]
    if len({(part.box_format, part.image_key, part.has_class_ids) for part in parts}) > 1:
        raise ValueError(f"The {first.format_name} files in {source} have different layouts. Pass one file.")
    names = {key: name for part in parts for key, name in part.names.items()}
    keeps_ids = all(part.names.items() <= names.items() for part in parts)
    class_keys = [[key if keeps_ids else part.names[key] for key in part.classes] for part in parts]
    classes, label = encode_categories(
        [keys[index] for keys, part in zip(class_keys, parts, strict=True) for index in part.label.tolist()]
    )
    starts = np.cumsum([0, *(len(part.images) for part in parts[:-1])])
    return dataclasses.replace(
        first,
        source=source,
        images=[name for part in parts for name in part.images],
        classes=classes,
        image=np.concatenate([part.image + start for part, start in zip(parts, starts, strict=True)]),
        label=label,
        boxes=np.concatenate([part.boxes for part in parts]),
        scores=concatenate_field("scores"),
        crowd=concatenate_field("crowd"),
        difficult=concatenate_field("difficult"),
        sizes=concatenate_field("sizes"),
        has_class_ids=first.has_class_ids and keeps_ids,
        names=names if keeps_ids else {},
        image_ids=[key for part in parts for key in part.image_ids or ()] or None,
        splits=[split for part in parts for split in part.splits or ()] or None,
        notes=[note for part in parts for note in part.notes],
    )


def check_size(path: Path) -> Path:
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise ValueError(f"{path} has {size:,} bytes, which exceeds the limit of {MAX_FILE_BYTES:,}.")
    return path


def read_text(path: Path) -> str:
    try:
        return check_size(path).read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from None


def read_prefix(path: Path) -> str:
    """Return the start of a file of unknown type, to recognise its format."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(4096)
