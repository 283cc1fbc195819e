"""CSV with a header, and one row for each box."""

import csv
import io
import itertools
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .boxes import Annotations, ReaderOptions, encode_categories, read_prefix, read_text

MAX_TITLE_ROWS = 20
# Column names in order of priority, in lower case and without separators.
_COLUMN_NAMES = {
    "file": "filename file imagename imagepath filepath image path",
    "image_id": "imageid",
    "class": "classname categoryname labelname class label category name classid categoryid labelid",
    "score": "score confidence conf probability",
    "crowd": "iscrowd isgroupof",
    "difficult": "difficult ignore",
    "left": "xmin x1 left xtl",
    "top": "ymin y1 top ytl",
    "right": "xmax x2 right xbr",
    "bottom": "ymax y2 bottom ybr",
    "centre_x": "xcenter xcentre centerx centrex cx",
    "centre_y": "ycenter ycentre centery centrey cy",
    "x": "x bboxx",
    "y": "y bboxy",
    "width": "bboxwidth bboxw w width",
    "height": "bboxheight bboxh h height",
}
_BOX_COLUMNS = {
    "xyxy": ("left", "top", "right", "bottom"),
    "xywh": ("left", "top", "width", "height"),
    "center_xywh": ("centre_x", "centre_y", "width", "height"),
    "unknown": ("x", "y", "width", "height"),
}
_FLAGS = {"": False, "0": False, "false": False, "no": False, "1": True, "true": True, "yes": True}
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")


class _Header(NamedTuple):
    delimiter: str
    row_index: int
    names: list[str]
    columns: dict[str, int]  # The index of each key of `_COLUMN_NAMES` that is present.
    box_format: str


def _find_header(text: str) -> _Header | None:
    for delimiter in ",;\t|":
        lines = itertools.islice(io.StringIO(text), MAX_TITLE_ROWS)
        for row_index, line in enumerate(lines):
            names = [
                re.sub(r"[\W_]", "", cell.lower()) for cell in next(csv.reader([line], delimiter=delimiter))
            ]
            columns = {
                key: names.index(present[0])
                for key, aliases in _COLUMN_NAMES.items()
                if (present := [alias for alias in aliases.split() if alias in names])
            }
            formats = [name for name, keys in _BOX_COLUMNS.items() if columns.keys() >= set(keys)]
            # Beside one far corner, `width` and `height` may be the image's, and a column is missing.
            is_complete = formats and ("right" in columns) == ("bottom" in columns)
            if is_complete and "class" in columns and columns.keys() & {"file", "image_id"}:
                return _Header(delimiter, row_index, names, columns, formats[0])
    return None


def is_box_table(path: Path) -> bool:
    return _find_header(read_prefix(path)) is not None


