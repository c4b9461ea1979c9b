"""One table of any format, before its cells are interpreted."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import polars as pl

from trainshed.errors import UserError
from trainshed.files.parts import damaged
from trainshed.tables.header import find_header

LINE = "__line__"
SAMPLE_ROWS = 200
MOST_COLUMNS = 10_000


class NoTable(UserError):
    """A file that is something else. Beside real data, it is skipped with a warning."""


@contextmanager
def decoding(label: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (Exception, pl.exceptions.PanicException) as error:  # decoders raise many kinds
        raise damaged(label, error) from None


def check_columns(count: int, label: str) -> None:
    if count > MOST_COLUMNS:
        raise UserError(f"{label} has {count:,} columns; the limit is {MOST_COLUMNS:,}.")


@dataclass(frozen=True)
class Sheet:
    name: str
    label: str
    sample: pl.DataFrame  # the first rows, with every column
    # The named columns and LINE, a bounded number of rows at a time. Text formats give strings.
    chunks: Callable[[Sequence[str]], Iterator[pl.DataFrame]]
    header: list[list[str]]  # its rows; there may be none, or several
    layout: dict[str, str]  # what was detected, for people
    metadata: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)  # grows while the chunks are read
    filtered: list[int] = field(default_factory=list)  # each chunk's rows outside `data.where`
    tab: str | None = None  # its name for `data.sheet`, in a file that may hold several

    @property
    def has_names(self) -> bool:
        """Whether the header says more than 0, 1, 2."""
        return any(cell and not cell.isdigit() for row in self.header for cell in row)

    def place(self, line: int) -> str:
        return f"{self.label}, {'line' if self.layout['format'] == 'text' else 'row'} {line}"


def sheet_of(
    frame: pl.DataFrame,
    name: str,
    label: str,
    header: list[list[str]],
    layout: dict[str, str],
    first_line: int = 1,
) -> Sheet:
    """A sheet that is already in memory."""

    def chunks(columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        yield from frame.select(columns).with_row_index(LINE, first_line).iter_slices(1 << 20)

    return Sheet(name, label, frame.head(SAMPLE_ROWS), chunks, header, layout)


def sheet_of_grid(grid: pl.DataFrame, name: str, label: str, kind: str) -> Sheet | None:
    """From cells of text among which the header is yet to be found. None if all are blank."""
    check_columns(grid.width, label)
    rows = [[(cell or "").strip() for cell in row] for row in grid.head(SAMPLE_ROWS).iter_rows()]
    if not any(map(any, rows)):
        return None
    header = find_header(rows)
    body = grid[header.start :, : len(header.names)]
    body.columns = header.names
    layout = {"format": kind, "header rows": str(len(header.rows))}
    return sheet_of(body, name, label, header.rows, layout, first_line=header.start + 1)
