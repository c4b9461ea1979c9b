"""Convert one sheet's cells into rows with a stated time and numeric prices."""

import re
from collections import Counter
from collections.abc import Sequence

import polars as pl

from trainshed.errors import UserError, counted, suggest
from trainshed.market.reading import databento
from trainshed.market.reading.bars import ADJUSTED, PRICES, ReadNotes
from trainshed.market.reading.options import ReadOptions
from trainshed.market.reading.roles import find_roles
from trainshed.tables.dates import read_clock
from trainshed.tables.header import name_key, name_words
from trainshed.tables.numbers import is_missing, learn_decimal, parse_numbers
from trainshed.tables.scan import SheetScan
from trainshed.tables.sheet import LINE, Sheet
from trainshed.tables.time_columns import parse_parts

# More unreadable cells than this are not slips but a format that was misunderstood.
_SLIPS, _SLIP_SHARE = 3, 0.02
_NAMING = ("symbol", "contract")


def extra_name(index: int) -> str:
    """Users' names could clash with ours on the way."""
    return f"extra_{index}"


class BarScan(SheetScan):
    def __init__(self, sheet: Sheet, options: ReadOptions, extra: Sequence[str]) -> None:
        databento.refuse_other_schemas(sheet)
        self.roles = find_roles(sheet, options.columns)
        for name in extra:
            if name not in sheet.sample.columns:
                hint = suggest(name, sheet.sample.columns)
                raise UserError(f"data.features: {sheet.label} has no column {name!r}. {hint}")
        columns = [*self.roles.columns, *extra, *databento.instrument_columns(sheet)]
        super().__init__(sheet, list(dict.fromkeys(columns)), options)
        self._extras = {extra_name(i): name for i, name in enumerate(extra)}
        self._has_zone = options.timezone is not None
        self._rows, self._dropped = 0, Counter[str]()
        # For each kind of fault: how many rows have it, and the first of them.
        self._faults: dict[str, tuple[int, str]] = {}

    def convert(self, chunk: pl.DataFrame) -> pl.DataFrame:
        groups = {symbol: roles | self._extras for symbol, roles in self.roles.values.items()}
        numeric = dict.fromkeys(name for roles in groups.values() for name in roles.values())
        learn_decimal((chunk[name] for name in numeric), self.conventions)
        numbers = {name: parse_numbers(chunk[name], self.conventions) for name in numeric}
        keys = self._keys(chunk)
        frames = []
        for symbol, roles in groups.items():
            frame = keys.with_columns(numbers[name].alias(role) for role, name in roles.items())
            if symbol is not None:
                frame = frame.with_columns(symbol=pl.lit(symbol, pl.Categorical))
            frames.append(self._readable(frame, chunk, roles))
        return pl.concat(frames, how="diagonal")

    def _keys(self, chunk: pl.DataFrame) -> pl.DataFrame:
        cells = {role: chunk[name] for role, name in self.roles.keys.items()}
        keys = parse_parts(cells, self.conventions)
        header = " ".join(self.roles.keys.get(role, "") for role in ("time", "clock"))
        if self._has_zone and {"utc", "gmt"} & set(name_words(header)):  # it names the zone
            ahead = re.search(r"(?i)(?:utc|gmt) ?([-+]\d[\d:]*)", header)
            minutes = read_clock(f"00:00{ahead[1]}")[1] if ahead else 0
            keys = keys.with_columns(pl.col("offset").fill_null(pl.lit(minutes, pl.Int16)))
        names = {role: _names(cells[role]) for role in _NAMING if role in cells}
        if databento.is_databento(self.sheet) and "contract" not in names:
            by_id = name_key(self.roles.keys.get("symbol", "")) == "instrumentid"
            ids = None if by_id else databento.contracts(chunk, names.get("symbol"))
            names |= {} if ids is None else {"contract": ids}
        return keys.with_columns(
            **{role: text.cast(pl.Categorical) for role, text in names.items()}
        )

    def _readable(
        self, frame: pl.DataFrame, chunk: pl.DataFrame, roles: dict[str, str]
    ) -> pl.DataFrame:
        """Drop the rows without a time, and those whose prices are there but make no sense."""
        self._rows += len(frame)
        if not any(frame[role].has_nulls() for role in ("wall", *roles)):
            return frame
        timeless = frame["wall"].is_null()
        priceless = frame["close"].is_null()
        when = [name for role, name in self.roles.keys.items() if role not in _NAMING]
        blank = timeless & priceless & is_missing(chunk[when[0]])
        self._dropped["not_bars"] += int((timeless & priceless & ~blank).sum())
        unreadable = timeless & ~priceless
        self._note("bar", unreadable, chunk, when)
        for role, name in roles.items():
            if frame[role].has_nulls():
                bad = frame[role].is_null() & ~is_missing(chunk[name]) & ~timeless & ~unreadable
                needed = role in (*PRICES, "adj_close")
                self._note("bar" if needed else name, bad, chunk, [name])
                unreadable = unreadable | bad if needed else unreadable
        self._dropped["unreadable"] += int(unreadable.sum())
        return frame.filter(~timeless & ~unreadable)

    def _note(self, fault: str, rows: pl.Series, chunk: pl.DataFrame, names: list[str]) -> None:
        if not rows.any():
            return
        index = rows.arg_true()[0]
        value = " ".join(
            str(chunk[name][index]) for name in names if chunk[name][index] is not None
        )
        place = self.sheet.place(chunk[LINE][index])
        example = f"{place}: cannot read {value[:40]!r} in {' and '.join(names)}"
        count, first = self._faults.get(fault, (0, example))
        self._faults[fault] = count + int(rows.sum()), first

    def finish(self, notes: ReadNotes) -> pl.DataFrame:
        """Judge the sheet as a whole. Every price is then present."""
        self._report(notes)
        frame = pl.concat(self.chunks, how="diagonal")
        self.chunks.clear()
        if databento.is_databento(self.sheet):
            frame, fixed = databento.scaled(frame)
            self.sheet.layout["prices"] = "fixed, in billionths" if fixed else "decimal"
        unused = [
            n for n in ("open", "high", "low", "adj_close") if n in frame and not frame[n].count()
        ]
        frame = frame.drop(unused)
        needed = [name for name in (*PRICES, "adj_close") if name in frame]
        if any(frame[name].has_nulls() for name in needed):
            missing = frame.select(pl.any_horizontal(pl.col(needed).is_null())).to_series()
            frame = notes.drop(frame, missing, "no_prices")
        if ADJUSTED.items() <= self.sheet.metadata.items():
            frame = frame.with_columns(adjusted=True)
        return _with_all_prices(frame)

    def _report(self, notes: ReadNotes) -> None:
        notes.count("filtered", sum(self.sheet.filtered))
        for reason, count in self._dropped.items():
            notes.count(reason, count)
        for fault, (count, example) in self._faults.items():
            if count > max(_SLIPS, _SLIP_SHARE * self._rows) or count == self._rows:
                raise UserError(
                    f"{example}, nor {count - 1:,} more like it. Write times like 2024-01-31 "
                    "09:30:00 and numbers like 1234.5, or choose other columns with "
                    "data.columns.ROLE=NAME."
                )
            fate = "dropped" if fault == "bar" else f"kept without {fault}"
            notes.warn(f"{example}. {counted(count, 'row')} like this: {fate}.")
        for warning in (*self.roles.warnings, *self.sheet.warnings):
            notes.warn(warning)


def _names(cells: pl.Series) -> pl.Series:
    text = cells.cast(pl.String).str.strip_chars()
    return text.set(empty.fill_null(False), None) if (empty := text == "").any() else text


def _with_all_prices(frame: pl.DataFrame) -> pl.DataFrame:
    """A price that the file lacks stands in from those it has."""
    if "open" not in frame:
        frame = frame.with_columns(open=pl.col("close"))
    ends = {"high": pl.max_horizontal("open", "close"), "low": pl.min_horizontal("open", "close")}
    absent = {name: price for name, price in ends.items() if name not in frame}
    return frame.with_columns(**absent) if absent else frame
