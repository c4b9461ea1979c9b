"""Layouts modelled on brokers', vendors' and spreadsheets' exports, filled with generated bars."""

from datetime import UTC, datetime, timedelta

import pandas as pd
import polars as pl
import pytest

from tests.support.bar_files import VALUES, load, same_bars, save, walk
from trainshed.errors import UserError
from trainshed.market.reading import ReadOptions, load_bars

DAYS, OTHER = walk(), walk(start=datetime(2020, 5, 1), seed=1)
MINUTES = walk(start=datetime(2024, 1, 16, 9, 30), step=timedelta(minutes=1))
BAR = "{open},{high},{low},{close},{volume}"
NAMES = "Open,High,Low,Close,Volume"


def written(folder, bars, header, row, footer=""):
    rows = (
        row.format(**bar, epoch=int(bar["time"].replace(tzinfo=UTC).timestamp()))
        for bar in bars.iter_rows(named=True)
    )
    return save(folder / "bars.csv", "\n".join([header, *rows, footer]))


def as_pandas(bars):
    return bars.to_pandas().set_index("time").rename_axis(None)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (f"Date,{NAMES}", "{time:%Y%m%d-%H:%M:%S}," + BAR),
        (f"time,{NAMES}", "{time:%Y.%m.%dD%H:%M:%S}.000000000," + BAR),
        (f"time,{NAMES}", "{time:%Y%m%d%H%M%S}000," + BAR),
        (f"start,{NAMES}", "{epoch}," + BAR),
        (f"MTS,{NAMES}", "{epoch}000," + BAR),
        (f"date,minute,{NAMES}", "{time:%Y-%m-%d,%H:%M}," + BAR),
        (f"Date,Hour,Minute,{NAMES}", "{time:%Y-%m-%d},{time.hour},{time.minute}," + BAR),
        (f"Year,Month,Day,Hour,Minute,{NAMES}", "{time:%Y},{time.month},{time:%d,%H,%M}," + BAR),
        (f"Day,Month,Year,Time,{NAMES}", "{time:%d,%b,%Y,%H:%M}," + BAR),
        (f"Year,Month,Hour,timestamp,{NAMES}", "1999,1,1,{time}," + BAR),
        ('Date,"Open\nPrice",High,Low,"Close\nPrice",Volume', "{time}," + BAR),
        ("date,OPENPRC,ASKHI,BIDLO,PRC,VOL", "{time}," + BAR),
        ("gvkey,datadate,prcod,prchd,prcld,prccd,cshtrd", "1690,{time}," + BAR),
        ("T,O,H,L,C,V", "{time}," + BAR),
        (f"Date,{NAMES},OpenInterest", "{time:%Y-%m-%d,%H:%M:%S}," + BAR + ",0"),
        (f"Time,{NAMES}", "{time:%Y%m%d,%H:%M}," + BAR),
        (
            "SYMBOL, SERIES, DATE1, PREV_CLOSE, OPEN_PRICE, HIGH_PRICE, LOW_PRICE, LAST_PRICE, "
            "CLOSE_PRICE, TTL_TRD_QNTY",
            "ACME, EQ, {time:%d-%b-%Y %H:%M}, 1, {open}, {high}, {low}, 1, {close}, {volume}",
        ),
        (
            "TradDt,TckrSymb,SctySrs,OpnPric,HghPric,LwPric,ClsPric,TtlTradgVol,PrvsClsgPric",
            "{time},ACME,EQ," + BAR + ",1",
        ),
        ('"Date ","OPEN ","HIGH ","LOW ","close ","VOLUME "', "{time}," + BAR),
        ("时间,开盘,收盘,最高,最低,成交量", "{time},{open},{close},{high},{low},{volume}"),
        (
            "日期,时间,前收盘价(元),开盘价(元),最高价(元),最低价(元),收盘价(元),成交量(股)",
            "{time:%Y年%m月%d日,%H:%M},1," + BAR,
        ),
        ("日期,開盤價,最高價,最低價,收盤價,成交股數", "{time}," + BAR),
        ("日付,時刻,始値,高値,安値,終値,出来高", "2024年1月16日,{time:%H:%M}," + BAR),
        ("일시,시가,고가,저가,종가,거래량", "2024년 1월 16일 {time:%H:%M}," + BAR),
    ],
)
def test_rows(tmp_path, header, row):
    frame = load(written(tmp_path, MINUTES, header, row)).frame
    frame = frame.with_columns(pl.col("time").dt.replace_time_zone(None))
    assert frame.select(MINUTES.columns).rows() == MINUTES.rows()


def test_volumes_in_tens_of_thousands_and_codes_that_start_with_zeros(tmp_path):
    row = "{time},000001,{close},1.25万"
    frame = load(written(tmp_path, DAYS, "日期,股票代码,收盘,交易量", row)).frame
    assert (set(frame["symbol"]), set(frame["volume"])) == ({"000001"}, {12_500})


