"""`data.sheet` and `data.where`: which tables of a file are read, and which of their rows."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import polars as pl

from trainshed.errors import UserError, some, suggest
from trainshed.tables.cards import quoted
from trainshed.tables.conventions import quote_override
from trainshed.tables.frames import sheet_of_frame
from trainshed.tables.header import is_value, name_words
from trainshed.tables.sheet import LINE, NoTable, Sheet

Where = Mapping[str, Sequence[str]]
_EXAMPLES = 12


class NoWhereColumn(UserError):
    """A slip in training. New data may have been filtered already, and is read with `rest`."""

    def __init__(self, message: str, rest: Where | None = None) -> None:
        super().__init__(message)
        self.rest = rest or None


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


def holds_notes(sheet: Sheet) -> bool:
    """Whether it is a tab without a column of numbers or times, as a cover or a legend is."""

    def has_values(cells: pl.Series) -> bool:
        present = cells.drop_nulls().head(20).cast(pl.String).str.strip_chars()
        return 2 * sum(map(is_value, present)) > len(present)

    return sheet.tab is not None and not any(map(has_values, sheet.sample))


def advise_on_unlike(sheets: Sequence[Sheet]) -> str:
    """For tables that cannot be read together. Data mostly has more rows than what explains it."""
    tabs = sorted((sheet for sheet in sheets if sheet.tab), key=lambda sheet: -len(sheet.sample))
    choices = {str(sheet.tab): some(sheet.sample.columns) for sheet in tabs}
    if len(choices) < 2:
        return "Name the files to read with a glob."
    listed = [f"{quote_override('sheet', tab)} ({columns})" for tab, columns in choices.items()]
    return f"Choose a sheet: {' or '.join(listed[:4])}."


def column_key(column: str, columns: Sequence[str]) -> str:
    """How an override can name the column: Hydra's keys are ASCII and have no spaces."""
    for key in (column, "_".join(name_words(column))):
        if re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII) and find_column(key, columns) == column:
            return key
    return f"column_{columns.index(column) + 1}"


def find_column(key: str, columns: Sequence[str]) -> str | None:
    """By its name, by the words of its name, or by its place: `column_3`."""
    if key in columns:
        return key
    alike = [name for name in columns if name_words(name) == name_words(key)]
    numbered = {f"column_{i}": name for i, name in enumerate(columns, 1)}
    return alike[0] if len(alike) == 1 else numbered.get(key)


def kept_rows(frame: pl.DataFrame, where: Where | None) -> pl.Series:
    """The numbers of the rows that meet the conditions."""
    if not where:
        return pl.int_range(len(frame), eager=True)
    rows, sheet = RowFilter(where), replace(sheet_of_frame(frame), label="The table")
    kept = [chunk[LINE] for chunk in rows.apply(sheet).chunks([])]
    rows.check([sheet])
    return pl.concat(kept).cast(pl.Int64)


def filter_frame(frame: pl.DataFrame, where: Where | None) -> pl.DataFrame:
    return frame[kept_rows(frame, where)] if where else frame


class RowFilter:
    """Each condition applies to the sheets that have its column, since vendors rename theirs."""

    def __init__(self, where: Where | None) -> None:
        self._where = where or {}
        self._others: dict[str, dict[str, None]] = defaultdict(dict)  # values that did not match
        self._kept = Counter[str]()
        self._has_rows = False

    def apply(self, sheet: Sheet) -> Sheet:
        if not self._where:
            return sheet
        columns = self._columns(sheet)
        for key in self._where.keys() - columns.keys():
            sheet.warnings.append(
                f"{sheet.label} has no column {key}, so it is not filtered by it."
            )

        def chunks(names: Sequence[str]) -> Iterator[pl.DataFrame]:
            sheet.filtered.clear()  # a sheet may be read twice
            for chunk in sheet.chunks(list(dict.fromkeys([*names, *columns.values()]))):
                matches = [self._matches(key, chunk[name]) for key, name in columns.items()]
                kept = chunk.filter(*matches) if matches else chunk
                sheet.filtered.append(len(chunk) - len(kept))
                if len(kept):
                    self._has_rows = True
                    yield kept.select(LINE, *names)

        return replace(sheet, chunks=chunks)

    def _columns(self, sheet: Sheet) -> dict[str, str]:
        found = {key: find_column(key, sheet.sample.columns) for key in self._where}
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
        for key in self._where if sheets else ():
            if not any(key in self._columns(sheet) for sheet in sheets):
                hint = suggest(key, sheets[0].sample.columns, most=20)
                rest = {other: kept for other, kept in self._where.items() if other != key}
                message = f"data.where.{key}: {sheets[0].label} has no such column. {hint}"
                raise NoWhereColumn(message.strip(), rest)
        for key, others in self._others.items():
            if others and not self._kept[key]:
                raise UserError(
                    f"data.where.{key}: no row has {' or '.join(map(repr, self._where[key]))}. "
                    f"The column has {some(map(quoted, others), _EXAMPLES)}."
                )
        if self._where and sheets and not self._has_rows:
            raise UserError("No row meets all the conditions of data.where.")


def _comparable(cells: pl.Series) -> pl.Series:
    """One text for what formats write differently: 7 and 7.0, a date and its midnight, TRUE."""
    text = cells.cast(pl.String).fill_null("").str.strip_chars()
    text = text.str.replace(r"^(-?\d+)\.0$", "$1").str.replace(r" 00:00:00(\.0+)?$", "")
    return text.replace({"TRUE": "true", "True": "true", "FALSE": "false", "False": "false"})
