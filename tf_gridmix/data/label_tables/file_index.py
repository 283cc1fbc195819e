"""Finding the image that a cell of a label table names."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile

from ..image_files import FileTree, RelativePath
from ..images import SUFFIXES


def split_path(text: str) -> RelativePath:
    """Return the parts of a path with either separator, in NFC."""
    parts = unicodedata.normalize("NFC", text).replace("\\", "/").split("/")
    return tuple(part for part in parts if part not in ("", ".", ".."))


def has_image_suffix(text: str) -> bool:
    return text.lower().endswith(SUFFIXES)


def _create_key(parts: RelativePath) -> str:
    """Return a key that ignores case, and the leading zeros that spreadsheets remove from numbers."""
    return "/".join([*parts[:-1], re.sub(r"^0*(\d+)(\.0)?$", r"\1", parts[-1])]).casefold() if parts else ""


class FileIndex:
    """Maps each trailing part of an image's absolute path, with or without its suffix, to the image."""

    def __init__(self, tree: FileTree) -> None:
        self._images = defaultdict[str, list[RelativePath]](list)
        root = split_path(os.path.abspath(tree.root))[-2:]
        for path in tree.images:
            *directories, name = root + split_path("/".join(path))
            for start in range(len(directories) + 1):
                for variant in (name, os.path.splitext(name)[0]):
                    self._images[_create_key((*directories[start:], variant))].append(path)

    def match_cells(self, cells: Iterable[str]) -> dict[str, list[RelativePath]]:
        """Return the candidate images for each cell that has any.

        Leading directories that all paths share may be missing here, as in a table from another machine.
        """
        paths = {cell: split_path(cell) for cell in set(cells)}
        directories = [path[:-1] for path in paths.values() if len(path) > 1]
        shared_depth = sum(
            1 for _ in takewhile(lambda parts: len(set(parts)) == 1, zip(*directories, strict=False))
        )
        matches = {}
        for start in range(shared_depth + 1):
            keys = {cell: _create_key(path[start:]) for cell, path in paths.items()}
            if matches := {cell: self._images[key] for cell, key in keys.items() if key in self._images}:
                break
        return matches
