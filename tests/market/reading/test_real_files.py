"""Vendors' own files, against figures that were worked out without this reader."""

import json
import math
from collections import Counter
from datetime import UTC, date, datetime
from functools import partial

import polars as pl
import pytest

from tests.support.advice import advised, followed
from tests.support.bar_files import load
from trainshed.errors import UserError
from trainshed.market.reading import ReadOptions, load_bars
from trainshed.market.reading.load import load_stated, summarize
from trainshed.tables.table import read_table

DAILY_FUTURES = "bars/glbx-mdp3-20100606-20250924.ohlcv-1d.dbn.zst"


def differences(series, expected):
    found = {
        "valid_bars": series["bars"] + expected.get("duplicate_rows", 0),
        "first_timestamp": series["first_time"],
        "last_timestamp": series["last_time"],
        **{key: series[key] for key in ("first_close", "last_close", "first_volume", "symbol")},
    }
    return {
        key: (found[key], expected[key])
        for key in found
        if found[key] != expected.get(key, found[key])
    }


def check(path, expected):
    several = "symbol_count" in expected
    bars = (load_stated if several else load_bars)(str(path), ReadOptions())
    series = {row["symbol"]: row for row in summarize(bars)["series"]}
    assert len(series) == expected.get("symbol_count", 1), path
    assert bars.dropped.get("no_prices", 0) == expected["rows_without_prices"], path
    assert len(bars.frame) == expected["valid_bars"] - expected["duplicate_rows"], path
    wanted = expected.get("symbols", {}) if several else dict.fromkeys(series, expected)
    for symbol, figures in wanted.items():
        assert differences(series[symbol], figures) == {}, path


@pytest.mark.parametrize("folder", ["vendor", "bars"])
def test_every_file_agrees_with_its_expected_figures(real_data, folder):
    files = json.loads((real_data / folder / "expected.json").read_text())["files"]
    with_bars = {name: figures for name, figures in files.items() if figures.get("valid_bars")}
    assert len(with_bars) >= len(files) - 2 > 20
    for name, figures in with_bars.items():
        check(real_data / folder / name, figures)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("test_data.ohlcv-1d.v3.dbn.zst", "no records"),
        ("test_data.trades.v3.dbn.zst", "trades rec"),
    ],
)
def test_dbn_without_bars_is_refused_by_name(real_data, name, cause):
    with pytest.raises(UserError, match=f"{name}.*{cause}"):
        load_bars(str(real_data / "vendor/databento" / name), ReadOptions())


@pytest.mark.parametrize(
    ("name", "symbols", "first"),
    [
        ("excel-merged-header/by_price.xlsx", 3, (99.63, 100.33, 99.3, 100.0, 96_840)),
        ("excel-merged-header/by_ticker.xlsx", 3, (99.63, 100.33, 99.3, 100.0, 96_840)),
        ("chinese-headers", 1, (100.18, 100.51, 98.41, 98.74, 26_948)),
        ("unnamed-time-column", 1, (2999.57, 3000.57, 2995.45, 2996.45, 45_480)),
        ("freqtrade-formats/*.json", 1, (99.78, 100.37, 99.45, 100.03, 61_187)),
        ("freqtrade-formats/*.feather", 1, (99.78, 100.37, 99.45, 100.03, 61_187)),
    ],
)
def test_layouts_that_were_once_misread(real_data, name, symbols, first):
    bars = load(real_data / "cases" / name)
    assert bars.frame["symbol"].unique_counts().to_list() == [20] * symbols
    assert bars.frame[:, 2:7].row(0) == first
    assert not bars.all_warnings()


def test_the_advice_on_files_that_were_once_misread(real_data):
    def reader(name, **options):
        return partial(load, real_data / "cases" / name, **options)

    shares = followed(reader("nse-series-column", symbols="ACME"), "SERIES=EQ").frame
    assert len(shares) == 6 and shares["close"].min() > 95
    read = reader("daily-bars-in-utc")
    days = read(**advised(read().warnings[0])).frame["time"].dt.date()
    assert (days[0], days[-1]) == (date(2023, 3, 13), date(2023, 4, 21))
    bars = reader("zero-open")()
    assert len(bars.frame) == 60 and [text.count("Open is") for text in bars.warnings] == [1]
    with pytest.raises(UserError, match="column_1 holds no date"):
        reader("lean-minute", columns={"time": "column_1"})()
    assert "P" in read_table(real_data / "cases/workbook-sheets").columns


