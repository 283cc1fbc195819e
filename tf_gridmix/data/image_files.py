"""Decoding labeled image files into a `Source`."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..utils.parallel import map_parallel
from .images import SUFFIXES, UnreadableImageError, find_files, is_truncated, read_rgb
from .memmap_writer import SIZE_SAMPLE_COUNT, MemmapWriter
from .source import LabeledImages, Skipped, Source, count_skipped, format_names

MAX_UNREADABLE_SHARE = 0.01
type RelativePath = tuple[str, ...]


class LabeledFiles(NamedTuple):
    paths: list[RelativePath]
    labels: np.ndarray  # (N,) class ids or (N, K) rows of 0 and 1
    origin: str


@dataclasses.dataclass(frozen=True)
class FileTree:
    """The files under `root` that are not hidden, in sorted order."""

    root: Path
    images: list[RelativePath]
    other_files: list[RelativePath]


def list_tree(root: Path) -> FileTree:
    tree = FileTree(root, [], [])
    for path in find_files(root, ("",)):
        is_image = path.name.lower().endswith(SUFFIXES)
        (tree.images if is_image else tree.other_files).append(path.parts[len(root.parts) :])
    return tree


def count_skipped_files(reason: str, paths: Iterable[RelativePath]) -> list[Skipped]:
    """Return a record for `paths` whose examples come from different top-level directories, if they can."""
    groups = defaultdict[RelativePath, list[str]](list)
    for path in paths:
        groups[path[:-1][:1]].append("/".join(path))
    names = [group[0] for group in groups.values()] + [
        name for group in groups.values() for name in group[1:]
    ]
    return count_skipped(reason, names)


def decode_files(
    tree: FileTree,
    train: LabeledFiles,
    test: LabeledFiles | None,
    classes: list[str],
    skipped: list[Skipped],
    writer: MemmapWriter,
) -> Source:
    """Decode both splits. Up to `MAX_UNREADABLE_SHARE` of the files may be unreadable, and are counted."""
    file_count = len(train.paths) + (len(test.paths) if test else 0)
    errors: dict[RelativePath, UnreadableImageError] = {}

    def decode_file(path: RelativePath) -> tuple[np.ndarray, bool] | UnreadableImageError:
        try:
            image = read_rgb(tree.root.joinpath(*path))
        except UnreadableImageError as error:
            return error
        return writer.resize_image(np.asarray(image)), is_truncated(image)

    def decode_split(files: LabeledFiles) -> LabeledImages:
        truncated: list[str] = []

        def iterate_samples() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            results = map_parallel(decode_file, files.paths, 64)
            for path, label, result in zip(files.paths, files.labels, results, strict=True):
                if isinstance(result, UnreadableImageError):
                    errors[path] = result
                    if len(errors) > MAX_UNREADABLE_SHARE * file_count:
                        raise ValueError(
                            f"{result}. Over {MAX_UNREADABLE_SHARE:.0%} of the {file_count:,} images are "
                            "unreadable: repair or remove them."
                        ) from result
                    continue
                if result[1]:
                    truncated.append("/".join(path))
                yield result[0], label

        images, labels = writer.write_samples(iterate_samples(), len(files.paths))
        note = f" (truncated JPEGs decoded: {len(truncated)}, such as {truncated[0]!r})" if truncated else ""
        return LabeledImages(images, labels, files.origin + note)

    if writer.size is None:
        sizes: list[tuple[int, ...]] = []
        for path in train.paths[:: len(train.paths) // SIZE_SAMPLE_COUNT + 1]:
            with suppress(UnreadableImageError):
                sizes.append(read_rgb(tree.root.joinpath(*path)).size[::-1])
        writer.choose_size(sizes)
    train_images = decode_split(train)
    if train.labels.ndim == 1 and len(lost_ids := np.setdiff1d(train.labels, train_images.labels)):
        raise ValueError(
            f"No training image of class {format_names([classes[i] for i in lost_ids])} is readable."
        )
    test_images = decode_split(test) if test else None
    skipped = [
        *skipped,
        *count_skipped_files("unreadable images", errors),
        *count_skipped_files("files that are not images", tree.other_files),
    ]
    return Source(tree.root.resolve().name, train_images, test_images, classes, skipped)
