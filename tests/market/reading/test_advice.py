"""A refusal or a warning that names options is followed here, and must give the right bars."""

from datetime import UTC, datetime
from functools import partial

import pandas as pd
import polars as pl
import pytest

from tests.support.advice import advised, followed
from tests.support.bar_files import VALUES, as_csv, load, same_bars, save, walk
from trainshed.errors import UserError
from trainshed.market.reading.warnings import COPIED

BARS, OTHER = walk(60), walk(60, seed=1)
ROW = pl.int_range(pl.len())
UNKNOWN = dict(zip(VALUES, ["Άνοιγμα", "Υψηλό", "Χαμηλό", "Κλείσιμο", "Όγκος"], strict=True))
PRICES, CLOSES = BARS.drop("volume"), BARS["time", "close"]
WITHOUT_OPEN = BARS.with_columns(open="close")


def reader(folder, content, encoding="utf-8"):
    return partial(load, save(folder / "X.csv", content, encoding))


def headless(*names):
    return as_csv(BARS.select("time", *names), include_header=False)


def with_class(name, main, *others):
    """The other kinds come first in the file, and only on some days."""
    rare = (OTHER[5:6].with_columns(pl.lit(other).alias(name)) for other in others)
    both = pl.concat([*rare, BARS.with_columns(pl.lit(main).alias(name))])
    return both.with_columns(symbol=pl.lit("ACME"))


def blanked(rows, value, *names):
    return BARS.with_columns(pl.when(rows).then(value).otherwise(n).alias(n) for n in names)


