"""Parsing a label table: its delimiter, its header and the column of file names."""

import csv
import dataclasses
import io
import re
from pathlib import Path

from ..annotations.boxes import read_text
from ..image_files import RelativePath
from ..source import format_names
from .file_index import FileIndex, has_image_suffix

DELIMITERS = ",;\t| "
_FILE_HEADER = re.compile(r"file|image|img|path|photo|picture", re.IGNORECASE)
type Matches = dict[str, list[RelativePath]]


@dataclasses.dataclass(frozen=True)
class Table:
    """The rows of a table that name an image, by column. Short rows are padded with empty cells."""

    path: Path
    headers: list[str]  # "" for a column without one
    columns: list[list[str]]
    file_column: int
    matches: Matches  # The candidate images for the cells of `file_column`
    unmatched_cells: list[str]  # From `file_column`, in the other rows

    def get_column_name(self, index: int) -> str:
        return self.headers[index] or str(index + 1)

    def format_columns(self, indices: list[int]) -> str:
        return format_names(list(map(self.get_column_name, indices)), 10)


def find_column(path: Path, headers: list[str], name: str) -> int:
    """Return the index of the column with the header `name`, or with that number, counted from 1."""
    for names in ([header.casefold() for header in headers], [str(i + 1) for i in range(len(headers))]):
        if name.casefold() in names:
            return names.index(name.casefold())
    raise ValueError(f"{path} has no column {name!r}. It has: {format_names(headers, 20)}")


def parse_table(path: Path, index: FileIndex, file_column: str | None) -> Table:
    """Parse `path` with the delimiter that gives the most cells that name an image of `index`."""
    text = read_text(path)
    parsed = (_parse_columns(path, text, delimiter) for delimiter in DELIMITERS if delimiter in text)
    tables = ((columns, [index.match_cells(column) for column in columns]) for columns in parsed)
    columns, matches = max(tables, key=lambda table: max(map(len, table[1]), default=0), default=([], []))
    if not any(matches):
        raise ValueError(
            f"No row of {path} has both a label and the name of an image in the data directory. "
            f"It starts with {text[:100]!r}"
        )
    best = max(range(len(columns)), key=lambda i: (any(map(has_image_suffix, matches[i])), len(matches[i])))
    header_row = _find_header_row(columns, best, matches[best])
    headers = ["" if header_row is None else column[header_row] for column in columns]
    selected = (
        find_column(path, headers, file_column)
        if file_column
        else _select_file_column(path, headers, matches)
    )
    cells, matched_rows, unmatched_cells = columns[selected], [], []
    for row in range(0 if header_row is None else header_row + 1, len(cells)):
        if cells[row] in matches[selected]:
            matched_rows.append(row)
        else:
            unmatched_cells.append(cells[row])
    columns = [[column[row] for row in matched_rows] for column in columns]
    return Table(path, headers, columns, selected, matches[selected], unmatched_cells)


def _parse_columns(path: Path, text: str, delimiter: str) -> list[list[str]]:
    """Return the stripped cells by column, or no columns if `delimiter` does not divide most rows."""
    try:
        rows = list(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise ValueError(f"Cannot read {path} as CSV: {error}") from error
    rows = [cells for row in rows if any(cells := [cell.strip() for cell in row])]
    if 2 * sum(len(row) > 1 for row in rows) <= len(rows):
        return []
    return [[row[i] if i < len(row) else "" for row in rows] for i in range(max(map(len, rows)))]


def _find_header_row(columns: list[list[str]], file_column: int, matches: Matches) -> int | None:
    """Return the row before the first image that has the most names, and no file name or id."""
    cells, name_counts = columns[file_column], {}
    for row in range(next(row for row, cell in enumerate(cells) if cell in matches)):
        is_file = has_image_suffix(cells[row]) or re.search(r"\d", cells[row])
        filled = [column[row] for column in columns if column[row]]
        if not is_file and (len(filled) > 1 or not cells[row]):  # A title has one cell.
            name_counts[row] = sum(not cell.isdigit() for cell in filled)
    return max(name_counts, key=name_counts.__getitem__, default=None)


def _select_file_column(path: Path, headers: list[str], matches: list[Matches]) -> int:
    """Return the column of file names. Row numbers and class ids can also match numbered files."""
    candidates = [i for i, cells in enumerate(matches) if 2 * len(cells) > max(map(len, matches))]
    for is_preferred in (
        lambda i: any(map(has_image_suffix, matches[i])),
        lambda i: headers[i],
        lambda i: _FILE_HEADER.search(headers[i]),
        lambda i: any("/" in cell for cell in matches[i]),
    ):
        candidates = list(filter(is_preferred, candidates)) or candidates
    if len(candidates) > 1:
        names = [headers[i] or str(i + 1) for i in candidates]
        raise ValueError(
            f"In {path}, the columns {format_names(names)} all name images. Select one, as in "
            f"--labels '{path}:file_column={names[0]}'"
        )
    return candidates[0]
