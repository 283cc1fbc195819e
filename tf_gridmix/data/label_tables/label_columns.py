"""Finding the label columns of a table, and the class names in each of its rows."""

import re
import unicodedata
from collections import Counter
from typing import NamedTuple

from ..source import format_names
from ..split_names import split_words
from .table import Table

_LABEL_HEADER = re.compile(
    r"(\w+ )?(label|class|classe|category|categorie|target|tag|genre|breed|species|diagnosis|dx)s?"
    r"( ?(id|name|idx|index)s?)?"
)
_PLURAL_HEADER = re.compile(r"(label|classe|categorie|tag|genre|attribute)s|_ids", re.IGNORECASE)
_MISSING = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL"}
_BOOLEANS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
_FLOAT = re.compile(r"-?\d+(\.\d+([eE][-+]\d+)?|[eE][-+]\d+)")
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")


class RowLabels(NamedTuple):
    names: list[frozenset[str]]  # For each row
    columns: list[int]  # Those that were read
    classes: list[str] | None = None  # If there is a column for each


def read_row_labels(
    table: Table, columns: list[int], is_selected: bool, multi_label: bool | None
) -> RowLabels:
    """Read the labels from all `columns` if `is_selected`, and else from those of them that hold labels."""
    cells = {index: _normalize_cells(table.columns[index]) for index in columns}
    if not is_selected:
        columns = _select_columns(table, cells)
    if len(columns) > 1 and all(_is_indicator(cells[index]) for index in columns):
        classes = [table.headers[index] or str(position) for position, index in enumerate(columns)]
        names = [
            frozenset(name for name, cell in zip(classes, row, strict=True) if _BOOLEANS.get(cell.lower()))
            for row in zip(*(cells[index] for index in columns), strict=True)
        ]
        return RowLabels(names, columns, classes)
    values = {cell for index in columns for cell in cells[index]} - {""}
    names_by_value = _split_values(table, columns, values, multi_label) | {"": frozenset[str]()}
    _validate_class_names(table, set().union(*names_by_value.values()))
    rows = zip(*(cells[index] for index in columns), strict=True)
    return RowLabels([frozenset().union(*(names_by_value[cell] for cell in row)) for row in rows], columns)


def _normalize_cells(cells: list[str]) -> list[str]:
    """Return the cells in NFKC, with single spaces, `3.0` as `3`, and missing values as empty."""
    normalized = {}
    for cell in set(cells):
        text = " ".join(unicodedata.normalize("NFKC", cell).split())
        if _FLOAT.fullmatch(text) and float(text).is_integer():
            text = str(int(float(text)))
        normalized[cell] = "" if text in _MISSING else text
    return [normalized[cell] for cell in cells]


def _is_indicator(cells: list[str]) -> bool:
    values = {cell.lower() for cell in set(cells)}
    return values == {"1", "-1"} or values <= {*_BOOLEANS, ""}


def _is_category(cells: list[str]) -> bool:
    """Return whether `cells` could be class names: words that each fill several rows."""
    values = set(cells) - {""}
    return 1 < len(values) <= len(cells) / 4 and not any(map(_NUMBER.fullmatch, values))


def _select_columns(table: Table, cells: dict[int, list[str]]) -> list[int]:
    headers = table.headers
    columns = [index for index in cells if any(cells[index]) or (headers[index] and len(cells) == 1)]
    if not columns:
        raise ValueError(f"{table.path} has no labels beside its file names.")
    named = [index for index in columns if _LABEL_HEADER.fullmatch(" ".join(split_words(headers[index])))]
    indicators = [
        index for index in cells if _is_indicator(cells[index]) and (headers[index] or index in columns)
    ]
    if len(set(indicators) & set(columns)) > 1 and set(named) < set(indicators) and len(named) != 1:
        others = {index: cells[index] for index in columns if index not in indicators}
        _validate_indicators(table, others)
        if categories := [index for index in others if _is_category(others[index])]:
            raise _create_column_error(table, categories + indicators)
        return indicators
    candidates = named or columns
    # A row may continue past the header, or fill columns such as label_1 and label_2.
    trailing = [index for index in columns if index > candidates[0]]
    is_ragged = trailing and not all(cells[trailing[-1]]) and not any(headers[i] for i in trailing)
    if is_ragged:
        return [candidates[0], *trailing]
    if len(candidates) == 1 or (named and len({tuple(split_words(headers[i])) for i in named}) == 1):
        return candidates
    # Ids beside their names
    pairings = set(zip(*(cells[index] for index in candidates), strict=True))
    if all(len(set(cells[index])) == len(pairings) for index in candidates):
        return [min(candidates, key=lambda index: all(map(_NUMBER.fullmatch, set(cells[index]) - {""})))]
    raise _create_column_error(table, candidates)


