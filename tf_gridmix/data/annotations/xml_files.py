"""Parsing that the two XML formats share."""

import math
from pathlib import Path
from xml.etree import ElementTree

from .boxes import check_size


def parse_xml(path: Path) -> ElementTree.Element:
    """Return the root element of a file, with namespaces removed from the tags."""
    try:
        root = ElementTree.fromstring(check_size(path).read_bytes().lstrip())
    except (ElementTree.ParseError, LookupError) as error:
        raise ValueError(f"{path} is not valid XML: {error}") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
    return root


def parse_number(name: str, text: str | None, default: float | None = None) -> float:
    """Return the finite number in the element or attribute `name`, or `default` if `text` is empty."""
    text = (text or "").strip()
    try:
        value = float(text) if text or default is None else default
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"{name} must be a number, and is {text!r}")
    return value
