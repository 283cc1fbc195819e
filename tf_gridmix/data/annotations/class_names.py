"""Class names by id: from the user, or from the files that an export keeps beside its labels."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from ..images import is_hidden
from .boxes import ReaderOptions, read_text

YAML_SUFFIXES = (".yaml", ".yml")
NAME_LISTS = ("classes.txt", "labels.txt", "names.txt", "_darknet.labels")

type ClassNames = str | Path | Sequence[str] | Mapping[Any, str]


def resolve_class_names(names: ClassNames | None) -> dict[str, str]:
    """Return names by id, from a file, a list that counts from 0, or a mapping."""
    if not isinstance(names, str | Path):
        pairs = names.items() if isinstance(names, Mapping) else enumerate(() if names is None else names)
        return {str(key): str(name) for key, name in pairs}
    if not (names_by_id := read_names(Path(names))):
        raise ValueError(f"{names} holds no class names.")
    return names_by_id


def read_dataset_yaml(path: Path) -> dict[str, Any]:
    """Return the content of a YOLO data set's YAML file, or an empty dict for any other YAML file."""
    text = read_text(path)
    if "names" not in text and "train" not in text:
        return {}
    try:
        content = yaml.load(text, yaml.BaseLoader)  # All text: a class may be called "no" or "007".
    except yaml.YAMLError as error:
        if "names" not in text:
            return {}
        raise ValueError(f"{path} is not valid YAML: {error}") from None
    return content if isinstance(content, dict) else {}


def read_names(path: Path) -> dict[str, str]:
    """Return class names by id, from a YAML file with `names` or a file with one name a line."""
    if path.suffix.lower() in YAML_SUFFIXES:
        names = read_dataset_yaml(path).get("names")
        return resolve_class_names(names) if isinstance(names, list | dict) else {}
    lines = [line.strip() for line in read_text(path).rstrip().splitlines()]
    if "" in lines:
        raise ValueError(f"{path}, line {lines.index('') + 1}: a blank line makes the later ids ambiguous.")
    return resolve_class_names(lines)


def iterate_metadata_files(directory: Path) -> Iterator[list[Path]]:
    """Yield the YAML files and name lists in `directory`, and then in each of the two above it."""
    for parent in [directory.absolute(), *directory.absolute().parents][:3]:
        yield sorted(
            path
            for path in parent.iterdir()
            if (name := path.name.lower()).endswith((*YAML_SUFFIXES, ".names")) or name in NAME_LISTS
            if not is_hidden(name) and path.is_file()
        )


def find_names(directory: Path, options: ReaderOptions) -> dict[str, str]:
    """Return the class names that `options` give, or else those nearest to `directory`."""
    if options.names:
        return options.names
    for paths in iterate_metadata_files(directory):
        names_by_file = {path: names for path in paths if (names := read_names(path))}
        if len({frozenset(names.items()) for names in names_by_file.values()}) == 1:
            return next(iter(names_by_file.values()))
        if names_by_file and options.default_names:
            break
        if names_by_file:
            files = " and ".join(map(str, names_by_file))
            raise ValueError(f"{files} name the classes differently. Select one with --names.")
    return options.default_names
