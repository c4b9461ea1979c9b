"""What a workload puts in its report, as plain data. The report draws it and knows no workload.

A workload saves its sections with `write_sections`. The verdict and the table of metrics come from
its `Result`.
"""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter

from trainshed.files.atomic import write_atomically
from trainshed.runs.directory import RunDir

Role = Literal["model", "opponent", "other", "actual"]
Values = Sequence[float | None]


class Line(BaseModel):
    label: str
    y: Values
    role: Role = "other"
    x: Sequence[float] | None = None  # its own, where it has values at only some of the chart's


class Band(BaseModel):
    label: str
    low: Values
    high: Values


class Lines(BaseModel):
    kind: Literal["lines"] = "lines"
    title: str
    x: Sequence[float] | Sequence[datetime]
    lines: Sequence[Line]
    band: Band | None = None
    x_label: str = ""
    percent: bool = False
    level: float | None = None  # a horizontal line to compare with
    mark: float | None = None  # a vertical one
    gapless: bool = False  # times are spaced evenly, as on a price chart


class Bars(BaseModel):
    kind: Literal["bars"] = "bars"
    title: str
    labels: Sequence[str]
    values: Values
    percent: bool = False


class Span(BaseModel):
    row: str
    label: str
    start: float | datetime
    end: float | datetime


class Spans(BaseModel):
    kind: Literal["spans"] = "spans"
    title: str = ""
    spans: Sequence[Span]


class Dots(BaseModel):
    """Texts in `x` are categories, in the order of their first appearance."""

    kind: Literal["dots"] = "dots"
    title: str
    x: Sequence[float] | Sequence[str]
    y: Sequence[float]
    marked: Sequence[bool]  # these stand out
    percent: bool = False


Chart = Annotated[Lines | Bars | Spans | Dots, Field(discriminator="kind")]


class Card(BaseModel):
    """A picture with a few labelled texts under it."""

    title: str
    jpeg: Annotated[str, Field(pattern=r"^[A-Za-z0-9+/=]*$")] = ""  # base64; empty for none
    texts: Sequence[tuple[str, str]] = ()  # label and text; the first stands out
    verbatim: bool = False  # keep the texts' line breaks and spaces


class Table(BaseModel):
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    text: bool = False  # its cells are words, which wrap, and not figures


class Section(BaseModel):
    """A heading, a few sentences, charts side by side, a table, and a gallery of cards."""

    name: Annotated[str, Field(pattern=r"^[a-z0-9_]+$")]  # the charts become plots/NAME.png
    title: str
    text: str = ""
    charts: Sequence[Chart] = ()
    table: Table | None = None
    cards: Sequence[Card] = ()
    is_drawn: bool = False  # plots/NAME.png holds its charts already


_SECTIONS = TypeAdapter(list[Section])


def write_sections(run: RunDir, sections: list[Section]) -> None:
    write_atomically(_file(run), _SECTIONS.dump_json(sections))


def read_sections(run: RunDir) -> list[Section]:
    return _SECTIONS.validate_json(_file(run).read_bytes()) if _file(run).exists() else []


def copied_sections(source: RunDir, run: RunDir, names: Sequence[str]) -> list[Section]:
    """Another run's sections with their plots, which take long to draw."""
    sections = [section for section in read_sections(source) if section.name in names]
    for section in sections:
        section.is_drawn = (plot := source.plots / f"{section.name}.png").exists()
        if section.is_drawn:
            write_atomically(run.plots / plot.name, plot.read_bytes())
    return sections


def _file(run: RunDir) -> Path:
    return run.plots / "sections.json"
