"""Which column is which, and what is refused rather than guessed."""

import re
import shlex
from datetime import datetime, timedelta, timezone

import pandas as pd
import polars as pl
import pytest

from tests.support.bar_files import VALUES, as_csv, load, same_bars, save, walk
from trainshed.config.overrides import single
from trainshed.errors import UserError
from trainshed.market.reading import ReadOptions, load_bars, read_bars
from trainshed.tables.conventions import quote_override

BARS = walk()


@pytest.fixture
def file(tmp_path):
    return lambda content, name="bars.csv", **how: save(tmp_path / name, content, **how)


def test_the_frame_has_the_promised_shape(file):
    frame = load(file(BARS.with_columns(mood=1), "ACME.csv"), extra=["mood"]).frame
    assert frame.schema == {
        "symbol": pl.Enum(["ACME"]),
        "time": pl.Datetime("ns"),
        **dict.fromkeys(VALUES, pl.Float64),
        "contract": pl.Categorical(),
        "raw_close": pl.Float64,
        "mood": pl.Float64,
    }


@pytest.mark.parametrize(
    "names",
    [
        "timestamp,1. open,2. high,3. low,4. close,5. volume",
        "t,o,h,l,c,v",
        ",Open,High,Low,Close*,Volume",
        "Date,Open Price,High Price,Low Price,Close Price,Total Traded Quantity",
        "Date,Open (USD),High (USD),Low (USD),Close (USD),Volume",
        "date,adjOpen,adjHigh,adjLow,adjClose,adjVolume",
        "Dates,PX_OPEN,PX_HIGH,PX_LOW,PX_LAST,PX_VOLUME",
        "Data,Otwarcie,Najwyzszy,Najnizszy,Zamkniecie,Wolumen",
        "Datum,Opening,Hoog,Laag,Slot,Volume",
        "Data,Abertura,Máxima,Mínima,Último,Vol.",
        "# time,open,high,low,close,volume",
        "^when$,open,high,low,close,volume",
    ],
)
def test_column_names(file, names):
    assert same_bars(load(file(f"{names}\n{as_csv(BARS, include_header=False)}")), BARS)


def test_cyrillic_in_a_windows_encoding(file):
    text = "Дата,Открытие,Максимум,Минимум,Закрытие,Объем\n" + as_csv(BARS, include_header=False)
    assert same_bars(load(file(text, encoding="cp1251"), encoding="cp1251"), BARS)


def test_columns_aligned_with_spaces(file):
    assert same_bars(load(file(BARS.to_pandas().to_string(index=False), "bars.txt")), BARS)


def test_two_candidates_for_the_close_are_refused_and_the_choice_brings_its_family(file):
    prices = VALUES[:4]
    both = BARS.select(
        "time", pl.col(prices).name.prefix("bid_"), (pl.col(prices) + 1).name.prefix("ask_")
    )
    with pytest.raises(UserError, match=r"data\.columns\.close=bid_close or .*=ask_close"):
        load(file(both))
    assert same_bars(load(file(both), columns={"close": "bid_close"}), BARS.drop("volume"))


def test_close_beats_last_and_previous_close(file):
    frame = BARS.with_columns(Last=pl.col("low"), **{"Prev Close": pl.col("open")})
    assert same_bars(load(file(frame.select(frame.columns[::-1]))), BARS)


def test_an_unknown_close_is_refused_with_advice_that_works(file):
    path = file(BARS.select("time", SP500="close"))
    with pytest.raises(UserError, match=r"data\.columns\.close=SP500"):
        load(path)
    frame = load(path, columns={"close": "SP500"}).frame
    assert all(frame[name].equals(BARS["close"]) for name in VALUES[:4])
    assert frame["volume"].null_count() == len(frame)


@pytest.mark.parametrize(
    "name", ["Last", "Close (€)", 'it\'s "x", y', "1e3", "null", "<CLOSE>", "a\\"]
)
def test_advice_survives_the_shell_and_hydra(name):
    (word,) = shlex.split(quote_override("columns.close", name))
    assert single(word).value() == name


def test_a_wrong_column_name_gets_the_nearest(file):
    with pytest.raises(UserError, match="Did you mean close"):
        load(file(BARS), columns={"close": "clsoe"})
    with pytest.raises(UserError, match="Did you mean mood"):
        load(file(BARS.with_columns(mood=1)), extra=["mod"])


def test_a_market_value_is_no_symbol(file):
    bars = load(file(BARS.with_columns(market=pl.col("close") * 1234.567)))
    assert bars.frame["symbol"].n_unique() == 1


@pytest.mark.parametrize("order", ["low high open close", "open close high low"])
def test_without_a_header_the_values_show_the_high_and_low(file, order):
    text = as_csv(BARS.select("time", *order.split(), "volume"), include_header=False)
    assert same_bars(load(file(text)), BARS)


