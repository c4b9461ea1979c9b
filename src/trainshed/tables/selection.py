"""`data.sheet` and `data.where`: which tables of a file are read, and which of their rows."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import polars as pl

from trainshed.errors import UserError, some, suggest
from trainshed.tables.cards import hide_cards
from trainshed.tables.conventions import quote_override
from trainshed.tables.frames import sheet_of_frame
from trainshed.tables.header import name_words
from trainshed.tables.sheet import LINE, NoTable, Sheet

Where = Mapping[str, Sequence[str]]
_EXAMPLES = 12


def choose_sheets(sheets: list[Sheet], wanted: Sequence[str] | None, label: str) -> list[Sheet]:
    """A file without sheets is read as it is, so that a CSV file can stand in for a workbook."""
    tabs = {sheet.tab.strip().casefold(): sheet.tab for sheet in sheets if sheet.tab}
    if not (wanted and tabs):
        return sheets
    keys = {name.strip().casefold(): name for name in wanted}
    chosen = {tabs[key] for key in keys if key in tabs}
    for name in (name for key, name in keys.items() if key not in tabs):
        raise (UserError if chosen else NoTable)(
            f"data.sheet: {label} has no sheet {name!r} that is visible and not empty. "
            f"{suggest(name, tabs.values(), most=40)}".strip()
        )
    return [sheet for sheet in sheets if sheet.tab in chosen]


def advise_sheet(sheets: Sequence[Sheet]) -> str:
    """For sheets of one workbook that cannot be read together."""
    choices = dict.fromkeys(quote_override("sheet", sheet.tab) for sheet in sheets if sheet.tab)
    return f"Choose one: {' or '.join(list(choices)[:4])}."


def where_key(column: str, columns: Sequence[str]) -> str:
    """How an override can name the column: Hydra's keys are ASCII and have no spaces."""
    for key in (column, "_".join(name_words(column))):
        if re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII) and _find(key, columns) == column:
            return key
    return f"column_{columns.index(column) + 1}"


def _find(key: str, columns: Sequence[str]) -> str | None:
    if key in columns:
        return key
    alike = [name for name in columns if name_words(name) == name_words(key)]
    numbered = {f"column_{i}": name for i, name in enumerate(columns, 1)}
    return alike[0] if len(alike) == 1 else numbered.get(key)


def held_by(sheet: Sheet, where: Where | None) -> Where:
    """The conditions whose columns a frame has. A served model is sent its inputs and no more."""
    return {key: kept for key, kept in (where or {}).items() if _find(key, sheet.sample.columns)}


def filter_frame(frame: pl.DataFrame, where: Where | None) -> pl.DataFrame:
    if not where:
        return frame
    sheet = sheet_of_frame(frame)
    rows = RowFilter(held_by(sheet, where))
    kept = [chunk[LINE] for chunk in rows.apply(sheet).chunks([sheet.sample.columns[0]])]
    rows.check([sheet])
    return frame[pl.concat(kept)] if kept else frame.clear()


class RowFilter:
    """Each condition applies to the sheets that have its column, since vendors rename theirs."""

    def __init__(self, where: Where | None) -> None:
        self._where = where or {}
        self._others: dict[str, dict[str, None]] = defaultdict(dict)  # values that did not match
        self._kept = Counter[str]()

    def apply(self, sheet: Sheet) -> Sheet:
        columns = self._columns(sheet)
        if self._where and not columns:
            sheet.warnings.append(f"{sheet.label} has no column of data.where: all rows are kept.")
        if not columns:
            return sheet

        def chunks(names: Sequence[str]) -> Iterator[pl.DataFrame]:
            sheet.filtered.clear()  # a sheet may be read twice
            for chunk in sheet.chunks(list(dict.fromkeys([*names, *columns.values()]))):
                size = len(chunk)
                for key, name in columns.items():
                    chunk = chunk.filter(self._matches(key, chunk[name]))
                sheet.filtered.append(size - len(chunk))
                if len(chunk):
                    yield chunk.select(LINE, *names)

        return replace(sheet, chunks=chunks)

    def _columns(self, sheet: Sheet) -> dict[str, str]:
        found = {key: _find(key, sheet.sample.columns) for key in self._where}
        return {key: name for key, name in found.items() if name}

    def _matches(self, key: str, cells: pl.Series) -> pl.Series:
        if cells.dtype.is_nested():
            raise UserError(f"data.where.{key}: the column holds lists, not single values.")
        text = _comparable(cells)
        matches = text.is_in(_comparable(pl.Series(self._where[key])).implode())
        self._kept[key] += int(matches.sum())
        if not self._kept[key] and len(self._others[key]) < _EXAMPLES:
            self._others[key] |= dict.fromkeys(text.unique(maintain_order=True).head(_EXAMPLES))
        return matches

    def check(self, sheets: Sequence[Sheet]) -> None:
        """Once all are read: a condition that met no column or no row is a slip."""
        for key in self._where:
            if sheets and not any(key in self._columns(sheet) for sheet in sheets):
                raise UserError(
                    f"data.where.{key}: {sheets[0].label} has no such column. "
                    f"{suggest(key, sheets[0].sample.columns, most=20)} "
                    "To keep every row, set data.where=null."
                )
        for key, others in self._others.items():
            if others and not self._kept[key]:
                shown = some((repr(hide_cards(value)[:40]) for value in others), _EXAMPLES)
                raise UserError(
                    f"data.where.{key}: no row has {' or '.join(map(repr, self._where[key]))}. "
                    f"The column has {shown}."
                )


def _comparable(cells: pl.Series) -> pl.Series:
    """One text for what formats write differently: 7 and 7.0, a date and its midnight, TRUE."""
    text = cells.cast(pl.String).fill_null("").str.strip_chars()
    text = text.str.replace(r"^(-?\d+)\.0$", "$1").str.replace(r" 00:00:00(\.0+)?$", "")
    return text.replace({"TRUE": "true", "True": "true", "FALSE": "false", "False": "false"})
