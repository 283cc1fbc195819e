"""The split of each image of a detection set."""

import functools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..split_names import get_split_role
from .boxes import read_text
from .class_names import YAML_SUFFIXES, iterate_metadata_files, read_dataset_yaml
from .image_sources import FileImageSource


def get_split_name(parts: Sequence[str]) -> str:
    """Return the last part of a path that names a split, or an empty string."""
    return next(filter(get_split_role, reversed(parts)), "")


def list_directory_splits(names: Sequence[str]) -> list[str]:
    """Return the split that the directories in each image's relative path name."""
    get_split = functools.cache(lambda directory: get_split_name(directory.split("/")))
    return [get_split(name.rpartition("/")[0]) for name in names]


def read_listed_splits(source: Path, image_source: FileImageSource) -> dict[int, str]:
    """Return splits by image index, from VOC's `ImageSets/Main` or a YOLO YAML file beside the truth."""
    root, splits = source.absolute() if source.is_dir() else source.absolute().parent, dict[int, str]()
    for split, path in list(_iterate_voc_lists(root)) or _iterate_yaml_entries(root):
        if path.is_dir():
            prefix = os.path.abspath(path) + os.sep
            files = enumerate(image_source.paths)
            splits |= {index: split for index, file in files if os.path.abspath(file).startswith(prefix)}
        else:
            indices = (image_source.find_index(line.strip()) for line in read_text(path).splitlines())
            splits |= {index: split for index in indices if index is not None}
    return splits


def _iterate_voc_lists(root: Path) -> Iterator[tuple[str, Path]]:
    directory = (root.parent if root.name == "Annotations" else root) / "ImageSets" / "Main"
    paths = {path.stem.lower(): path for path in directory.glob("*.txt")}
    # A later list overrides an earlier one. Lists such as `cat_train.txt` label a class, and are no splits.
    for name in ("trainval", "train", "val", "valid", "validation", "test"):
        if name in paths:
            yield name.replace("trainval", "train"), paths[name]


def _iterate_yaml_entries(root: Path) -> Iterator[tuple[str, Path]]:
    paths = (path for paths in iterate_metadata_files(root) for path in paths if path.suffix in YAML_SUFFIXES)
    for path in paths:
        if "train" not in (content := read_dataset_yaml(path)):
            continue
        for split in ("train", "val", "test"):
            entries = content.get(split) or []
            for entry in entries if isinstance(entries, list) else [entries]:
                # Exports write `../train/images`, or a path on another machine: try ever shorter suffixes.
                parts = [part for part in str(entry).replace("\\", "/").split("/") if part.strip(".")]
                candidates = (path.parent.joinpath(*parts[start:]) for start in range(len(parts)))
                if existing := next(filter(Path.exists, candidates), None):
                    yield split, existing
        return
