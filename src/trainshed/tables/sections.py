"""Where a sheet's first table ends. The Fama-French files have yearly rows below the monthly."""

import re
from collections.abc import Iterable, Iterator

import polars as pl

from trainshed.tables.header import is_value
from trainshed.tables.numbers import MISSING
from trainshed.tables.sheet import LINE, SAMPLE_ROWS, Sheet

_MOST_TITLES = 16


def first_table(chunks: Iterable[pl.DataFrame], sheet: Sheet) -> Iterator[pl.DataFrame]:
    """The rows up to a second table. Files that were joined only repeat their header.

    The chunks hold stripped text, and no blank row.
    """
    valued = [cells.name for cells in sheet.sample if _holds_values(cells)]
    if not valued or sheet.sample.width == 1:
        yield from chunks
        return
    for chunk in _cut_at_values(chunks, valued[-1]):
        kept, end = _without_headers(chunk, valued[-1], sheet.sample[0, 0])
        yield kept
        if end is not None:
            sheet.warnings.append(
                f"{sheet.place(end)}: another table starts here, and is left out. To use it, "
                "save it as a file of its own."
            )
            return


def _cut_at_values(chunks: Iterable[pl.DataFrame], name: str) -> Iterator[pl.DataFrame]:
    """So that a title and a header stay with the rows above and below them."""
    held: list[pl.DataFrame] = []
    for chunk in chunks:
        chunk = pl.concat([*held, chunk])
        if len(chunk) < SAMPLE_ROWS + _MOST_TITLES:  # too few to choose the columns' types by
            held = [chunk]
            continue
        is_valued = chunk[name].tail(_MOST_TITLES).str.contains(r"^\W*\d").fill_null(False)
        cuts = (is_valued & is_valued.shift(fill_value=False)).arg_true()
        cut = len(chunk) - len(is_valued) + (cuts[-1] if len(cuts) else 0)
        held = [chunk[cut:]]
        if cut:
            yield chunk[:cut]
    yield from held


def _without_headers(
    chunk: pl.DataFrame, name: str, start: object
) -> tuple[pl.DataFrame, int | None]:
    """Also the line where another table starts, if one does. `start` is the first cell of all."""
    kept = pl.repeat(True, len(chunk), eager=True)
    for index in _wordy_rows(chunk[name]):
        above, is_same = _titles_above(chunk, index), chunk[index, name] == name
        is_apart = above < index or chunk[index, LINE] - chunk[index - 1, LINE] > 1
        if not (is_same or (is_apart and _is_header(chunk[index]))):
            continue
        below = chunk[index + 1 : index + 2].drop(LINE)
        if not (is_same and _goes_on(start, below, is_titled=above < index)):
            return chunk[:above].filter(kept[:above]), chunk[above, LINE]
        kept.scatter(list(range(above, index + 1)), False)
    return chunk.filter(kept), None


def _holds_values(cells: pl.Series) -> bool:
    first = cells.drop_nulls().head(5)
    return cells.dtype == pl.String and 2 * sum(map(is_value, first)) > len(first)


def _is_word(cell: str | None) -> bool:
    return cell is not None and cell.lower() not in MISSING and not is_value(cell)


def _wordy_rows(cells: pl.Series) -> list[int]:
    lettered = cells.str.contains(r"^\W*\p{L}").fill_null(False)
    words = [cell for cell in cells.filter(lettered).unique().head(100) if _is_word(cell)]
    return cells.is_in(words).arg_true().to_list() if words else []


def _is_header(row: pl.DataFrame) -> bool:
    return all(cell is None or _is_word(str(cell)) for cell in row.drop(LINE).row(0))


def _titles_above(chunk: pl.DataFrame, index: int) -> int:
    """The first of the rows before `index` that hold only a remark."""
    while index > 1:
        first, *rest = chunk[index - 1].drop(LINE).row(0)
        if any(cell is not None for cell in rest) or not _is_word(str(first)):
            break
        index -= 1
    return index


def _goes_on(start: object, below: pl.DataFrame, *, is_titled: bool) -> bool:
    """Whether the rows below a repeated header count the same periods, under no new title."""
    if below.is_empty() or not is_value(first := str(start).strip()):
        return True
    then = str(below.row(0)[0])
    shapes = {re.sub(r"\d{4,}", lambda n: "y" * len(n[0]), each) for each in (first, then)}
    is_alike = len({re.sub(r"\d+", "n", shape) for shape in shapes}) == 1
    return is_alike and not (is_titled and then == first)
