"""The Monash archive's `.tsf` files: a header of @ lines, then `attribute:...:value,value,...`."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import chain, takewhile

import numpy as np
import polars as pl

from trainshed.errors import UserError
from trainshed.files.limits import MB
from trainshed.files.parts import Part
from trainshed.tables.sheet import LINE, SAMPLE_ROWS, NoTable, Sheet

_STEPS = {"yearly": "1y", "quarterly": "3mo", "monthly": "1mo", "weekly": "1w", "daily": "1d"}
_STEPS |= {"hourly": "1h", "half_hourly": "30m", "minutely": "1m"}
_VALUES_A_CHUNK = 500_000


def is_tsf(part: Part) -> bool:
    return all(re.search(rb"(?mi)^@" + word, part.head) for word in (rb"attribute ", rb"data\s"))


def open_tsf(part: Part) -> Sheet:
    """One value a row: the attributes, `time` and `value`."""
    above = takewhile(lambda line: line.lower() != "@data", (line for _, line in _lines(part)))
    header = [line.split() for line in above]
    attributes = [words[1:3] for words in header if words[0].lower() == "@attribute"]
    if any(len(each) < 2 for each in attributes):
        raise NoTable(f"{part.label} has an @attribute without a name and a type.")
    stated = next((words[-1] for words in header if words[0].lower() == "@frequency"), None)
    step = _step(stated, part.label) if stated else None

    def chunks(
        columns: Sequence[str] | None, size: int = _VALUES_A_CHUNK
    ) -> Iterator[pl.DataFrame]:
        rows, count = [], 0
        for number, line in _lines(part):
            if not line.startswith("@"):
                rows.append(_row(line, attributes, f"{part.label}, line {number}") | {LINE: number})
                count += line.count(",") + 1
            if count >= size:
                yield _long(rows, step, columns)
                rows, count = [], 0
        if rows:
            yield _long(rows, step, columns)

    if (first := next(chunks(None, 1), None)) is None:
        raise NoTable(f"{part.label} has a header but no series.")
    sample = first.drop(LINE).head(SAMPLE_ROWS)
    return Sheet(part.name, part.label, sample, chunks, [sample.columns], {"format": "tsf"})


def _lines(part: Part) -> Iterator[tuple[int, str]]:
    """Numbered, and without comments. One series may run to many megabytes."""
    number, rest = 0, list[str]()
    for piece in chain(part.decoded(4 * MB), "\n"):
        *whole, last = piece.split("\n")
        for text in whole:
            number, line, rest = number + 1, "".join([*rest, text]).strip(), []
            if line and not line.startswith("#"):
                yield number, line
        rest.append(last)


def _step(frequency: str, label: str) -> str:
    if match := re.fullmatch(r"(\d{1,4})_(second|minute|hour|day|week)s?", frequency):
        return match[1] + match[2][0]
    if frequency not in _STEPS:
        raise UserError(
            f"{label}: @frequency {frequency} is unknown. Write one of {', '.join(_STEPS)} or the "
            "like of 10_minutes, or delete that line to count steps."
        )
    return _STEPS[frequency]


def _row(line: str, attributes: list[list[str]], place: str) -> dict[str, object]:
    *cells, values = line.split(":")
    if len(cells) != len(attributes):
        raise UserError(
            f"{place} should have {len(attributes)} attributes and then its values, with colons "
            "between them. Mend that line."
        )
    row: dict[str, object] = {}
    for (name, kind), cell in zip(attributes, cells, strict=True):
        if kind != "date":
            row["series" if name == "series_name" else name] = cell
            continue
        try:
            row["time"] = datetime.strptime(cell, "%Y-%m-%d %H-%M-%S")
        except ValueError:
            raise UserError(f"{place}: write {cell[:40]!r} like 2024-01-31 09-30-00.") from None
    return row | {"value": values}


def _long(
    rows: list[dict[str, object]], step: str | None, columns: Sequence[str] | None
) -> pl.DataFrame:
    frame = pl.DataFrame(rows).with_columns(pl.col("value").str.split(","))
    if "series" not in frame:
        frame = frame.with_columns(series=pl.col(LINE).cast(pl.String))
    steps = pl.Series(np.concatenate([np.arange(n) for n in frame["value"].list.len()]))
    frame = frame.explode("value")
    time = _later(frame["time"], steps, step) if step and "time" in frame else steps
    frame = frame.with_columns(time=time)
    return frame if columns is None else frame.select(LINE, *columns)


def _later(starts: pl.Series, steps: pl.Series, step: str) -> pl.Series:
    """A series that starts on a month's last day stays on last days."""
    unit = step.lstrip("0123456789")
    times = starts.dt.offset_by((steps * int(step.removesuffix(unit))).cast(pl.String) + unit)
    return (
        times.dt.month_end().zip_with(starts == starts.dt.month_end(), times)
        if unit == "mo"
        else times
    )
