"""Contracts that all follow one known path, each at its own premium."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
import zstandard

from tests.support.bar_files import ALWAYS, VALUES, as_dbn, load, same_bars, save, walk
from trainshed.errors import UserError
from trainshed.market.reading import ReadOptions, load_bars
from trainshed.market.reading.contracts import is_combination, parse_contract

PRICES = VALUES[:4]
PATH = walk(5, start=datetime(2024, 3, 4, tzinfo=UTC))  # Monday to Friday


def contract(symbol, premium, volumes, path=PATH):
    volume = pl.Series("volume", volumes, pl.Float64)
    frame = path.with_columns(pl.col(PRICES) * premium, volume, symbol=pl.lit(symbol))
    return frame.drop_nulls()


def read(*frames, **options):
    return load_bars(pl.concat(frames), ReadOptions(**options))


MARCH = contract("ESH4", 1.0, [90, 40, 60, 70, 70])
JUNE = contract("ESM4", 1.02, [10, 60, 40, 30, 30])


def test_the_roll_follows_the_previous_session_and_never_goes_back():
    bars = read(MARCH, JUNE)
    assert bars.frame["symbol"].to_list() == ["ES"] * 5
    assert bars.frame["contract"].to_list() == ["ESH4"] * 2 + ["ESM4"] * 3
    assert bars.dropped == {"not_front": 5}


def test_a_roll_is_no_jump_and_the_raw_price_stays():
    bars = read(MARCH, JUNE)
    np.testing.assert_allclose(bars.frame.select(PRICES), PATH.select(PRICES))
    assert bars.frame["raw_close"].to_list() == [*MARCH["close"][:2], *JUNE["close"][2:]]
    assert bars.rolls[0].ratio == pytest.approx(1.02)


def test_later_data_changes_no_earlier_bar():
    whole = read(MARCH, JUNE).frame
    for days in range(1, 5):
        assert read(MARCH.head(days), JUNE.head(days)).frame.rows() == whole.head(days).rows()


def test_a_thin_session_decides_no_roll():
    bars = read(contract("ESH4", 1, [900, 1, 900, 900, 900]), contract("ESZ4", 1.1, [5] * 5))
    assert set(bars.frame["contract"]) == {"ESH4"}


def test_a_contract_that_ends_hands_over():
    bars = read(contract("ESH4", 1, [90, 90, 90, None, None]), JUNE)
    assert bars.frame["contract"].to_list() == ["ESH4"] * 3 + ["ESM4"] * 2
    np.testing.assert_allclose(bars.frame["close"], PATH["close"])


def test_intraday_rolls_wait_for_the_next_session():
    path = walk(72, start=datetime(2024, 1, 8, 23, tzinfo=UTC), step=timedelta(hours=1))
    bars = read(
        contract("NQH4", 1, [9] * 24 + [1] * 48, path), contract("NQM4", 1.01, [5] * 72, path)
    )
    assert [roll.time for roll in bars.rolls] == [path["time"][48]]


def test_spreads_go_by_name_and_other_symbols_pass_through():
    share = contract("SPY", 1, [1] * 5)
    bars = read(MARCH, JUNE, contract("ESH4-ESM4", 0.5, [999] * 5), share)
    assert bars.dropped["spread"] == 5
    passed = bars.frame.filter(symbol="SPY")
    assert passed["close"].equals(share["close"]) and passed["contract"].count() == 0


def test_symbols_name_a_root_or_a_contract():
    every = (MARCH, JUNE, contract("NQH4", 4, [1] * 5))
    assert set(read(*every).frame["symbol"]) == {"ES", "NQH4"}
    assert set(read(*every, symbols="NQ").frame["symbol"]) == {"NQ"}
    assert same_bars(read(*every, symbols="ESM4"), JUNE)
    with pytest.raises(UserError, match="Choices: ES, NQ"):
        read(*every, symbols="GC")


def test_a_root_and_a_share_of_the_same_name_stay_apart():
    assert set(read(MARCH, JUNE, contract("ES", 1, [1] * 5)).frame["symbol"]) == {"ES", "ES.FUT"}


@pytest.mark.parametrize("names", [("CMIG3", "CMIG4"), ("ES_H1", "ES_M5"), ("ABCN3", "ABCV3")])
def test_names_that_only_look_like_contracts(names):
    assert set(read(*(contract(name, 1, [1] * 5) for name in names)).frame["symbol"]) == set(names)


@pytest.mark.parametrize(
    ("symbol", "root", "expiry"),
    [
        ("ESH4", "ES", (2024, 3)),
        ("ESZ0", "ES", (2030, 12)),
        ("SR3Z3", "SR3", (2023, 12)),
        ("M2KM24", "M2K", (2024, 6)),
        ("6EH4.XCME", "6E", (2024, 3)),
        ("CME_MINI:ESH2025", "ES", (2025, 3)),
        ("ES_M24_1min", "ES", (2024, 6)),
        ("ES-2024M", "ES", (2024, 6)),
        ("F.US.EPM24", "EP", (2024, 6)),
        ("C K4 Comdty", "C", (2024, 5)),
        ("ES 06-24", "ES", (2024, 6)),
        ("BRN FMZ0024!", "BRN", (2024, 12)),
        ("FESX SI 20240315 PS", "FESX", (2024, 3)),
    ],
)
def test_contract_names(symbol, root, expiry):
    parsed = parse_contract(symbol)
    year, month = divmod(parsed.expiry(date(2024, 3, 1)), 12)
    assert (parsed.root, (year, month + 1)) == (root, expiry)


def test_combination_names():
    spreads = [
        "CLH4-BZH4",
        "CL:BF F4-G4-H4",
        "UD:1V: VT 2533",
        "ESH4 C5000",
        "BRN FMZ0024-BRN FMF0025",
    ]
    assert all(map(is_combination, spreads))
    assert not any(
        map(
            is_combination,
            ["BRK-B", "BTC-USD", "EUR/USD", "NYSE:GE", "ES.v.0", "NYSE:GE 1D", "BMW:GR Equity"],
        )
    )


@pytest.mark.parametrize("names", [("ESH4", "ESM4"), ("202403", "202406")])
def test_contracts_in_a_column_of_their_own(names):
    frames = (
        frame.with_columns(symbol=pl.lit("ES"), contract=pl.lit(name))
        for frame, name in zip((MARCH, JUNE), names, strict=True)
    )
    bars = read(*frames)
    assert bars.frame["symbol"].to_list() == ["ES"] * 5
    np.testing.assert_allclose(bars.frame["close"], PATH["close"])


def test_one_file_for_each_contract(tmp_path):
    for frame in (MARCH, JUNE):
        save(tmp_path / f"{frame['symbol'][0]}.csv", frame.drop("symbol"))
    assert [(roll.old, roll.new) for roll in load(tmp_path).rolls] == [("ESH4", "ESM4")]


SPLICED = pl.concat([MARCH.head(2).with_columns(id=7), JUNE.tail(3).with_columns(id=8)])
SPLICE = [("ES.v.0", 7, ALWAYS[0], date(2024, 3, 6)), ("ES.v.0", 8, date(2024, 3, 6), ALWAYS[1])]


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("pack", [bytes, zstandard.compress])
def test_a_vendor_s_continuous_symbol_is_adjusted_where_its_instrument_changes(
    tmp_path, version, pack
):
    bars = load(save(tmp_path / "es.dbn", pack(as_dbn(SPLICED, SPLICE, version=version))))
    assert set(bars.frame["symbol"]) == {"ES.v.0"}
    np.testing.assert_allclose(bars.frame["close"], PATH["close"])
    assert "no bar in common" in bars.warnings[0]


def test_an_instrument_id_means_what_its_dates_say(tmp_path):
    mappings = [("AAA", 7, ALWAYS[0], date(2024, 3, 6)), ("BBB", 7, date(2024, 3, 6), ALWAYS[1])]
    path = save(tmp_path / "x.dbn", as_dbn(PATH.with_columns(id=7), mappings))
    assert load(path).frame["symbol"].to_list() == ["AAA"] * 2 + ["BBB"] * 3


@pytest.mark.parametrize("pack", [bytes, zstandard.compress])
@pytest.mark.parametrize("keep", [20, -9])
def test_a_dbn_file_that_is_cut_short_is_refused(tmp_path, pack, keep):
    with pytest.raises(UserError, match="cut short"):
        load(save(tmp_path / "es.dbn", pack(as_dbn(SPLICED, SPLICE))[:keep]))


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_databento_exports_with_fixed_or_decimal_prices(tmp_path, fixed, form):
    price = (pl.col(PRICES) * 1e9).round().cast(pl.Int64) if fixed else pl.col(PRICES)
    frame = PATH.with_columns(price, pl.col("time").dt.epoch("ns"), rtype=35, symbol=pl.lit("SPY"))
    if fixed:
        frame[4, "close"] = 2**63 - 1  # undefined
    getattr(frame.rename({"time": "TS_EVENT"}), f"write_{form}")(tmp_path / f"x.{form}")
    assert same_bars(load(tmp_path), PATH.head(4 if fixed else 5))


def test_databento_exports_that_cannot_be_bars(tmp_path):
    rows = pl.concat([MARCH.with_columns(instrument_id=7), JUNE.with_columns(instrument_id=8)])
    rows = rows.drop("symbol").rename({"time": "ts_event"}).with_columns(rtype=35, publisher_id=1)
    with pytest.raises(UserError, match="map_symbols"):
        load(save(tmp_path / "x.csv", rows))
    assert set(load(tmp_path, columns={"symbol": "instrument_id"}).frame["symbol"]) == {"7", "8"}
    with pytest.raises(UserError, match="trades"):
        load(save(tmp_path / "x.csv", rows.select("ts_event", "rtype", price="close")))


def test_a_delivery_month_marks_the_rolls():
    frame = SPLICED.with_columns(symbol=pl.lit("&ES")).rename({"id": "Delivery Month"})
    np.testing.assert_allclose(read(frame).frame["close"], PATH["close"])


def test_timeframes_in_names_are_no_contracts():
    steps = {"GOLDM5": timedelta(minutes=5), "GOLDH4": timedelta(hours=4)}
    frames = (walk(step=step).with_columns(symbol=pl.lit(name)) for name, step in steps.items())
    assert set(read(*frames).frame["symbol"]) == set(steps)


def test_a_series_stuck_in_a_quiet_contract_is_pointed_out():
    near = contract("CLJ4", 1, [900] * 40, walk())
    far = contract("CLZ4", 1.1, [9, 9, 2000] + [9] * 37, walk())
    assert "first: CLZ4 on 2024-01-05" in read(near, far).warnings[0]
    assert read(MARCH, JUNE).warnings == []
