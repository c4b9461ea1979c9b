"""An entry of `data.joins`: its options, and its file as values that became known at times."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import polars as pl
from pydantic import BeforeValidator, model_validator

from trainshed.config.secrets import scrubber
from trainshed.errors import UserError, counted, some, suggest
from trainshed.files.find import SUFFIX, content_key, redact
from trainshed.market.reading.columns import NAMES
from trainshed.market.reading.options import SeriesOptions, one_or_many
from trainshed.market.reading.sessions import EASTERN_ZONES
from trainshed.tables.arrays import Ints
from trainshed.tables.cards import quoted
from trainshed.tables.conventions import ParseOptions
from trainshed.tables.header import name_key
from trainshed.tables.periods import are_dotted_months, as_periods, find_periods
from trainshed.tables.spans import Duration, is_intraday, moved, refuse_minutes_for_months
from trainshed.tables.table import read_table
from trainshed.tables.time_columns import as_time, date_parts, find_time, has_dates, midnights
from trainshed.tables.timeline import Timeline, zone_of
from trainshed.tables.times import is_text
from trainshed.tables.typed import Shape

Names = Annotated[tuple[str, ...] | None, BeforeValidator(one_or_many)]
KEYS = ("\0symbol", "\0known_at")  # no file's column has such a name
SYMBOL, KNOWN_AT = KEYS
_FILE = "\0file"
_ZONED_MIDNIGHT = r"[ T]00:00(:00(\.0+)?)? ?[+-]\d\d:?\d\d$"
_WESTERN_ZONES = ("America/New_York", "America/Chicago")
_HOW = (
    "give each file with the time from a value's date until it was published, such as "
    "'data.joins=[{path:vix.csv,lag:0d},{path:earnings.csv,lag:45d}]'"
)


class Join(SeriesOptions):
    path: str | None  # a model keeps it apart from its settings
    lag: Duration
    time: Names = None
    series: str | None = None  # the column of symbols
    columns: Names = None  # unset: all that hold numbers
    symbols: None = None  # the bars choose them

    @model_validator(mode="before")
    @classmethod
    def _lag_is_stated(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.get("lag") is None or "path" not in given:
            raise ValueError(f"it needs a path and a lag: {_HOW}")
        return given

    def content_key(self) -> str:
        if not self.path:
            raise UserError(f"An entry of data.joins has no path: {_HOW}.")
        return content_key(self.path)


def shareable(path: str | None) -> str | None:
    """A path that a model may keep and read. A URL's password or query may be a secret."""
    return path if path and path == scrubber()(redact(path)) else None


def _listed(value: Any) -> Any:
    return () if value is None else [value] if isinstance(value, dict | str) else value


Joins = Annotated[tuple[Join, ...], BeforeValidator(_listed)]


