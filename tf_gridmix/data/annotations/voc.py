"""Pascal VOC XML, with one file for each image."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from .boxes import Annotations, ReaderOptions, encode_categories
from .xml_files import parse_number, parse_xml

_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


def _find_number(element: ElementTree.Element, path: str, default: float | None = None) -> float:
    return parse_number(f"<{path}>", element.findtext(path), default)


def _parse_object(element: ElementTree.Element) -> tuple[str, bool, list[float]]:
    name, flag = ((element.findtext(tag) or "").strip() for tag in ("name", "difficult"))
    if not name:
        raise ValueError("an <object> has no <name>")
    if flag.lower() not in _FLAGS:
        raise ValueError(f"<difficult> must be 0 or 1, and is {flag!r}")
    # The path starts at the object, so that it never selects the box of a <part>.
    corners = [_find_number(element, f"bndbox/{tag}") for tag in ("xmin", "ymin", "xmax", "ymax")]
    return name, _FLAGS[flag.lower()], corners


def read_voc(source: Path, files: list[Path], options: ReaderOptions) -> Annotations:
    objects, image, sizes, aliases = [], [], [], []
    for index, path in enumerate(files):
        root = parse_xml(path)
        try:
            if root.tag != "annotation":
                raise ValueError(f"its root is <{root.tag}>, not <annotation>")
            image_objects = [_parse_object(element) for element in root.iter("object")]
            sizes.append([_find_number(root, f"size/{side}", 0) for side in ("width", "height")])
        except ValueError as error:
            raise ValueError(f"{path} is not valid Pascal VOC: {error}") from None
        objects += image_objects
        image += [index] * len(image_objects)
        aliases.append((root.findtext("filename") or "").strip())
    classes, label = encode_categories([name for name, _, _ in objects])
    corners = np.array([corners for _, _, corners in objects], float).reshape(-1, 4)
    if options.is_legacy or (corners < 1).any() or (corners % 1).any():
        note = "VOC corners are read as continuous, since the set has a corner of 0 or a fraction."
    else:
        corners[:, :2] -= 1
        note = "VOC corners are read as 1-based and inclusive, as the VOC development kit defines them."
    return Annotations(
        str(source),
        "VOC",
        # The file's own name comes first, since <filename> goes stale when files are renamed.
        [str(path.absolute()) for path in files],
        classes,
        np.array(image, int),
        label,
        corners,
        "xyxy",
        difficult=np.array([difficult for _, difficult, _ in objects], bool),
        sizes=np.array(sizes),
        aliases=aliases,
        notes=[note],
    )
