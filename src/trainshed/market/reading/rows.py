"""Convert one sheet's cells into rows with a stated time and numeric prices."""

import re
from collections import Counter
from collections.abc import Sequence

import polars as pl

from trainshed.errors import UserError, counted, suggest
from trainshed.market.reading import databento
from trainshed.market.reading.bars import ADJUSTED, PRICES, ReadNotes
from trainshed.market.reading.options import ReadOptions
from trainshed.market.reading.prices import SLIP_SHARE, SLIPS, complete_prices
from trainshed.market.reading.repeats import label_columns
from trainshed.market.reading.roles import find_roles
from trainshed.tables.dates import read_clock
from trainshed.tables.frames import composed
from trainshed.tables.header import name_key, name_words
from trainshed.tables.numbers import is_missing, learn_decimal, parse_numbers
from trainshed.tables.scan import SheetScan
from trainshed.tables.sheet import LINE, Sheet
from trainshed.tables.time_columns import parse_parts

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
                key, others = options.naming(name)
                hint = suggest(name, [*sheet.sample.columns, *others])
                raise UserError(f"{key}: {sheet.label} has no column {name!r}. {hint}")
        columns = [*self.roles.columns, *extra, *databento.instrument_columns(sheet)]
        self._labels = {} if databento.is_databento(sheet) else label_columns(sheet, columns)
        super().__init__(sheet, list(dict.fromkeys([*columns, *self._labels.values()])), options)
        self._extras = {extra_name(i): name for i, name in enumerate(extra)}
        self._has_zone = options.timezone is not None
        self._rows, self._dropped = 0, Counter[str]()
        # For each role: in how many rows it cannot be read, and the first of them.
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
        names |= {key: chunk[name].cast(pl.String) for key, name in self._labels.items()}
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
        self._note("time", unreadable, chunk, when)
        for role, name in roles.items():
            if frame[role].has_nulls():
                bad = frame[role].is_null() & ~is_missing(chunk[name]) & ~timeless & ~unreadable
                needed = role in (*PRICES, "adj_close")
                self._note(role, bad, chunk, [name])
                unreadable = unreadable | bad if needed else unreadable
        self._dropped["unreadable"] += int(unreadable.sum())
        return frame.filter(~timeless & ~unreadable)

    def _note(self, role: str, rows: pl.Series, chunk: pl.DataFrame, names: list[str]) -> None:
        if not rows.any():
            return
        index = rows.arg_true()[0]
        value = " ".join(
            str(chunk[name][index]) for name in names if chunk[name][index] is not None
        )
        place = self.sheet.place(chunk[LINE][index])
        example = f"{place}: cannot read {value[:40]!r} in {' and '.join(names)}"
        count, first = self._faults.get(role, (0, example))
        self._faults[role] = count + int(rows.sum()), first

    def finish(self, notes: ReadNotes) -> pl.DataFrame:
        """Judge the sheet as a whole. Every price is then present."""
        self._report(notes)
        frame = pl.concat(self.chunks, how="diagonal")
        self.chunks.clear()
        if databento.is_databento(self.sheet):
            frame, fixed = databento.scaled(frame)
            self.sheet.layout["prices"] = "fixed, in billionths" if fixed else "decimal"
        names = {role: name for roles in self.roles.values.values() for role, name in roles.items()}
        if len(self.roles.values) > 1:
            names = {role: f"the {role}" for role in names}
        frame = complete_prices(frame, names, self.sheet.label, notes)
        if ADJUSTED.items() <= self.sheet.metadata.items():
            frame = frame.with_columns(adjusted=True)
        return frame

    def _report(self, notes: ReadNotes) -> None:
        notes.count("filtered", sum(self.sheet.filtered))
        for reason, count in self._dropped.items():
            notes.count(reason, count)
        for role, (count, example) in self._faults.items():
            if count > max(SLIPS, SLIP_SHARE * self._rows) or count == self._rows:
                raise UserError(
                    f"{example}, nor {count - 1:,} more like it. {_advise_on_unreadable(role)}"
                )
            fate = "dropped" if role in ("time", *PRICES, "adj_close") else "kept without it"
            notes.warn(f"{example}. {counted(count, 'row')} like this: {fate}.")
        for warning in (*self.roles.warnings, *self.sheet.warnings):
            notes.warn(warning)


def _names(cells: pl.Series) -> pl.Series:
    text = composed(cells.cast(pl.String).str.strip_chars())
    return text.set(empty.fill_null(False), None) if (empty := text == "").any() else text


def _advise_on_unreadable(role: str) -> str:
    if role == "time":
        return "Write times like 2024-01-31 09:30:00."
    if role in ("open", "high", "low", "adj_close", "volume"):
        return f"Write numbers like 1234.5, or do without the column: data.columns.{role}=none."
    return "Write numbers like 1234.5, and leave unknown ones empty."
