"""Orders that the market would not have filled, and what a roll costs."""

import numpy as np
import polars as pl
import pytest

from tests.support.markets import bars, by_hand, planted
from tests.support.panels import PRICES, hours, prepared, random_bars
from trainshed.market.backtest.ledger import Ledger, baselines
from trainshed.market.backtest.tape import Tape, tape_of
from trainshed.market.source import BarsSource
from trainshed.workloads.trading.gym import TradingEnv


def with_locks(limit):
    """The last ten bars are the test split. Its third, fourth and fifth are locked."""
    closes = 100 + np.sin(np.arange(40))
    closes[32:] *= (1 + limit) ** np.minimum(np.arange(1, 9), 3)
    closes[32:35] = closes[31] * (1 + limit) ** np.arange(1, 4)
    locked = pl.int_range(40).is_between(32, 34)
    frame = bars(closes * 1.002, closes)
    return frame.with_columns(
        pl.when(locked).then("close").otherwise(name).alias(name) for name in PRICES
    )


def panel_of(frame, folder):
    return prepared(frame, folder, context=2, horizon=1, split=[0.5, 0.25, 0.25])


@pytest.mark.parametrize("side", [1, -1])
def test_an_order_waits_until_the_lock_ends(tmp_path, side):
    tape = tape_of(panel_of(with_locks(0.1 * side), tmp_path), "test")
    chasing = side * (np.arange(10) >= 3)
    assert Ledger.aiming_at(tape, chasing).position.tolist() == [0] * 5 + [side] * 5
    fleeing = -side * (np.arange(10) < 3)
    assert Ledger.aiming_at(tape, fleeing).position.tolist() == [-side] * 5 + [0] * 5
    leaving = side * (np.arange(10) < 3)  # the queue at the limit takes the other side at once
    assert Ledger.aiming_at(tape, leaving).position.tolist() == leaving.tolist()


def test_an_agent_is_not_paid_for_a_fill_that_it_did_not_get(tmp_path):
    env = TradingEnv(panel_of(with_locks(0.1), tmp_path), "test")
    env.reset(options={"start": 3})
    steps = [env.step(2) for _ in range(3)]
    assert [step[4]["position"] for step in steps] == [0, 0, 1]
    assert [step[1] for step in steps[:2]] == [0, 0]
    assert steps[0][0][-3:].tolist() == [0, 1, 0]  # it sees that it is still flat


def test_among_closes_alone_a_repeated_move_is_a_lock(tmp_path):
    tape = tape_of(panel_of(with_locks(0.1).select("time", "close"), tmp_path), "test")
    assert np.flatnonzero(~tape["can_buy"]).tolist() == [3, 4]


def test_a_lock_that_begins_within_a_day_holds_for_its_other_bars(tmp_path):
    frame = random_bars(hours(28))
    limit, row = frame["close"][-8] * 1.1, pl.int_range(pl.len()) - len(frame)
    frame = frame.with_columns(
        pl.when(row >= (-5 if name in ("high", "close") else -4))
        .then(limit)
        .otherwise(name)
        .alias(name)
        for name in PRICES
    )
    assert tape_of(panel_of(frame, tmp_path), "test")["can_buy"][-6:].tolist() == [1, 1, 0, 0, 0, 0]


def test_a_bar_without_a_trade_fills_nothing(tmp_path):
    frame = with_locks(0).with_columns(volume=(pl.col("high") > pl.col("low")).cast(int))
    tape = tape_of(panel_of(frame, tmp_path), "test")
    assert np.flatnonzero(~tape["can_buy"] & ~tape["can_sell"]).tolist() == [2, 3, 4]


def test_an_ordinary_market_fills_every_order(tmp_path):
    tape = tape_of(prepared(planted(0, days=500), tmp_path), "train")
    assert (tape["can_buy"] & tape["can_sell"]).all()


def test_the_baselines_buy_no_locked_price_either(real_data, tmp_path):
    path = real_data / "cases/limit-locked/locked.csv"
    panel = BarsSource(BarsSource.Config(path=str(path), horizon=1)).prepare(tmp_path)
    ledger = baselines(tape := tape_of(panel, "all"))["momentum"]
    filled = pl.read_csv(path).rename(str.lower).with_columns(move=pl.col("close").diff())
    filled = filled.tail(len(tape))
    lock = ((filled["high"] == filled["low"]) * filled["move"].sign()).to_numpy()
    assert np.abs(lock).sum() > 150
    for each in (ledger, ledger.delayed()):
        assert ((each.position - tape.before(each.position)) * lock <= 0).all()


@pytest.mark.parametrize(("after", "sides"), [(1, 2), (0, 1), (-1, 2)])
def test_only_a_position_that_is_kept_pays_for_the_roll(tmp_path, after, sides):
    frame, settings, *_ = by_hand()
    tape = tape_of(prepared(frame, tmp_path, **settings), "test")
    ledger = Ledger(tape, np.array([0, 0, 1, 1, after, after, after], float))
    assert ledger.sides[2:5].sum() == 1 + sides


def test_a_tape_of_format_1_opens_with_its_rolls(tmp_path):
    frame, settings, *_ = by_hand()
    tape = tape_of(prepared(frame, tmp_path, **settings), "test")
    steps = tape.steps.drop("roll", "fee_seen", "can_buy", "can_sell")
    steps = steps.with_columns(forced=pl.Series([0, 0, 0, 2, 0, 0, 1]))
    Tape(steps, 252, "1 bp").write(tmp_path / "tape.parquet")
    ledgers = (Ledger(each, np.ones(7)) for each in (Tape.read([tmp_path / "tape.parquet"]), tape))
    np.testing.assert_array_equal(*(each.cost for each in ledgers))


def test_a_file_that_turns_to_closes_alone_is_not_locked_ever_after(tmp_path):
    frame = random_bars(hours(400, last=10), volatility=0.02)
    later = pl.int_range(pl.len()) > 20
    frame = frame.with_columns(pl.when(later).then("close").otherwise(p).alias(p) for p in PRICES)
    tape = tape_of(prepared(frame, tmp_path), "all")
    assert (tape["can_buy"] & tape["can_sell"]).mean() > 0.98