def _create_column_error(table: Table, candidates: list[int]) -> ValueError:
    return ValueError(
        f"In {table.path}, the labels may be in any of the columns {table.format_columns(candidates)}. "
        f"Select one or several, as in --labels '{table.path}:column={table.get_column_name(candidates[0])}'"
    )


def _validate_indicators(table: Table, other_columns: dict[int, list[str]]) -> None:
    """Raise if one of `other_columns` is a class's column with a few invalid cells."""
    for index, cells in other_columns.items():
        invalid_cells = [cell for cell in cells if not _is_indicator([cell])]
        if 4 * len(invalid_cells) < len(cells):
            raise ValueError(
                f"In {table.path}, the column {table.get_column_name(index)!r} holds 0 and 1, but also "
                f"{format_names(sorted(set(invalid_cells)))}. Correct those cells, or list the label "
                f"columns, as in --labels '{table.path}:column=A,B'"
            )


def _split_values(
    table: Table, columns: list[int], values: set[str], multi_label: bool | None
) -> dict[str, frozenset[str]]:
    """Return the class names in each of the distinct cell `values`."""
    whole = {value: frozenset([value]) for value in values}
    if multi_label is False:
        return whole
    if all(value[0] + value[-1] in ("[]", "()", "{}") for value in values):  # Python or JSON lists
        item = re.compile(r""" *(?:'([^']*)'|"([^"]*)"|([^,'"]+))""")
        names = {value: ["".join(groups).strip() for groups in item.findall(value[1:-1])] for value in values}
        return {value: frozenset(filter(None, names[value])) for value in values}
    separator = next((character for character in "|;, " if any(character in value for value in values)), None)
    if separator is None:
        return whole
    parts = {value: frozenset(filter(None, map(str.strip, value.split(separator)))) for value in values}
    is_list = (
        multi_label
        or separator in "|;"
        or _is_list(set(parts.values()), separator, table.headers[columns[0]])
    )
    if is_list is None:
        example = min(value for value in values if separator in value)
        raise ValueError(
            f"In {table.path}, {example!r} may be one class or several. Select a reading with "
            f"--labels '{table.path}:multi_label=false' or '{table.path}:multi_label=true'"
        )
    return parts if is_list else whole


def _is_list(combinations: set[frozenset[str]], separator: str, header: str) -> bool | None:
    """Return whether cells such as `haze road` list classes, unlike `polar bear`, or None if ambiguous."""
    counts = Counter(part for combination in combinations for part in combination)
    single_parts = {part for combination in combinations if len(combination) == 1 for part in combination}
    if single_parts == set(counts) or all(part.isdigit() for part in counts):
        return True
    if max(counts.values()) == 1:
        return False
    is_plural, is_recombined = bool(_PLURAL_HEADER.search(header)), len(combinations) > len(counts)
    subset_count = sum(any(each - {part} in combinations for part in each) for each in combinations)
    if (is_plural and subset_count and is_recombined) or (separator == "," and (is_plural or is_recombined)):
        return True
    is_nested = 3 * subset_count >= len(combinations)
    return None if is_recombined or is_plural or is_nested or separator == "," else False


def _validate_class_names(table: Table, names: set[str]) -> None:
    if fractions := sorted(
        name for name in names if _NUMBER.fullmatch(name) and not name.lstrip("+-").isdigit()
    ):
        raise ValueError(
            f"The labels in {table.path} must be classes, not fractions: {format_names(fractions)}"
        )
    counts = Counter(name.casefold() for name in names if len(name) > 1)  # 'A' and 'a' can be two characters.
    if variants := sorted((name for name in names if counts[name.casefold()] > 1), key=str.casefold):
        raise ValueError(
            f"Classes in {table.path} differ only in case: {format_names(variants)}. Use one spelling."
        )