@dataclass
class OutsideReader:
    join: Join
    key: str  # such as data.joins.0
    bars: Timeline
    zone: str | None  # data.timezone
    warnings: list[str]

    @cached_property
    def times(self) -> Ints:
        """The bars' distinct times."""
        return np.unique(self.bars.time)

    def read(self, path: str) -> pl.DataFrame:
        """`KNOWN_AT`, perhaps `SYMBOL`, and the values, sorted."""
        self._label = redact(path)
        try:
            return self._sorted(self._values(path))
        except UserError as error:
            raise UserError(f"{self.key}: {self._with_own_keys(str(error))}") from None

    def _with_own_keys(self, text: str) -> str:
        """The readers advise the keys of the bars."""
        own = "|".join(name for name in Join.model_fields if name not in ("path", "symbols"))
        return re.sub(rf"\+?\bdata\.({own})\b", rf"+{self.key}.\1", text)

    def _values(self, path: str) -> pl.DataFrame:
        join, notes = self.join, list[str]()
        options = join.model_dump(include=set(ParseOptions.model_fields))
        shape = Shape(keep_text=self._texts)
        table = read_table(path, file_column=_FILE, warn=notes.append, shape=shape, **options)
        free = table.drop(_FILE)
        times = self._named(table, join.time or find_time(free) or find_periods(free))
        symbol = self._symbol_column(table, times)
        frame = self._numbers(table.drop({*times, _FILE, symbol or _FILE}), notes)
        self.warnings += (f"{self.key}: {self._with_own_keys(note)}" for note in notes)
        frame = frame.with_columns(self._known_at(table, times, symbol).alias(KNOWN_AT))
        if symbol:
            return frame.with_columns(self._matched(table[symbol])).drop_nulls(SYMBOL)
        if self._has_symbols_as_columns(frame):
            long = frame.unpivot(index=KNOWN_AT, variable_name=SYMBOL, value_name="value")
            return long.with_columns(self._matched(long[SYMBOL])).drop_nulls(SYMBOL)
        return frame

    def _texts(self, sample: pl.DataFrame) -> list[str]:
        """Names, and times that would lose their meaning: midnight in Tokyo stands for a date."""
        named = self.join.series, *find_periods(sample)
        return [
            cells.name
            for cells in sample.select(pl.col(pl.String))
            if cells.name in named
            or name_key(cells.name) in NAMES["symbol"][0]
            or are_dotted_months(cells)
            or cells.str.contains(_ZONED_MIDNIGHT).any()
        ]

    def _named(self, table: pl.DataFrame, names: tuple[str, ...]) -> list[str]:
        """The columns of these names, in any letter case."""
        found = {name.casefold(): name for name in table.columns if name != _FILE}
        for name in names:
            if name.casefold() not in found:
                hint = suggest(name, found.values())
                raise UserError(f"{self._label} has no column {name}. {hint}".strip())
        return [name if name in table.columns else found[name.casefold()] for name in names]

    def _symbol_column(self, table: pl.DataFrame, times: list[str]) -> str | None:
        if self.join.series:
            return self._named(table, (self.join.series,))[0]
        for tier in NAMES["symbol"]:
            for name in table.columns:
                if name_key(name) in tier and self._names_symbols(table[name]):
                    return name
        files = table[_FILE].unique()
        return _FILE if len(files) > 1 and self._symbols_of(files).count() else None

    def _names_symbols(self, cells: pl.Series) -> bool:
        """One name throughout, and none of the bars', is that of an index such as ^VIX."""
        names = cells.unique().drop_nulls()
        if cells.dtype.is_float():
            return False
        return bool(self._symbols_of(names).count()) or (is_text(names) and len(names) > 1)

    def _symbols_of(self, names: pl.Series) -> pl.Series:
        """The bars' symbol that each name stands for, in any letter case; or null."""
        symbols = self.bars.symbols
        folded = {symbol.casefold(): symbol for symbol in symbols} | {s: s for s in symbols}
        texts = names.cast(pl.String)
        bare = {
            text: SUFFIX.sub("", text.rpartition("/")[2]) if names.name == _FILE else text
            for text in texts.unique().drop_nulls()
        }
        found = {text: folded.get(name, folded.get(name.casefold())) for text, name in bare.items()}
        kind = pl.Enum(sorted(set(symbols)))
        return texts.replace_strict(found, default=None, return_dtype=kind).alias(SYMBOL)

    def _matched(self, names: pl.Series) -> pl.Series:
        if not (symbols := self._symbols_of(names)).count():
            theirs = some(names.unique().drop_nulls().cast(pl.String).sort())
            raise UserError(
                f"{self._label} names {theirs}, but the bars are of {some(self.bars.symbols)}. "
                "Name the symbols alike or, to give one series to all of them, keep only its "
                f"rows: data.where.{names.name}=NAME."
            )
        return symbols

    def _has_symbols_as_columns(self, frame: pl.DataFrame) -> bool:
        """A few of them, such as SPY and QQQ, are series for the whole market."""
        found = self._symbols_of(pl.Series(frame.drop(KNOWN_AT).columns)).count()
        return found > max(1, len(self.bars.symbols) / 2, (frame.width - 1) / 2)

    def _numbers(self, table: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
        names = self._named(table, self.join.columns or ())
        numeric = [c.name for c in table if c.dtype.is_numeric() or c.dtype == pl.Boolean]
        for name in names or table.columns:
            cause = next((n for n in notes if n.startswith(f"Column {name!r} stays")), "")
            if name not in numeric and (names or "a number" in cause):
                cause = cause or f"The column {name} does not hold numbers."
                raise UserError(f"{cause} Mend it, or choose others: data.columns=[NAME].")
        texts = [c for c in table if is_text(c) and c.drop_nulls().n_unique() > 1 and not names]
        unused = [
            f"{c.name} holds text, such as {quoted(c.drop_nulls().max())}." for c in texts[:3]
        ]
        if not (names := names or [name for name in numeric if not _counts_rows(table[name])]):
            problem = f"{self._label} has no column of numbers beside its times."
            raise UserError(" ".join([problem, *unused]))
        notes += (f"{note} It is not joined." for note in unused)
        return table.select(
            pl.nth([table.columns.index(name) for name in names]).cast(pl.Float64).fill_nan(None)
        )

    def _known_at(self, table: pl.DataFrame, names: list[str], symbol: str | None) -> pl.Series:
        """On the bars' clock. A date without a time is known by the close of that day."""
        refuse_minutes_for_months("data.lag", self.join.lag, self.times)
        time, intraday = self._stated_times(table, names, symbol), is_intraday(self.times)
        time = _in_zone_of_dates(time) if intraday else time
        wall = time.dt.replace_time_zone(None).dt.cast_time_unit("ns")
        are_dates = bool(_at_midnight(time).all())
        placed = self._on_clock(time, wall, are_dates)
        zone = zone_of(placed) if are_dates else self.bars.zone
        stated = placed.to_physical().fill_null(0).to_numpy()
        known = moved(stated, self.join.lag, zone)
        if intraday and (are_dates or _is_one_a_day(wall, table[symbol] if symbol else None)):
            is_date = _at_midnight(time).fill_null(False).to_numpy()
            known = np.where(is_date, moved(known, "1d", zone), known)
        if are_dates and (wall.dt.day() == 1).all():
            self._warn_of_lag_within_period(stated[wall.is_not_null()], known[wall.is_not_null()])
        return pl.Series(known).set(time.is_null(), None)

    def _stated_times(self, table: pl.DataFrame, names: list[str], symbol: str | None) -> pl.Series:
        """A period such as 2020Q1 is dated on its last day, before which no one has its figure."""
        columns = table[names]
        if names and (starts := as_periods(columns, self.warnings.append)) is not None:
            return _last_days(starts)
        if not names or not has_dates(columns):
            raise UserError(f"{self._label} has no column of dates. Name it: data.time=COLUMN.")
        zone, cells = self.join.timezone or self.zone, columns.to_series()
        if is_text(cells) and cells.cast(pl.String).str.contains(_ZONED_MIDNIGHT).all():
            zone = zone or "UTC"  # with a zone, a date stays that date
        time = as_time(table, names, symbol, zone, self.join.dayfirst)
        assert time is not None
        return _last_days(time) if set(date_parts(names)) == {"year", "month"} else time

    def _on_clock(self, time: pl.Series, wall: pl.Series, are_dates: bool) -> pl.Series:
        zone, own = self.bars.zone, zone_of(time)
        if not are_dates and bool(zone) != bool(own) and is_intraday(self.times):
            if own:
                raise UserError(
                    f"The times of {self._label} have a zone, and those of the bars have none. "
                    "State the bars' zone, with the key timezone of data."
                )
            raise UserError(
                f"The times of {self._label} have no zone, and those of the bars have one. "
                f"State it: data.timezone={zone}."
            )
        # A day in New York ends after the same date has in Tokyo. UTC may be only a default.
        has_own_days = is_intraday(self.times) and (self.join.timezone or own != "UTC")
        if zone and own and (has_own_days or not are_dates):
            return time.dt.cast_time_unit("ns")
        return midnights(wall, zone) if zone else wall

    def _warn_of_lag_within_period(self, stated: Ints, known: Ints) -> None:
        """A month's figure is often dated on its first day, weeks before anyone has it."""
        starts, first = np.unique(stated, return_index=True)
        if len(starts) > 2 and np.median(known[first][:-1] - starts[1:]) < 0:
            self.warnings.append(
                f"{self.key}: each value is dated on the first day of a period, and the lag counts "
                f"from that day. With {self.join.lag} it is used before its period has ended."
            )

    def _sorted(self, frame: pl.DataFrame) -> pl.DataFrame:
        keys = [key for key in KEYS if key in frame.columns]
        if undated := frame[KNOWN_AT].null_count():
            self.warnings.append(f"{self.key}: dropped {counted(undated, 'row')} without a time.")
        frame = frame.drop_nulls(KNOWN_AT).sort(keys)
        same = frame.select(pl.all().eq_missing(pl.all().shift()))
        repeats = same.select(pl.all_horizontal(keys)).to_series()
        if twice := (repeats & ~same.select(pl.all_horizontal(pl.all())).to_series()).sum():
            raise UserError(
                f"{twice:,} rows of {self._label} repeat a time with other values. If a "
                "column names their symbols, set data.series=COLUMN. If they are several series "
                "for the whole market, choose one: data.where.COLUMN=NAME. If they are revisions, "
                "date each by its release: data.time=COLUMN."
            )
        return frame.filter(~repeats)


def _at_midnight(time: pl.Series) -> pl.Series:
    return time.dt.time().to_physical() == 0


def _in_zone_of_dates(time: pl.Series) -> pl.Series:
    """Vendors stamp a day's close with the exchange's midnight, in UTC: 05:00 for New York."""
    if not zone_of(time) or _at_midnight(time).all():
        return time
    distinct = time.unique()
    for zone in (*_WESTERN_ZONES, *EASTERN_ZONES):
        local = distinct.dt.convert_time_zone(zone)
        # Without Mondays, eastern midnights are rather closing times further west.
        if _at_midnight(local).all() and (zone in _WESTERN_ZONES or 1 in local.dt.weekday()):
            return time.dt.convert_time_zone(zone)
    return time


def _is_one_a_day(wall: pl.Series, symbols: pl.Series | None) -> bool:
    """Then midnight stands for a time that is not known, as in a list of earnings releases."""
    days = pl.select(day=wall.dt.date(), symbol=pl.lit(symbols))
    return days.n_unique() > 0.75 * len(days)


def _last_days(starts: pl.Series) -> pl.Series:
    """Of the weeks, months, quarters or years that start on these days."""
    days = np.diff(starts.drop_nulls().unique().sort().dt.epoch("d")).min(initial=366)
    length = "1w" if days < 28 else f"{round(days / 30.4)}mo"
    return starts.dt.offset_by(length).dt.offset_by("-1d")


def _counts_rows(cells: pl.Series) -> bool:
    """As the index that pandas writes does."""
    return cells.dtype.is_integer() and len(cells) > 2 and bool((cells.diff() == 1).all())