REFUSALS = {
    "unknown names": (BARS.rename(UNKNOWN), PRICES),
    "unknown names, close first": (
        BARS.select("time", "volume", "close", "open", "high", "low").rename(UNKNOWN),
        PRICES,
    ),
    "unknown names, newest first": (BARS.reverse().rename(UNKNOWN), PRICES),
    "only the close is unknown": (BARS.rename({"close": "Fin"}), BARS),
    "a lone column": (BARS.select("time", **{"S&P 500": "close"}), CLOSES),
    "no header, close first": (headless("close", "high", "low", "open"), PRICES),
    "two closes": (BARS.with_columns(OTHER["close"].alias("Closing")), BARS),
    "a fifth price": (headless(*VALUES[:4], pl.col("close").alias("a") * 0.9, "volume"), BARS),
    "high and low swapped": (BARS.rename({"high": "low", "low": "high"}), BARS),
    "the open in cents": (BARS.with_columns(pl.col("open") * 100), WITHOUT_OPEN),
    "only the close is adjusted": (
        BARS.with_columns(pl.col("open", "high", "low") * 2),
        CLOSES.with_columns(high="close"),
    ),
    "words for an open": (BARS.with_columns(open=pl.lit("closed")), WITHOUT_OPEN),
    "words for a volume": (BARS.with_columns(volume=pl.lit("high")), PRICES),
    "one block deal": (with_class("SERIES", "EQ", "BL"), BARS),
    "padded classes": (with_class(" SERIES", " EQ", " BL", " N1"), BARS),
    "boards": (with_class("Board Id", "TQBR", "SMAL"), BARS),
    "numbered classes": (with_class("Segment", 1, 7), BARS),
    "a label that Hydra cannot name": (
        pl.concat(
            [BARS.with_columns(类别=pl.lit("股票")), OTHER[:30].with_columns(类别=pl.lit("债券"))]
        ),
        BARS,
    ),
    "a decimal mark in doubt": (
        "Date;Close\n2024-01-02;1,234\n2024-01-03;1,301\n",
        pl.DataFrame({"close": [1234.0, 1301.0]}),
    ),
    "an offset on some times only": (
        as_csv(BARS).replace(" 00:00:00", " 10:00Z", 9).replace(" 00:00:00", " 10:00"),
        BARS.with_columns(pl.col("time").dt.offset_by("10h").dt.replace_time_zone("UTC")),
    ),
    "the year first, in two digits": (BARS.write_csv(datetime_format="%y/%m/%d"), BARS),
    "day or month first": (
        BARS[:9].write_csv(datetime_format="%d/%m/%Y"),
        BARS[:9],
    ),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_refusal_s_advice_gives_the_bars(tmp_path, case):
    content, expected = REFUSALS[case]
    bars = followed(reader(tmp_path, content))
    assert same_bars(bars, expected)
    assert not any(text.startswith(COPIED) for text in bars.warnings)


def wide(folder, change, ticker_first=True):
    each = {"A": change(BARS), "B": change(OTHER)}
    table = pd.concat({k: bars.to_pandas().set_index("time") for k, bars in each.items()}, axis=1)
    table = table if ticker_first else table.swaplevel(axis=1).sort_index(axis=1)
    return reader(folder, table.to_csv())


@pytest.mark.parametrize(
    ("change", "ticker_first"),
    [
        (lambda bars: bars.rename(UNKNOWN), True),
        (lambda bars: bars.rename({"close": "Fin"}), True),
        (lambda bars: bars.rename({"close": "Fin"}), False),
        (lambda bars: bars.with_columns(Closing=pl.col("close") * 2), True),
        (lambda bars: bars.rename({"high": "low", "low": "high"}), False),
    ],
)
def test_under_a_header_of_two_rows_advice_gives_every_symbol(tmp_path, change, ticker_first):
    bars = followed(wide(tmp_path, change, ticker_first))
    assert same_bars(bars, pl.concat([BARS, OTHER]).drop("volume"))
    assert bars.frame["symbol"].to_list() == ["A"] * 60 + ["B"] * 60


def test_under_a_header_of_two_rows_no_option_is_ignored(tmp_path):
    read = wide(tmp_path, lambda bars: bars.with_columns(Mid=pl.col("high")))
    assert read(columns={"close": "MID"}).frame["close"].equals(pl.concat([BARS, OTHER])["high"])
    for role in ("open", "time"):
        with pytest.raises(UserError, match=rf"data\.columns\.{role}=opne"):
            read(columns={role: "opne"})


def test_a_symbol_that_is_written_once_for_its_rows_is_refused(tmp_path):
    read = reader(tmp_path, BARS.with_columns(symbol=pl.when(ROW == 0).then(pl.lit("A"))))
    assert same_bars(followed(read, match="in only 1 of 60 rows"), BARS)


def test_a_symbol_of_closes_alone_stays_beside_whole_bars(tmp_path):
    each = [BARS.with_columns(symbol=pl.lit("A")), CLOSES.with_columns(symbol=pl.lit("INDEX"))]
    bars = reader(tmp_path, pl.concat(each, how="diagonal"))()
    assert same_bars(bars, pl.concat([CLOSES, CLOSES]))


def test_without_evidence_no_column_is_proposed_as_the_close(tmp_path):
    for frame in (BARS.select("time", "open", "close"), BARS.head(5)):
        with pytest.raises(UserError) as refusal:
            reader(tmp_path, frame.rename(UNKNOWN, strict=False))()
        assert advised(str(refusal.value)) == {"columns": {"close": "NAME"}}


def test_a_code_page_is_not_advised_again(tmp_path):
    read = reader(tmp_path, "日期,收盘\n2024-01-02,1.5\n2024-01-03,1.6\n", "gb18030")
    with pytest.raises(UserError, match=r"data\.encoding=.*gb18030 \(Chinese\)"):
        read()
    with pytest.raises(UserError) as refusal:
        read(encoding="big5")
    assert "big5" not in str(refusal.value).partition("name it")[2]
    assert read(encoding="gb18030").frame["close"].to_list() == [1.5, 1.6]


@pytest.mark.parametrize("columns", [{}, {"time": "column_1"}, {"date": "column_1"}])
def test_times_of_day_without_a_date_get_no_advice_to_name_them(tmp_path, columns):
    frame = BARS.with_columns(pl.col("volume") // 100 + 20_000, time=34_200_000 + 60_000 * ROW)
    with pytest.raises(UserError, match="Each row needs its date") as refusal:
        reader(tmp_path, as_csv(frame, include_header=False))(columns=columns)
    assert "data.columns" not in str(refusal.value)
    assert not columns or "column_1 holds no date" in str(refusal.value)


def test_a_correction_from_another_source_is_no_other_instrument(tmp_path):
    frame = with_class("source", "yahoo", "stooq").with_columns(market_cap=pl.col("volume") * 9)
    bars = reader(tmp_path, frame)()
    assert bars.dropped == {"conflicting": 1}


@pytest.mark.parametrize("value", [0.0, None])
@pytest.mark.parametrize("name", ["open", "high", "low"])
def test_one_price_that_is_often_missing_costs_no_bar(tmp_path, name, value):
    bars = reader(tmp_path, blanked(ROW < 40, value, name).rename(str.upper))()
    ends = ("open", "close")
    stand_in = {"high": pl.max_horizontal(ends), "low": pl.min_horizontal(ends)}
    assert same_bars(bars, blanked(ROW < 40, stand_in.get(name, pl.col("close")), name))
    (warning,) = bars.warnings
    assert f"{name.upper()} is empty or 0 in 40 bars" in warning


def test_one_symbol_s_missing_opens_count_though_the_file_is_long(tmp_path):
    many = walk(400, seed=2).with_columns(symbol=pl.lit("B"))
    both = pl.concat([blanked(ROW < 6, 0.0, "open").with_columns(symbol=pl.lit("A")), many])
    assert not reader(tmp_path, both)().dropped


@pytest.mark.parametrize(
    ("frame", "expected"),
    [
        (blanked(ROW < 10, 0.0, "open", "high", "low"), CLOSES),
        (BARS.with_columns(adj_close=pl.when(ROW >= 10).then("close")), BARS),
    ],
)
def test_bars_that_are_dropped_for_a_column_come_back_without_it(tmp_path, frame, expected):
    read = reader(tmp_path, frame)
    assert same_bars(bars := read(), BARS[10:])
    assert same_bars(read(**advised(bars.warnings[0])), expected)


def test_closes_that_copy_the_opens_are_found_without_the_opens_too(tmp_path):
    read = reader(tmp_path, BARS.with_columns(close="open"))
    for columns in ({}, {"open": "none"}):
        (warning,) = read(columns=columns).warnings
        assert warning.startswith(COPIED)
    assert not read(**advised(warning)).warnings
    assert not reader(tmp_path, BARS.drop("open"))().warnings


@pytest.mark.parametrize("zone", ["Europe/Paris", "Asia/Kolkata", "Asia/Seoul", "Australia/Sydney"])
def test_local_midnights_in_utc_get_their_dates_back(tmp_path, zone):
    days = walk(60, start=datetime(2023, 3, 13)).filter(pl.col("time").dt.weekday() < 6)
    in_utc = pl.col("time").dt.replace_time_zone(zone).dt.convert_time_zone("UTC")
    read = reader(tmp_path, days.with_columns(in_utc).write_csv())
    bars = read(**advised(read().warnings[0]))
    assert bars.frame["time"].dt.date().equals(days["time"].dt.date())
    assert not bars.warnings


def test_a_closing_time_is_no_midnight_further_east(tmp_path):
    days = walk(40, start=datetime(2024, 1, 1, 21, tzinfo=UTC))
    assert not reader(tmp_path, days.filter(pl.col("time").dt.weekday() < 6).write_csv())().warnings


def last_advice(read):
    """For a message with several pieces of advice."""
    with pytest.raises(UserError) as refusal:
        read()
    message = str(refusal.value)
    return read(**advised(message[message.rindex("data.columns.") :]))


@pytest.mark.parametrize(
    "frame",
    [
        CLOSES.select("time", A="close", B=OTHER["close"]),
        pl.concat([BARS.with_columns(Firm=pl.lit("A")), OTHER.with_columns(Firm=pl.lit("B"))]),
    ],
)
def test_the_second_piece_of_advice_gives_a_series_each(tmp_path, frame):
    bars = last_advice(reader(tmp_path, frame))
    assert same_bars(bars, pl.concat([BARS, OTHER])["time", "close"])
    assert bars.frame["symbol"].to_list() == ["A"] * 60 + ["B"] * 60
