from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from tests.support.markets import RULES, simulated, tape
from trainshed.market.backtest.ledger import Ledger, baselines
from trainshed.report.backtest.sections import sections
from trainshed.report.backtest.verdict import Backtest, notes, sentence


def judged(*arguments, **market):
    return Backtest("ppo", simulated(*arguments, **market))


def test_rules_without_skill_are_seldom_credited_with_an_edge():
    cases = [
        judged(seed, rule, days=500, drift=drift)
        for seed, (rule, drift, _) in enumerate(product(RULES, (0, 2.0), range(20)))
    ]
    assert np.mean([case.profit.is_positive for case in cases]) > 0.12  # the drift does pay
    assert np.mean([case.outcome == "better" for case in cases]) <= 0.04


def test_holding_the_laggards_of_many_rising_symbols_is_no_skill():
    cases = [judged(seed, "laggards", symbols=40, drift=2.0) for seed in range(40)]
    assert sum(case.made_money for case in cases) >= 30
    assert sum(case.outcome == "better" for case in cases) <= 3


def test_real_skill_is_found():
    cases = [judged(seed, "random", skill=3.0) for seed in range(20)]
    assert sum(case.outcome == "better" for case in cases) >= 18
    assert sentence(cases[0]).startswith("ppo has an edge")


@pytest.mark.parametrize("rule", ["long", "mostly_long"])
def test_being_long_in_a_rising_market_is_no_skill(rule):
    test = judged(0, rule, drift=4.0)
    assert test.made_money
    assert test.outcome == "no_evidence"
    assert "merely being long in a rising market" in sentence(test)


def test_an_edge_that_momentum_has_too_is_not_credited():
    rng = np.random.default_rng(0)
    moves = rng.normal(0, 0.01, 1500) + 0.005 * np.sign(np.sin(np.arange(1500) / 50))
    momentum = baselines(tape(moves))["momentum"]
    halfhearted = momentum.position * (rng.random(150) < 0.6).repeat(10)
    test = Backtest("ppo", replace(momentum, position=halfhearted))
    assert test.timing.is_positive
    assert test.outcome == "no_evidence"
    assert "beats momentum" in sentence(test)


@pytest.mark.parametrize(("days", "skill"), [(1, 0), (36, 20.0), (120, 0)])
def test_a_short_test_split_is_called_short(days, skill):
    test = judged(0, "long" if days == 1 else "random", days=days, skill=skill)
    assert test.outcome == "too_short"
    assert f"too short to tell. Over {days} day" in sentence(test)


def test_trading_noise_at_a_cost_is_a_loss():
    rng = np.random.default_rng(0)
    ledger = Ledger(tape(rng.normal(0, 0.002, 500)), rng.choice([-1.0, 1], 500))
    assert Backtest("ppo", ledger).outcome == "worse"


def test_an_agent_that_never_trades_is_told_so():
    test = Backtest("ppo", baselines(tape(np.random.default_rng(0).normal(0, 0.01, 300)))["flat"])
    assert test.outcome == "no_evidence"
    assert "stayed flat" in sentence(test)


def test_a_fragile_or_incredible_profit_gets_a_note():
    moves = np.random.default_rng(0).normal(0, 0.001, 500)
    test = Backtest("ppo", Ledger(tape(moves), np.sign(moves)))
    said = " ".join(notes(test))
    assert test.outcome == "better"
    assert all(words in said for words in ("double the cost", "one bar later", "So high"))
    stale = replace(test.ledger.tape, steps=test.ledger.tape.steps.with_columns(stale=True))
    assert "100% of the opens" in " ".join(notes(Backtest("ppo", Ledger(stale, np.sign(moves)))))


def test_an_edge_from_a_few_days_gets_a_note():
    side = np.tile([1.0, -1], 250)
    gains = np.full(500, 1e-4)
    steady = Backtest("ppo", Ledger(tape(side * np.linspace(1, 2, 500) * gains, fee=0), side))
    gains[::100] = 0.02
    lumpy = Backtest("ppo", Ledger(tape(side * gains, fee=0), side))
    assert steady.outcome == lumpy.outcome == "better"
    assert "5 days made 67% of the profit" in " ".join(notes(lumpy))
    assert "days made" not in " ".join(notes(steady))


def test_thinned_charts_keep_the_final_return_and_the_deepest_drawdown():
    test = judged(0, "trend", days=5003, symbols=2)
    equity, _, symbols = sections(test)
    returns, depth = (chart.lines[0].y for chart in equity.charts)
    assert len(returns) <= 1000
    assert returns[-1] == pytest.approx(test.ours["net_return"])
    assert -min(depth) == pytest.approx(test.ours["drawdown"])
    assert [row[0] for row in symbols.table.rows] == ["S00", "S01"]
