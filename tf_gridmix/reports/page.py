"""A report as a list of blocks, which prints as text and renders as one HTML file."""

import base64
import dataclasses
import io
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure
from tabulate import tabulate


def escape_control_characters(text: str) -> str:
    """Return `text` with control characters escaped, so that a name cannot inject terminal sequences."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def format_number(value: float | None, spec: str) -> str:
    return "n/a" if value is None else format(value, spec)


def format_change(
    mean: float | None, interval: Sequence[float] | None, scale: float = 100, digits: int = 2
) -> str:
    """Format a signed difference with its interval, in points by default."""
    if mean is None:
        return "n/a"
    text = [f"{scale * value:+.{digits}f}" for value in (mean, *(interval or ()))]
    return f"{text[0]} ({text[1]} to {text[2]})" if interval else text[0]


def render_png(figure: Figure, dpi: int = 110) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer, format="png", dpi=dpi, metadata={"Software": None})
    return buffer.getvalue()


@dataclasses.dataclass
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    note: str = ""
    detail: bool = False  # Collapsed in the HTML report, and omitted from the terminal output.


@dataclasses.dataclass
class Figures:
    title: str
    items: Sequence[tuple[bytes, str]]  # PNG files with their captions
    note: str = ""


@dataclasses.dataclass
class Code:
    title: str
    text: str


@dataclasses.dataclass
class Page:
    title: str
    verdict: Sequence[str]
    blocks: Sequence[Table | Figures | Code] = ()

    def render_text(self) -> str:
        parts = [escape_control_characters(self.title)]
        for block in self.blocks:
            if isinstance(block, Table) and not block.detail:
                rows = [[escape_control_characters(str(cell)) for cell in row] for row in block.rows]
                parts += [tabulate(rows, block.header, disable_numparse=True), textwrap.fill(block.note, 100)]
        parts += [textwrap.fill(escape_control_characters(paragraph), 100) for paragraph in self.verdict]
        parts += [
            f"{b.title}:\n  {escape_control_characters(b.text)}" for b in self.blocks if isinstance(b, Code)
        ]
        return "\n\n".join(part for part in parts if part)

    def render_html(self, standalone: bool = True) -> str:
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True
        )
        environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
        return environment.get_template("page.html").render(page=self, standalone=standalone)


def build_setup_table(results: dict[str, Any]) -> Table:
    rows = [*results["settings"].items(), *results.get("versions", {}).items()]
    for earlier in results.get("earlier_versions", []):
        rows.append(("earlier versions", ", ".join(f"{name} {version}" for name, version in earlier.items())))
    return Table("Settings and versions", ["Name", "Value"], rows, detail=True)


class Result(Mapping[str, Any]):
    """A command's outcome: a mapping with the keys of `results.json`.

    It prints as the terminal table, and shows the report in a notebook. `folder` is where it was saved.
    """

    def __init__(self, results: dict[str, Any], page: Page, folder: Path | None) -> None:
        self._results, self.page, self.folder = results, page, folder

    def __getitem__(self, key: str) -> Any:
        return self._results[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def __repr__(self) -> str:
        return self.page.render_text()

    def _repr_html_(self) -> str:
        return self.page.render_html(standalone=False)
