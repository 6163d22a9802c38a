"""The data model of the study's report, its number formats, and the writer of its files."""

import base64
import json
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, StrictUndefined
from matplotlib.figure import Figure

from sips_up.evaluation.spreadsheets import write_csv_rows
from sips_up.experiments.common import group_by, write_results
from sips_up.recognition.result import format_json_line

FORMAT_VERSION = 1
Row = dict[str, Any]


class Cell(NamedTuple):
    """One cell of a `ReportTable`."""

    text: str
    annotation: str = ""  # shown in small type below `text`
    is_highlighted: bool = False


class ReportTable(NamedTuple):
    """A table of the HTML report. `groups` maps a heading to its rows; a row's first cell is its label."""

    caption: str
    header: Sequence[str]
    groups: dict[str, list[list[Cell]]]
    is_collapsed: bool = False  # whether only the caption shows until it is clicked


class ReportFigure(NamedTuple):
    """A figure of the HTML report, which is also saved as `name`.png."""

    name: str
    caption: str
    figure: Figure


@dataclass
class Section:
    """One section of the report."""

    title: str
    description: str  # the opening paragraph
    findings: list[str] = field(default_factory=list)  # sentences computed from `tables`
    tables: dict[str, list[Row]] = field(default_factory=dict)  # written to results.json, and each to a CSV file
    exhibits: list[ReportTable | ReportFigure] = field(default_factory=list)


def format_fraction(value: float, sign: str = "", digits: int = 2) -> str:
    """Return `value` with `digits` decimals and no leading zero; `sign="+"` always shows the sign.

    NaN gives "–", and either infinity "∞".
    """
    if not math.isfinite(value):
        return "–" if math.isnan(value) else "∞"
    return re.sub(r"\b0\.", ".", f"{value:{sign}z.{digits}f}").replace("-", "−")


def format_number(value: float) -> str:
    """Return `value` with three significant digits, but between zero and three decimals; "–" if it is not finite."""
    if not math.isfinite(value):
        return "–"
    digits = 2 - math.floor(math.log10(value)) if value > 0 else 0
    return f"{value:,.{min(max(digits, 0), 3)}f}"


def join_items(items: Iterable[str]) -> str:
    """Return `items` joined by semicolons, or "none" if there are none."""
    return "; ".join(items) or "none"


def group_by_fields(rows: Sequence[Row], *keys: str) -> dict[tuple[Any, ...], list[Row]]:
    """Return `rows` grouped by the tuple of their values for `keys`."""
    return group_by(rows, lambda row: tuple(row[key] for key in keys))


def write_report(output_directory: Path, metadata: Row, sections: dict[str, Section]) -> None:
    """Write `metadata` and `sections` to `output_directory` as results.json, CSV and PNG files, and report.html."""
    results: Row = {"format": FORMAT_VERSION, **metadata}
    images = {}
    for name, section in sections.items():
        results[name] = {"findings": section.findings, **section.tables}
        for table_name, rows in section.tables.items():
            write_csv_rows(rows, output_directory / f"{table_name}.csv")
        for exhibit in section.exhibits:
            if isinstance(exhibit, ReportFigure):
                exhibit.figure.savefig(path := output_directory / f"{exhibit.name}.png")
                images[exhibit.name] = base64.b64encode(path.read_bytes()).decode()
    write_results(output_directory, json.loads(format_json_line(results)))  # non-finite values become null
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    template = environment.from_string(Path(__file__).with_name("report.html").read_text(encoding="utf-8"))
    html = template.render(metadata=metadata, sections=sections, images=images)
    (output_directory / "report.html").write_text(html, encoding="utf-8")