def test_a_permanent_number_beats_a_ticker_that_two_companies_have_had(tmp_path):
    both = pl.concat([OTHER.with_columns(permno=1), DAYS.with_columns(permno=2)])
    bars = load(written(tmp_path, both, f"PERMNO,TICKER,date,{NAMES}", "{permno},GM,{time}," + BAR))
    assert set(bars.frame["symbol"]) == {"1", "2"}


def test_a_terminal_s_empty_days_are_no_bars(tmp_path):
    footer = "".join(f"2024-03-0{day},#N/A N/A\n" for day in range(1, 9))
    bars = load(written(tmp_path, DAYS, "Dates,PX_LAST", "{time},{close}", footer))
    assert same_bars(bars, DAYS.select("time", "close"))
    assert bars.dropped == {"no_prices": 8}


@pytest.mark.parametrize(
    ("header", "between"),
    [
        ("A Equity,,B Equity,\nDate,Close,Date,Close", ","),
        ("A Equity,,,B Equity,\nDate,PX_LAST,,Date,PX_LAST", ",,"),
    ],
)
def test_tables_side_by_side_keep_their_own_dates(tmp_path, header, between):
    both = DAYS.with_columns(when=OTHER["time"], price=OTHER["close"])
    frame = load(
        written(tmp_path, both, header, "{time},{close}" + between + "{when},{price}")
    ).frame
    for name, bars in {"A Equity": DAYS, "B Equity": OTHER}.items():
        assert frame.filter(symbol=name)["time", "close"].equals(bars["time", "close"])


def test_last_prices_side_by_side_with_one_column_of_dates(tmp_path):
    header = ",A Equity,,B Equity,\nDates,PX_LAST,PX_VOLUME,PX_LAST,PX_VOLUME"
    frame = load(written(tmp_path, DAYS, header, "{time},{close},{volume},{open},7")).frame
    assert frame.filter(symbol="B Equity")["close"].to_list() == DAYS["open"].to_list()


def test_tickers_of_one_letter_are_no_close_or_volume(tmp_path):
    path = written(tmp_path, DAYS, "Date,AAPL,C,V", "{time},{close},{open},{high}")
    with pytest.raises(UserError, match=r"columns\.close=NAME.*AAPL.*columns\.close=all"):
        load(path)
    assert load(path, columns={"close": "AAPL"}).frame["volume"].count() == 0
    frame = load(path, columns={"close": "all"}).frame
    assert frame["close"].to_list() == [*DAYS["close"], *DAYS["open"], *DAYS["high"]]
    assert set(frame["symbol"]) == {"AAPL", "C", "V"}


@pytest.mark.parametrize("form", ["csv", "parquet"])
@pytest.mark.parametrize("axis", [0, 1])
def test_frames_that_pandas_has_joined_without_naming_the_keys(tmp_path, form, axis):
    each = {"C": DAYS, "LOW": walk(seed=1), "O": walk(seed=2), "OPEN": walk(seed=3), "T": DAYS}
    joined = pd.concat({name: as_pandas(bars) for name, bars in each.items()}, axis=axis)
    getattr(joined, f"to_{form}")(tmp_path / f"x.{form}")
    frame = load(tmp_path).frame
    for name, bars in each.items():
        assert frame.filter(symbol=name).select(bars.columns).rows() == bars.rows()


def test_an_aggregation_with_two_levels_is_one_series():
    frame = as_pandas(DAYS)
    frame.columns = pd.MultiIndex.from_arrays([["close"] * 4 + ["volume"], VALUES])
    assert same_bars(load_bars(frame, ReadOptions()), DAYS)


def test_a_pandas_series():
    bars = load_bars(as_pandas(DAYS)["close"], ReadOptions())
    assert same_bars(bars, DAYS["time", "close"])


def test_pandas_periods_do_not_pass_for_a_spreadsheet_s_dates(tmp_path):
    as_pandas(DAYS).to_period("D").rename_axis("date").to_parquet(tmp_path / "x.parquet")
    with pytest.raises(UserError, match="to_timestamp"):
        load(tmp_path)


def test_dates_with_an_hour_are_no_epochs(tmp_path):
    hours = walk(step=timedelta(hours=1))
    assert same_bars(
        load(written(tmp_path, hours, f"date,{NAMES}", "{time:%Y%m%d%H}," + BAR)), hours
    )


def test_an_offset_in_the_header(tmp_path):
    path = written(tmp_path, MINUTES, f"Time (UTC+8),{NAMES}", "{time}," + BAR)
    assert load(path, timezone="UTC").frame["time"][0] == datetime(2024, 1, 16, 1, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    ("time", "warning"),
    [
        (pl.col("time").dt.epoch("d"), "Saturday"),  # R counts from 1970
        (pl.col("time").dt.epoch("d") + 3653, "Saturday"),  # Stata and SAS, from 1960
        (pl.col("time").dt.epoch("s") + 4 * 10**9, "yet to come"),
    ],
)
def test_numbers_that_count_from_another_day_are_doubted(tmp_path, time, warning):
    weekdays = walk(60).filter(pl.col("time").dt.weekday() < 6)
    assert load(save(tmp_path / "x.csv", weekdays)).warnings == []
    assert warning in load(save(tmp_path / "x.csv", weekdays.with_columns(time))).warnings[0]
