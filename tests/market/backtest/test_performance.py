import numpy as np
import pytest

from tests.support.markets import tape
from trainshed.evaluation.sharpe import sharpe, sharpe_interval
from trainshed.market.backtest.ledger import (
    Ledger,
    baselines,
    drawdowns,
    figures,
)


def test_figures_worked_out_by_hand():
    ledger = Ledger(tape([0.02, 0.03, -0.01, 0.04], fee=0.001), np.array([1.0, -1, 0, 1]))
    net = np.array([0.019, -0.032, -0.001, 0.038])  # after 1, 2, 1 and 2 sides
    assert figures(ledger) == pytest.approx(
        {
            "sharpe": net.mean() / net.std(ddof=1) * 252**0.5,
            "net_return": 0.024,
            "gross_return": 0.03,
            "drawdown": 0.033,
            "turnover": 6 / (4 / 252),
            "exposure": 0.75,
            "break_even_bps": 50,
            "net_at_double_cost": 0.018,
            "net_one_bar_later": 0.03 + 0.01 - 0.004,
        }
    )


def test_the_portfolio_shares_its_capital_equally():
    moves = np.random.default_rng(0).normal(0, 0.01, (3, 50))
    ledger = baselines(tape(moves))["momentum"]
    each = [figures(own)["net_return"] for _, own in ledger.by_symbol()]
    assert figures(ledger)["net_return"] == pytest.approx(np.mean(each))
    twins = baselines(tape(moves[[0, 0]]))["momentum"]
    assert figures(twins) == pytest.approx(figures(baselines(tape(moves[0]))["momentum"]))


def test_a_loss_from_the_start_is_a_drawdown():
    assert drawdowns(np.array([-1.0, 3, -1, -2])).tolist() == [1, 0, 1, 3]


@pytest.mark.parametrize("daily", [np.zeros(50), np.full(50, 0.1), np.array([0.01])])
def test_returns_that_never_vary_score_zero(daily):
    assert sharpe(daily, 252) == 0


def test_the_interval_holds_the_true_ratio_and_widens_for_dependent_days():
    rng = np.random.default_rng(0)
    found = np.array(
        [sharpe_interval(rng.standard_t(5, 252) / 1.291 + 252**-0.5, 252) for _ in range(150)]
    )
    assert 0.88 <= np.mean((found[:, 0] < 1) & (found[:, 1] > 1)) <= 0.99
    assert np.diff(found).mean() == pytest.approx(2 * 1.96, rel=0.1)
    low, high = sharpe_interval(rng.normal(size=84).repeat(3), 252)
    assert high - low > 1.25 * 2 * 1.96
