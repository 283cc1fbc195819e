"""Joining the rows of a label table to image files, and assigning them to splits."""

import os
import re
import unicodedata
from collections import defaultdict
from pathlib import Path

import numpy as np

from ...utils.validation import validate_choice
from ..image_files import FileTree, LabeledFiles, RelativePath, count_skipped_files, decode_files, list_tree
from ..memmap_writer import MemmapWriter
from ..source import Source, count_skipped, format_names
from ..split_names import assign_splits, get_split_role
from .file_index import FileIndex, split_path
from .label_columns import RowLabels, read_row_labels
from .table import Table, find_column, parse_table

OPTION_NAMES = ("column", "file_column", "multi_label")
SPLIT_HEADERS = ("split", "set", "subset", "partition", "usage")
MIN_REPEATED_SHARE = 0.05  # Of the images, for rows that repeat a file to mean several labels


def read_label_table(root: Path, specification: str, writer: MemmapWriter) -> Source:
    """Read the images under `root` with the labels that `FILE[:OPTION=VALUE]...` selects."""
    path, options = _parse_specification(root, specification)
    multi_label = None
    if "multi_label" in options:
        multi_label = (
            validate_choice("multi_label", options["multi_label"].lower(), ("true", "false")) == "true"
        )
    tree = list_tree(root)
    tree.other_files[:] = [file for file in tree.other_files if not _is_same_path(root.joinpath(*file), path)]
    table = parse_table(path, FileIndex(tree), options.get("file_column"))

    selected = [
        find_column(path, table.headers, name) for name in options.get("column", "").split(",") if name
    ]
    columns = [
        index
        for index, cells in enumerate(table.columns)
        if index not in (table.file_column, *selected) and not _is_row_number(table.headers[index], cells)
    ]
    split_column, row_splits = _find_split_column(table, columns)
    columns = [index for index in columns if index != split_column]
    row_labels = read_row_labels(table, selected or columns, bool(selected), multi_label)
    row_files = [_resolve_file(table, tree, row) for row in range(len(row_labels.names))]
    labels = _group_labels(table, row_files, row_labels, multi_label)
    splits = _group_splits(table, row_files, row_splits, set().union(*labels.values()))

    classes = _sort_classes(row_labels.classes or set().union(*labels.values()))
    is_multi_label = any(len(names) > 1 for names in labels.values())
    if is_multi_label and multi_label is False:
        raise ValueError(f"{path} gives some images several labels, but multi_label is false.")
    is_multi_label = is_multi_label or bool(multi_label)
    # Without a label, an image is a negative example of every class, unless its whole split has none.
    splits = {
        name: [file for file in files if labels[file] or is_multi_label]
        for name, files in splits.items()
        if any(labels[file] for file in files)
    }
    train, test = _select_splits(list(splits))
    if not train:
        raise ValueError(f"No image under {root} has a label in {path}.")

    def list_files(names: list[str]) -> LabeledFiles:
        files = [file for name in names for file in splits[name]]
        origin = f"the {format_names(names)} rows of {path.name}" if len(splits) > 1 else path.name
        return LabeledFiles(
            files, _encode_labels([labels[file] for file in files], classes, is_multi_label), origin
        )

    train_files, test_files = list_files(train), list_files(test)
    used = {*train_files.paths, *test_files.paths}
    unused_columns = [i for i in columns if i not in row_labels.columns and any(table.columns[i])]
    skipped = [
        *count_skipped("rows without an image", table.unmatched_cells),
        *count_skipped_files("images without a row", (file for file in tree.images if file not in labels)),
        *count_skipped_files(
            "images without a label or a split", (file for file in labels if file not in used)
        ),
        *count_skipped("columns", list(map(table.get_column_name, unused_columns))),
    ]
    return decode_files(tree, train_files, test_files if test else None, classes, skipped, writer)


def _parse_specification(root: Path, specification: str) -> tuple[Path, dict[str, str]]:
    """Return the table's path, which may be relative to `root`, and the options after it."""
    name, *pairs = re.split(rf":(?=(?:{'|'.join(OPTION_NAMES)})=)", specification)
    for path in (Path(name).expanduser(), root / name):
        if path.is_file():
            return path, dict(pair.split("=", 1) for pair in pairs)
    raise ValueError(
        f"`labels` must be a CSV file, perhaps followed by :OPTION=VALUE with {', '.join(OPTION_NAMES)}. "
        f"There is no file {name!r}."
    )


def _is_same_path(first: Path, second: Path) -> bool:
    return os.path.abspath(first) == os.path.abspath(second)


def _is_row_number(header: str, cells: list[str]) -> bool:
    """Return whether a column is the index that pandas and R write."""
    is_unnamed = not header or header.startswith("Unnamed:")
    return is_unnamed and all(map(str.isdigit, cells)) and len(set(cells)) == len(cells)