def test_minute_futures_roll_once_without_a_jump(real_data):
    bars = load_bars(str(real_data / "bars/nq_1m_databento"), ReadOptions())
    (roll,) = bars.rolls
    assert (roll.symbol, roll.old, roll.new) == ("NQ", "NQH4", "NQM4")
    assert datetime(2024, 3, 11, tzinfo=UTC) < roll.time < datetime(2024, 3, 15, tzinfo=UTC)
    returns = bars.frame.with_columns(pl.col("close", "raw_close").log().diff())
    at_roll = returns.row(by_predicate=pl.col("time") == roll.time, named=True)
    assert at_roll["raw_close"] > 0.012
    assert abs(at_roll["close"]) < 0.001
    assert bars.frame["symbol"].unique().to_list() == ["NQ"]


def test_daily_futures_roll_each_quarter(real_data):
    bars = load_bars(str(real_data / DAILY_FUTURES), ReadOptions())
    assert bars.frame["symbol"].unique().sort().to_list() == ["ES", "NQ"]
    assert bars.dropped["spread"] == 17_957
    years = Counter((roll.symbol, roll.time.year) for roll in bars.rolls)
    assert {years[root, year] for root in ("ES", "NQ") for year in range(2011, 2025)} == {4}
    assert {roll.time.month for roll in bars.rolls} == {3, 6, 9, 12}
    assert max(abs(math.log(roll.ratio)) for roll in bars.rolls) < 0.02
    assert len(bars.frame) + sum(bars.dropped.values()) == 46_941


def test_regular_hours_follow_the_clock_change(real_data):
    options = ReadOptions(timezone="America/New_York", hours="09:30-16:00", resample="30m")
    frame = load_bars(str(real_data / "bars/nq_1m_databento"), options).frame
    for day in (date(2024, 3, 8), date(2024, 3, 11)):
        times = frame.filter(pl.col("time").dt.date() == day)["time"].dt.strftime("%H:%M")
        assert (times[0], times[-1], len(times)) == ("09:30", "15:30", 13)


def test_a_folder_of_shares_has_a_series_for_each_file(real_data):
    folder = real_data / "bars/stocknet_daily"
    frame = load_bars(str(folder), ReadOptions()).frame
    assert set(frame["symbol"]) == {path.stem for path in folder.iterdir()}


def test_other_tables_are_typed(real_data):
    def table(name):
        return read_table(str(real_data / name))

    occupancy = table("forecasting/occupancy")
    assert occupancy.shape == (20_560, 8)
    assert occupancy.schema["date"] == pl.Datetime("ns")
    assert occupancy.schema["Occupancy"] == pl.Int64
    assert table("forecasting/exchange_rate.txt.gz").row(0)[:2] == (0.7855, 1.611)
    assert table("forecasting/ETTh1.csv").dtypes == [pl.Datetime("ns")] + [pl.Float64] * 7
    assert table("forecasting/oxford_man_spx.csv")["symbol"][0] == ".SPX"
    card = table("fraud/User0_credit_card_transactions.csv").row(0, named=True)
    assert (card["Amount"], card["Merchant Name"]) == (134.09, 3527213246127876953)
    assert table("fraud/*.parquet")["TX_FRAUD"].sum() == 4960


@pytest.mark.parametrize("resample", [None, "1h", "1d"])
def test_cutting_the_contracts_short_changes_no_finished_bar(real_data, resample):
    stated = load_stated(str(real_data / "bars/nq_1m_databento"), ReadOptions()).frame
    stated, options = stated.drop("contract", "raw_close"), ReadOptions(resample=resample)
    whole = load_bars(stated, options).frame
    for day in (11, 12, 13):  # around the roll
        known = stated.filter(pl.col("time") < datetime(2024, 3, day, 14, 7, tzinfo=UTC))
        early = load_bars(known, options).frame.head(-1)
        assert early.equals(whole.head(len(early)))