def test_without_a_header_a_close_before_the_open_is_refused(file):
    path = file(as_csv(BARS.select("time", "close", "high", "low", "open"), include_header=False))
    with pytest.raises(UserError, match="no header"):
        load(path)
    columns = {"close": "column_2", "high": "column_3", "low": "column_4", "open": "column_5"}
    assert same_bars(load(path, columns=columns), BARS.drop("volume"))


def test_without_a_header_a_fifth_price_is_no_volume(file):
    frame = BARS.select(pl.exclude("volume"), (pl.col("close") * 0.9).alias("adjusted"), "volume")
    path = file(as_csv(frame, include_header=False))
    with pytest.raises(UserError, match=r"data\.columns\.volume=column_7"):
        load(path)
    assert same_bars(load(path, columns={"volume": "column_7"}), BARS)


@pytest.mark.parametrize("ticker_first", [False, True])
@pytest.mark.parametrize("form", ["csv", "parquet", "memory"])
def test_several_symbols_side_by_side(tmp_path, ticker_first, form):
    each = {"AAA": BARS, "7203.T": walk(seed=1)}
    frames = {
        name: bars.to_pandas().set_index("time").rename_axis("Date") for name, bars in each.items()
    }
    wide = pd.concat(frames, axis=1, names=["Ticker", "Price"])
    wide = wide if ticker_first else wide.swaplevel(axis=1).sort_index(axis=1)
    if form == "memory":
        frame = load_bars(wide, ReadOptions()).frame
    else:
        getattr(wide, f"to_{form}")(tmp_path / f"wide.{form}")
        frame = load(tmp_path / f"wide.{form}").frame
    for name, bars in each.items():
        assert frame.filter(symbol=name).select(bars.columns).rows() == bars.rows()


@pytest.mark.parametrize(
    "frame",
    [BARS, BARS.lazy(), BARS.to_pandas(), BARS.to_pandas().set_index("time").rename_axis(None)],
)
def test_frames_in_memory(frame):
    assert same_bars(load_bars(frame, ReadOptions()), BARS)


def test_a_frame_with_symbols_in_its_index_is_left_untouched():
    long = pl.concat([BARS.with_columns(ticker=pl.lit(name)) for name in "BA"])
    indexed = long.to_pandas().set_index(["time", "ticker"])
    for frame in (long, indexed):
        assert load_bars(frame, ReadOptions()).frame["symbol"].to_list() == ["A"] * 40 + ["B"] * 40
    assert long.shape == (80, 7)


def test_a_workbook_with_a_title_a_time_column_and_a_sheet_for_each_symbol(tmp_path):
    import xlsxwriter

    bars = walk(step=timedelta(minutes=7), start=datetime(2024, 1, 2, 22))
    split = bars.select(pl.col("time").dt.date().alias("Date"), pl.col("time").dt.time(), *VALUES)
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        book.add_worksheet("About").write(0, 0, "Exported by hand")
        for name in ("AAA", "BBB"):
            split.write_excel(book, name, position="B3")
            book.get_worksheet_by_name(name).write(0, 0, "Prices")
    read = load(tmp_path / "book.xlsx", symbols="BBB")
    assert same_bars(read, bars)
    assert "sheet About" in read.warnings[0]


def test_a_workbook_of_text_with_spaces_between_thousands(tmp_path):
    closes = ["1\xa0501,89", "1\xa0502,5"]
    BARS.head(2).select("time", close=pl.Series(closes)).write_excel(tmp_path / "x.xlsx")
    assert load(tmp_path).frame["close"].to_list() == [1501.89, 1502.5]


def test_an_accent_that_is_stored_apart_makes_no_other_symbol(file):
    names = pl.Series(["Nestlé", "Nestle\u0301"] * 20)
    assert set(load(file(BARS.with_columns(symbol=names))).frame["symbol"]) == {"Nestlé"}


def test_a_doubtful_decimal_mark_is_refused(file):
    path = file("Date;Close\n2024-01-02;1,234\n2024-01-03;1,301\n")
    with pytest.raises(UserError, match=r"'1,234'.*data\.decimal=point.*data\.decimal=comma"):
        load(path)
    assert load(path, decimal="comma").frame["close"][0] == 1.234
    assert load(path, decimal="point").frame["close"][0] == 1234


def test_another_column_can_settle_the_decimal_mark(file):
    path = file('Date,Price,Change %\n2024-01-02,"71,000",0.25%\n2024-01-03,"71,500",0.70%\n')
    assert load(path).frame["close"].to_list() == [71_000, 71_500]


