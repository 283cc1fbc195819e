"""Reading a directory tree in which each class is a directory."""

import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .image_files import FileTree, LabeledFiles, RelativePath, count_skipped_files, decode_files, list_tree
from .memmap_writer import MemmapWriter
from .source import Source, format_names
from .split_names import assign_splits, get_split_role

TOP_LEVEL = "top-level"  # The value of `labels` that makes each top-level directory a class
_UNLABELED_NAME = re.compile(
    r"(?<![a-z])(pred(ict\w*)?|unlabell?ed|unsup\w*|inference|samples?)(?![a-z])", re.I
)
_UNSUPPORTED_SUFFIXES = (
    ".dcm",
    ".nii",
    ".nii.gz",
    ".jxl",
    ".svg",
    ".exr",
    ".dng",
    ".cr2",
    ".cr3",
    ".nef",
    ".arw",
)
_TABLE_HINT = "If the labels are in a table, pass it with --labels FILE.csv."


class _Directory(NamedTuple):
    """A directory with the images at any depth below it."""

    path: RelativePath
    images: list[RelativePath]

    @property
    def name(self) -> str:
        return "/".join(self.path) + "/"


type _Directories = dict[str, _Directory]


class _SplitDirectory(NamedTuple):
    name: str
    classes: _Directories


def read_directory(root: Path, is_top_level: bool, writer: MemmapWriter) -> Source:
    """Read `CLASS/`, `SPLIT/CLASS/` or `CLASS/SPLIT/`, with any wrapper directories around them."""
    tree = list_tree(root)
    directory = _Directory((), tree.images)
    directory = directory if is_top_level else _remove_wrappers(directory)
    if not (children := _list_children(directory)):
        raise ValueError(
            f"Found no images in class directories, such as {root / 'cat' / '1.jpg'}. {_TABLE_HINT}"
        )
    splits = None if is_top_level else _find_splits(root, children)
    train, test = splits or (
        [_SplitDirectory("/".join((root.resolve().name, *directory.path, "")), children)],
        [],
    )
    _validate_class_formats(tree, train)
    classes = sorted({name for split in train + test for name in split.classes})
    train_files, test_files = _list_files(train, classes), _list_files(test, classes)
    used = {*train_files.paths, *test_files.paths}
    skipped = count_skipped_files(
        "images outside the class directories that are used",
        (path for path in tree.images if path not in used),
    )
    return decode_files(tree, train_files, test_files if test else None, classes, skipped, writer)


def _list_children(directory: _Directory) -> _Directories:
    depth, images = len(directory.path), defaultdict[str, list[RelativePath]](list)
    for path in directory.images:
        if len(path) > depth + 1:
            images[path[depth]].append(path)
    return {name: _Directory((*directory.path, name), paths) for name, paths in images.items()}


def _remove_wrappers(directory: _Directory, classes: Collection[str] = ()) -> _Directory:
    """Descend while there is only one subdirectory with images, and it is not one of `classes`."""
    while len(children := _list_children(directory)) == 1 and not any(name in classes for name in children):
        (directory,) = children.values()
    return directory


def _find_classes(directory: _Directory, known_classes: Collection[str] = ()) -> _SplitDirectory:
    directory = _remove_wrappers(directory, known_classes)
    return _SplitDirectory(directory.name, _list_children(directory))