def _find_split_column(table: Table, columns: list[int]) -> tuple[int | None, list[str] | None]:
    """Return the column of split names, or of a flag such as fastai's `is_valid`, and each row's split."""
    for index in columns:
        header, cells = (
            table.headers[index].lower(),
            [unicodedata.normalize("NFKC", cell).lower() for cell in table.columns[index]],
        )
        values = set(cells) - {""}
        role = get_split_role(header) if header.startswith("is") else None
        if role and values <= {"true", "false", "1", "0"}:
            other_role = "test" if role == "train" else "train"
            return index, [role if cell in ("true", "1") else other_role for cell in cells]
        roles = {value: role for value in values if (role := get_split_role(value))}
        if 2 * len(roles) > len(values) or (roles and header in SPLIT_HEADERS):
            return index, [roles.get(cell, cell) for cell in cells]
    return None, None


def _resolve_file(table: Table, tree: FileTree, row: int) -> RelativePath:
    """Return the image of `row`. Its other cells and the table's path select among those of one name."""
    cell = table.columns[table.file_column][row]
    candidates = table.matches[cell]
    if len(candidates) > 1:
        parts, cells = split_path(cell), {column[row] for column in table.columns}
        row_roles, table_role = set(map(get_split_role, cells)) - {None}, get_split_role(table.path.stem)
        table_directory = os.path.abspath(table.path.parent)
        for is_preferred in (
            lambda file: split_path("/".join(file)) == parts,
            lambda file: parts[-1] in (file[-1], os.path.splitext(file[-1])[0]),
            lambda file: Path(os.path.abspath(tree.root), *file).is_relative_to(table_directory),
            lambda file: not cells.isdisjoint(file[:-1]),
            lambda file: not (row_roles or {table_role or ""}).isdisjoint(map(get_split_role, file[:-1])),
        ):
            candidates = list(filter(is_preferred, candidates)) or candidates
    if len(candidates) > 1:
        raise ValueError(
            f"{cell!r} in {table.path} may be {format_names(['/'.join(file) for file in candidates])}. "
            "Pass the directory of the labeled images as the data, or put paths in the table."
        )
    return candidates[0]


def _group_labels(
    table: Table, row_files: list[RelativePath], row_labels: RowLabels, multi_label: bool | None
) -> dict[RelativePath, frozenset[str]]:
    """Return the labels of each image, over all its rows."""
    labels: dict[RelativePath, frozenset[str]] = {}
    conflicts = set()
    for file, names in zip(row_files, row_labels.names, strict=True):
        if names and labels.get(file) and labels[file] != names:
            conflicts.add("/".join(file))
        labels[file] = labels.get(file, names) | names
    if (
        conflicts
        and not multi_label
        and (multi_label is False or len(conflicts) < MIN_REPEATED_SHARE * len(labels))
    ):
        raise ValueError(
            f"{table.path} has rows with different labels for {format_names(sorted(conflicts))}. Remove the "
            f"wrong rows or, for several labels per image, pass --labels '{table.path}:multi_label=true'"
        )
    return labels


def _group_splits(
    table: Table, row_files: list[RelativePath], row_splits: list[str] | None, classes: set[str]
) -> dict[str, list[RelativePath]]:
    """Return the sorted images of each split. Without `row_splits`, their directories name the splits."""

    def get_directory_role(file: RelativePath) -> str:
        roles = (get_split_role(part) for part in file[:-1] if part not in classes)
        return next(filter(None, roles), "train")

    file_splits: dict[RelativePath, str] = {}
    for row, file in enumerate(row_files):
        split = row_splits[row] if row_splits else get_directory_role(file)
        if file_splits.setdefault(file, split) != split:
            raise ValueError(
                f"{table.path} puts {'/'.join(file)!r} in two splits: {file_splits[file]!r}, {split!r}."
            )
    splits = defaultdict[str, list[RelativePath]](list)
    for file in sorted(file_splits):
        splits[file_splits[file]].append(file)
    return splits


def _select_splits(names: list[str]) -> tuple[list[str], list[str]]:
    """Return the training and test splits. If none is named for training, all but the test split train."""
    if "train" in names:
        return assign_splits(names)
    test = assign_splits(["train", *names])[1] if len(names) > 1 else []
    return [name for name in names if name not in test], test


def _sort_classes(names: set[str] | list[str]) -> list[str]:
    """Sort by value if all are integers, so that the ids 0 to K - 1 stay as they are."""
    is_numeric = all(re.fullmatch(r"-?\d+", name) for name in names)
    return sorted(sorted(set(names)), key=int if is_numeric else str)


def _encode_labels(labels: list[frozenset[str]], classes: list[str], is_multi_label: bool) -> np.ndarray:
    class_ids = {name: index for index, name in enumerate(classes)}
    if not is_multi_label:
        return np.array([class_ids[name] for (name,) in labels])
    matrix = np.zeros((len(labels), len(classes)), "uint8")
    for row, names in zip(matrix, labels, strict=True):
        row[[class_ids[name] for name in names]] = 1
    return matrix
