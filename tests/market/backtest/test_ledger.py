import numpy as np
import polars as pl
import pytest

from tests.support.markets import HAND_POSITIONS, bars, by_hand, planted, tape, weekdays
from tests.support.panels import PRICES, hours, prepared, random_bars
from trainshed.market.backtest.ledger import Ledger, baselines, follow
from trainshed.market.backtest.tape import days_a_year, tape_of
from trainshed.market.source import BarsSource


def test_a_case_worked_out_by_hand(tmp_path):
    frame, settings, gross, cost = by_hand()
    ledger = Ledger(tape_of(prepared(frame, tmp_path, **settings), "test"), HAND_POSITIONS)
    np.testing.assert_allclose(ledger.gross, gross, atol=1e-12)
    np.testing.assert_allclose(ledger.cost, cost, atol=1e-12)
    assert ledger.tape.steps["time"].to_list() == frame["time"][19:-1].to_list()
    assert ledger.tape.steps["day"].to_list() == frame["time"][20:].dt.date().to_list()


def test_a_move_that_is_over_by_the_next_open_cannot_be_earned(tmp_path):
    inside = np.random.default_rng(0).normal(0, 0.01, 2000)
    opens = 100 * np.cumprod(np.r_[1, (1 + inside[:-1]) ** 2])  # each gap repeats the bar before
    panel = prepared(bars(opens, opens * (1 + inside)), tmp_path)
    seen = panel.rows("test", horizon=1)
    position = np.sign(inside[seen])
    at_the_close = position * np.expm1(panel.values[seen + 1])
    assert at_the_close.sum() > 2
    assert abs(Ledger(tape_of(panel, "test"), position).gross.sum()) < 0.7


def test_a_short_loses_all_that_the_price_gains():
    assert Ledger(tape([1.0, -0.5], fee=0), np.array([-1.0, -1])).gross.tolist() == [-1, 0.5]


@pytest.mark.parametrize(("split", "later"), [("train", "val"), ("val", "test")])
def test_no_price_of_a_later_split_enters_a_tape(tmp_path, split, later):
    frame = planted(0, days=300, symbols=2)
    panel = prepared(frame, tmp_path)
    is_later = pl.col("time").dt.epoch("ns") >= getattr(panel.boundaries, later)
    changed = frame.with_columns(pl.col(PRICES) * pl.when(is_later).then(1.2).otherwise(1))
    other = prepared(changed, tmp_path)
    assert tape_of(other, split).steps.equals(tape_of(panel, split).steps)
    assert not tape_of(other, later).steps.equals(tape_of(panel, later).steps)


def test_each_symbol_starts_flat_and_pays_to_leave():
    held = baselines(tape(np.zeros((2, 3))))["buy_and_hold"]
    assert held.sides.tolist() == [1, 0, 1, 1, 0, 1]
    assert held.delayed().position.tolist() == [0, 1, 1, 0, 1, 1]


def test_passive_holdings_are_the_overall_average_and_each_symbol_s_so_far():
    ledger = Ledger(tape([[1.0, 1], [1, 5]]), np.array([1.0, 0, -1, 1]))
    overall, so_far, with_drift = ledger.passive
    assert overall.tolist() == [0.25, 0.25, 0.25, 1.25]
    assert so_far.tolist() == [1, 0.5, -1, 0]
    assert with_drift.tolist() == [1, -0.5, -1, 2]


def test_momentum_goes_by_the_twenty_bars_up_to_the_close_seen(tmp_path):
    frame = planted(1, days=400, symbols=2)
    momentum = baselines(tape_of(prepared(frame, tmp_path), "test"))["momentum"]
    signs = frame.with_columns(expected=pl.col("close").diff(20).sign().over("symbol"))
    expected = momentum.tape.steps.join(signs, on=["symbol", "time"], maintain_order="left")
    assert momentum.position.tolist() == expected["expected"].to_list()


def test_a_policy_is_followed_from_flat_in_each_series():
    one_step_longer = np.tile([1, 2, 0], (5, 1))
    first = np.array([True, False, False, True, False])
    assert follow(one_step_longer, first).tolist() == [1, -1, 0, 1, -1]


def test_folds_read_back_as_one_backtest_with_the_same_total(tmp_path):
    frame, folders, parts = planted(2, days=400, symbols=2), [], []
    for fold in range(3):
        part = tape_of(prepared(frame, tmp_path, folds=3, fold=fold), "test")
        parts.append(baselines(part)["momentum"])
        folders.append(tmp_path / f"fold[{fold}]")
        parts[-1].write(folders[-1])
    pooled, whole = Ledger.read(folders), tape_of(prepared(frame, tmp_path), "test")
    assert pooled.tape.steps["symbol", "time"].equals(whole.steps["symbol", "time"])
    assert pooled.net.sum() == pytest.approx(sum(part.net.sum() for part in parts))
    assert (pooled.tape.costs, pooled.tape.days_a_year) == ("5 bp", whole.days_a_year)


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (weekdays(10), 261),  # from a Monday to a Friday
        (weekdays(1000), 261),
        (weekdays(1000).gather_every(5), 52),
        (hours(90), 261),
        (pl.Series(np.arange(5000) * 3600 * 10**9).cast(pl.Datetime("ns")), 365),
    ],
)
def test_a_year_is_counted_on_the_calendar_of_the_data(times, expected):
    assert round(days_a_year(times.to_physical().to_numpy(), None)) == expected


def test_a_share_beside_a_coin_keeps_its_own_year(tmp_path):
    coin = planted(1, days=1400, symbols=1)
    daily = pl.col("time").first() + pl.duration(days=pl.int_range(pl.len()))
    coin = coin.with_columns(symbol=pl.lit("BTC"), time=daily.dt.cast_time_unit("ns"))
    panel = prepared(pl.concat([coin, planted(0, days=1000, symbols=1)]), tmp_path)
    parts = baselines(tape_of(panel, "test"))["momentum"].by_symbol()
    years = {name: part.tape.days_a_year for name, part in parts}
    assert years == pytest.approx({"BTC": 365, "S0": 261}, rel=0.01)


def test_unchanged_closes_are_no_stale_opens(tmp_path):
    frame = planted(0, days=400, symbols=1).select("time", "close")
    frame = frame.with_columns(pl.col("close").gather(np.arange(400) // 4 * 4))
    assert not tape_of(prepared(frame, tmp_path), "test")["stale"].any()


def test_bars_of_one_day_add_up_to_that_day(tmp_path):
    held = baselines(tape_of(prepared(random_bars(hours(140)), tmp_path), "test"))["buy_and_hold"]
    assert len(held.tape) == 7 * 15
    np.testing.assert_allclose(held.tape.by_day(held.net), held.net.reshape(15, 7).sum(axis=1))


def test_the_rolls_of_real_futures_are_paid_and_are_no_return(real_data, tmp_path):
    path = real_data / "bars" / "glbx-mdp3-20100606-20250924.ohlcv-1d.dbn.zst"
    panel = BarsSource(BarsSource.Config(path=str(path), symbols=["ES"])).prepare(tmp_path)
    found = tape_of(panel, "test")
    assert found["roll"].sum() / found.years == pytest.approx(4, abs=0.5)
    assert "tick" in found.costs
    assert 0.3 / 7000 < found["fee"].min() < found["fee"].max() < 0.3 / 4000
    rows, close = panel.rows("test", horizon=1), panel.prices.close
    assert np.prod(1 + found["move"]) == pytest.approx(close[-1] / panel.prices.open[rows[0] + 1])