class _Table:
    """The rows below a header, with typed access to their columns."""

    def __init__(self, path: Path) -> None:
        self.path, text = path, read_text(path)
        if (header := _find_header(text)) is None:
            raise ValueError(
                f"{path} needs a header such as 'file_name,class,xmin,ymin,xmax,ymax,score'. "
                f"Its first line is {text.lstrip().partition('\n')[0][:80]!r}."
            )
        self.header, self.columns = header, header.columns
        used_names = [header.names[index] for index in header.columns.values()]
        if duplicates := [name for name in used_names if header.names.count(name) > 1]:
            raise ValueError(f"{path} has more than one column named {duplicates[0]!r}.")
        lines = itertools.islice(io.StringIO(text), header.row_index + 1, None)
        reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
        self.rows: list[list[str]] = []
        self.line_numbers: list[int] = []
        for row in reader:
            line_number = reader.line_num + header.row_index + 1
            if any(cell.strip() for cell in row[len(header.names) :]):
                raise ValueError(f"{path}, line {line_number}: the row has more fields than the header.")
            if any(cell.strip() for cell in row):
                self.rows.append(row + [""] * (len(header.names) - len(row)))
                self.line_numbers.append(line_number)
        # Beside a column of class ids, such as `class`, a column of names has priority.
        for name in filter(header.names.__contains__, _COLUMN_NAMES["class"].split()):
            if not all(
                row[header.names.index(name)].strip().replace(".", "").isdecimal() for row in self.rows
            ):
                self.columns["class"] = header.names.index(name)
                break

    def get_texts(self, key: str) -> list[str]:
        return [row[self.columns[key]].strip() for row in self.rows]

    def select_rows(self, mask: list[bool]) -> None:
        self.rows = list(itertools.compress(self.rows, mask))
        self.line_numbers = list(itertools.compress(self.line_numbers, mask))

    def create_error(self, key: str, row_index: int, expected: str) -> ValueError:
        column = self.columns[key]
        return ValueError(
            f"{self.path}, line {self.line_numbers[row_index]}: {self.header.names[column]} must be "
            f"{expected}, and is {self.rows[row_index][column]!r}."
        )

    def get_names(self, key: str) -> list[str]:
        if "" in (texts := self.get_texts(key)):
            raise self.create_error(key, texts.index(""), "a name or an id")
        return texts

    def parse_flags(self, key: str) -> np.ndarray | None:
        if key not in self.columns:
            return None
        flags = [_FLAGS.get(text.lower().removesuffix(".0")) for text in self.get_texts(key)]
        if None in flags:
            raise self.create_error(key, flags.index(None), "0 or 1")
        return np.array(flags, bool)

    def parse_numbers(self, keys: tuple[str, ...]) -> np.ndarray:
        """Return `(N, len(keys))` numbers. A comma is a decimal mark unless it may separate thousands."""
        columns = [self.get_texts(key) for key in keys]
        texts = list(itertools.chain(*columns))
        has_decimal_comma = not any("." in text for text in texts) and not all(
            _THOUSANDS.fullmatch(text) for text in texts if "," in text
        )
        values = np.empty((len(keys), len(self.rows)))
        for key, column, output in zip(keys, columns, values, strict=True):
            for row_index, text in enumerate(column):
                try:
                    number = float((text.replace(",", ".") if has_decimal_comma else text).removesuffix("%"))
                except ValueError:
                    raise self.create_error(key, row_index, "a number without separators") from None
                output[row_index] = number / 100 if text.endswith("%") else number
        return values.T


def read_table(path: Path, scored: bool, options: ReaderOptions) -> Annotations:
    try:
        table = _Table(path)
    except csv.Error as error:
        raise ValueError(f"{path} is not valid CSV: {error}") from None
    if scored and "score" not in table.columns:
        raise ValueError(f"{path} has no 'score' or 'confidence' column. Is it the truth?")
    image_column = "file" if "file" in table.columns else "image_id"
    images, image = encode_categories(table.get_names(image_column))
    # A row without coordinates lists an image that has no boxes.
    box_columns = _BOX_COLUMNS[box_format := table.header.box_format]
    has_box = [any(cells) for cells in zip(*map(table.get_texts, box_columns), strict=True)]
    table.select_rows(has_box)
    image, sizes = image[np.array(has_box, bool)], None
    if box_format == "xyxy" and {"width", "height"} <= set(table.header.names):
        sizes = _collect_image_sizes(table, image, len(images))
    boxes = table.parse_numbers(box_columns)
    if box_format == "unknown":
        if options.box_format is None:
            raise ValueError(
                f"In {path}, x and y may be a box's top left corner or its centre. "
                "Select one with --box-format xywh or --box-format center_xywh."
            )
        box_format = options.box_format.removeprefix("rel_")
    is_relative = bool(boxes.max(initial=0) < 1.5 and (boxes % 1).any())
    class_keys = [re.sub(r"^(\d+)\.0$", r"\1", key) for key in table.get_names("class")]
    classes, label = encode_categories(class_keys)
    return Annotations(
        str(path),
        "CSV",
        images,
        classes,
        image,
        label,
        boxes,
        "rel_" * is_relative + box_format,
        scores=table.parse_numbers(("score",))[:, 0] if scored else None,
        crowd=table.parse_flags("crowd"),
        difficult=table.parse_flags("difficult"),
        image_key="name" if image_column == "file" or not scored else "id",
        has_class_ids=all(key.isdecimal() for key in classes),
        names=options.names or options.default_names,
        sizes=sizes,
    )


def _collect_image_sizes(table: _Table, image: np.ndarray, image_count: int) -> np.ndarray | None:
    """Return the images' sizes, which `width` and `height` are beside corners, unless they are the boxes'."""
    corners, row_sizes = np.hsplit(table.parse_numbers((*_BOX_COLUMNS["xyxy"], "width", "height")), [4])
    if (abs(corners[:, 2:] - corners[:, :2] - row_sizes) <= 1).all():
        return None
    sizes = np.zeros((image_count, 2))
    sizes[image] = row_sizes
    return sizes