def _find_splits(
    root: Path, children: _Directories
) -> tuple[list[_SplitDirectory], list[_SplitDirectory]] | None:
    """Return the training and test directories, or None if `children` are the classes."""
    contents = {name: _find_classes(child).classes for name, child in children.items()}
    roles = {name: role for name in children if (role := get_split_role(name))}
    other_names = [name for name in children if name not in roles and not _UNLABELED_NAME.search(name)]
    training_classes = {key for name in roles if roles[name] == "train" for key in contents[name]}
    if training_classes and not all(map(get_split_role, training_classes)):
        splits = {name: _find_classes(children[name], training_classes) for name in roles}
        held_out = [splits[name] for name in roles if roles[name] != "train"]
        if len(other_names) > len(held_out) and not any(training_classes & set(s.classes) for s in held_out):
            name = next(name for name in roles if roles[name] == "train" and contents[name])
            raise ValueError(
                f"In {root}, {name!r} may be the training split, or a class like "
                f"{format_names(other_names)}. For the split, pass {root.joinpath(*children[name].path)} as "
                f"the data, or name the held-out directory 'test'. For classes, pass --labels {TOP_LEVEL}."
            )
        return _select_splits(root, splits)
    subdirectories = {name: _list_children(child) for name, child in children.items()}
    if _is_class_first(subdirectories):
        splits = {key: _SplitDirectory(f"*/{key}/", {}) for names in subdirectories.values() for key in names}
        for name, directories in subdirectories.items():
            for key, directory in directories.items():
                splits[key].classes[name] = directory
        return _select_splits(root, splits)
    if len(set(roles.values())) > 1 and len(roles) > len(other_names):
        raise ValueError(
            f"In {root}, {format_names(list(roles))} look like splits, but there is no training split with "
            f"class directories. {_TABLE_HINT} If they are classes, pass --labels {TOP_LEVEL}."
        )
    shared = sorted(set.intersection(*map(set, contents.values())))
    if len(shared) > 1 and 2 * len(shared) > min(map(len, contents.values())):
        raise ValueError(
            f"In {root}, the classes may be {format_names(list(children))}, or the directories in each of "
            f"them: {format_names(shared)}. For the former, pass --labels {TOP_LEVEL}. For the latter, pass "
            "one of the outer directories as the data, or name them 'train' and 'test'."
        )
    return None


def _is_class_first(subdirectories: dict[str, _Directories]) -> bool:
    """Return whether every class has a training directory, and mostly splits as its subdirectories."""
    roles = [list(map(get_split_role, names)) for names in subdirectories.values()]
    return all("train" in each and 2 * each.count(None) < len(each) for each in roles)


def _select_splits(
    root: Path, splits: dict[str, _SplitDirectory]
) -> tuple[list[_SplitDirectory], list[_SplitDirectory]]:
    """Return the training and test directories. Those without classes hold unlabeled images."""
    train, test = assign_splits(name for name in splits if splits[name].classes)
    for role in ("train", "validation", "test"):
        if len(names := [name for name in train + test if get_split_role(name) == role]) > 1:
            raise ValueError(
                f"In {root}, {format_names(names)} may be parts of one {role} split, or alternatives. "
                f"Merge them, or name the one to use {role!r}."
            )
    return [splits[name] for name in train], [splits[name] for name in test]


def _validate_class_formats(tree: FileTree, splits: list[_SplitDirectory]) -> None:
    """Raise if a class would be missing because all its images have a format that cannot be read."""
    directories = {directory.path for split in splits for directory in split.classes.values()}
    for parent in {path[:-1] for path in directories}:
        for path in tree.other_files:
            is_in_class = len(path) > len(parent) + 1 and path[: len(parent)] == parent
            is_image = path[-1].lower().endswith(_UNSUPPORTED_SUFFIXES)
            if is_in_class and is_image and path[: len(parent) + 1] not in directories:
                raise ValueError(
                    f"The class {path[len(parent)]!r} has only images in unsupported formats, such as "
                    f"{tree.root.joinpath(*path)}. Convert them to PNG, or remove the directory."
                )


def _list_files(splits: list[_SplitDirectory], classes: list[str]) -> LabeledFiles:
    class_ids = {name: index for index, name in enumerate(classes)}
    samples = [
        (path, class_ids[name])
        for split in splits
        for name, directory in split.classes.items()
        for path in directory.images
    ]
    origin = " + ".join(split.name for split in splits)
    return LabeledFiles([path for path, _ in samples], np.array([label for _, label in samples]), origin)