def test_three_decimals_are_a_price_unless_semicolons_raise_a_doubt(file):
    text = "Date\tClose\n2024-01-02\t141.125\n2024-01-03\t141.250\n"
    assert load(file(text)).frame["close"][0] == 141.125
    with pytest.raises(UserError, match=r"data\.decimal"):
        load(file(text.replace("\t", ";")))


def test_read_bars_logs_what_it_dropped_and_refuses_wrong_options(file, caplog):
    path = file(pl.concat([BARS, BARS.head(2)]))
    assert len(read_bars(path)) == len(BARS)
    assert "2 duplicate" in caplog.text
    for options, message in [
        ({"timzone": "UTC"}, "Did you mean timezone"),
        ({"timezone": "new york"}, "Did you mean America/New_York"),
        ({"resample": "1M"}, "not an interval"),
        ({"hours": "9-16"}, "09:30-16:00"),
        ({"columns": {"clos": "x"}}, "Did you mean close"),
        ({"symbols": "bar"}, "Did you mean bars"),
    ]:
        with pytest.raises(UserError, match=re.escape(message)):
            read_bars(path, **options)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["1,234.5", "1,236.5"], "more fields"),
        (["12,5", "13,5"], "more fields"),
        (["112'165", "112'205"], "32nds"),
    ],
)
def test_prices_that_would_read_as_other_numbers_are_refused(file, rows, message):
    text = "".join(f"2024-01-0{day},{row}\n" for day, row in enumerate(rows, 1))
    with pytest.raises(UserError, match=message):
        load(file("Date,Close\n" + text))


def test_prices_under_unknown_names_are_not_passed_over_in_silence(file):
    bars = load(file(BARS.rename({"open": "a", "high": "b", "low": "d"})))
    assert "data.columns.open=NAME" in bars.warnings[0]


@pytest.mark.parametrize("form", ["memory", "parquet"])
def test_a_fixed_offset_from_pandas(tmp_path, form):
    india = timezone(timedelta(hours=5, minutes=30))
    frame = walk(step=timedelta(hours=1)).to_pandas().set_index("time").tz_localize(india)
    frame.to_parquet(tmp_path / "x.parquet")
    bars = load(tmp_path) if form == "parquet" else load_bars(frame, ReadOptions())
    assert bars.frame["time"][0] == datetime(2024, 1, 2, tzinfo=india)


def test_a_workbook_s_times_are_whole_seconds(tmp_path):
    bars = walk(300, step=timedelta(seconds=61))
    bars.write_excel(tmp_path / "x.xlsx")
    assert same_bars(load(tmp_path), bars)


@pytest.mark.parametrize("kind", [pl.Categorical, pl.Enum(["SPY"])])
def test_parquet_with_dotted_names_decimals_and_coded_symbols(tmp_path, kind):
    values = pl.col(VALUES).cast(pl.Decimal(12, 2)).name.prefix("SPY.")
    frame = BARS.select(pl.col("time").dt.date(), values, symbol=pl.lit("SPY", kind))
    frame.write_parquet(tmp_path / "x.parquet", row_group_size=7)
    bars = load(tmp_path)
    assert same_bars(bars, BARS) and set(bars.frame["symbol"]) == {"SPY"}
    frame.clear().write_parquet(tmp_path / "x.parquet")
    with pytest.raises(UserError, match="no rows"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("names", "pattern"),
    [
        ("Date,Time,AM/PM", "%Y-%m-%d,%I:%M,%p"),
        ("Time,Half", "%Y-%m-%d %I:%M:%S,%p"),
        ("Date,Hour,Minute,Half", "%Y-%m-%d,%I,%M,%p"),
        ("Date,Time,Session", "%Y-%m-%d,%H:%M,PM"),  # a label beside a 24-hour clock
    ],
)
def test_am_and_pm_in_a_column_of_their_own(file, names, pattern):
    times = [datetime(2024, 3, 14, 0, 30) + timedelta(hours=hour) for hour in range(48)]
    rows = [f"{time:{pattern}},{100 + index}" for index, time in enumerate(times)]
    assert load(file("\n".join([f"{names},Close", *rows]))).frame["time"].to_list() == times


def test_the_ticker_pm_is_no_afternoon(file):
    times = [datetime(2024, 3, day, 5) for day in range(11, 16)]
    rows = [f"PM,{time},{100 + index}" for index, time in enumerate(times)]
    assert load(file("\n".join(["Symbol,Time,Close", *rows]))).frame["time"].to_list() == times


def test_am_and_pm_are_no_symbols_in_a_file_without_a_header(file):
    times = [datetime(2024, 3, 14, hour, 30) for hour in range(24)]
    rows = [f"{time:%Y-%m-%d,%I:%M,%p},100.1,102.5,99.2,101.3,500" for time in times]
    frame = load(file("\n".join(rows))).frame
    assert frame["time"].to_list() == times
    assert frame["symbol"].n_unique() == 1
