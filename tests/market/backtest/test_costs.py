import numpy as np
import pytest

from tests.support.markets import planted
from trainshed.config.validation import validate
from trainshed.errors import UserError
from trainshed.market.backtest.costs import fees, rate_for, shared_terms
from trainshed.market.backtest.tape import tape_of
from trainshed.market.source import BarsSource


@pytest.mark.parametrize(
    ("costs", "symbol", "is_future", "expected"),
    [
        ("auto", "AAPL", False, 5e-4),
        ("auto", "ES", False, 5e-4),  # Eversource
        ("auto", "CL", True, 5e-4),
        ("auto", "ES", True, (12.5 + 2.5) / (50 * 5000)),
        ("auto", "ESH4", True, (12.5 + 2.5) / (50 * 5000)),
        ("auto", "NQ.v.0", True, (5 + 2.5) / (20 * 5000)),
        ("nq", "mine", False, (5 + 2.5) / (20 * 5000)),
        (0, "ES", True, 0),
        (1.5, "ES", True, 1.5e-4),
        ({"tick_size": 1, "point_value": 5, "ticks": 2, "fee": 1}, "YM", True, 11 / (5 * 5000)),
    ],
)
def test_the_cost_of_a_side_at_a_price_of_5000(costs, symbol, is_future, expected):
    rate = rate_for(costs, symbol, is_future=is_future)
    assert fees(rate, np.array([5000.0])) == pytest.approx([expected])


@pytest.mark.parametrize("costs", [-1, True, None, "CL", float("nan"), {"ticks": 1}, [1]])
def test_bad_costs_are_refused_with_the_forms_that_work(costs):
    with pytest.raises(UserError, match=r"data\.costs.*basis points"):
        validate(BarsSource.Config, {"costs": costs}, "data")


def test_other_costs_reuse_the_cached_data(tmp_path):
    planted(0, days=200, symbols=1).write_parquet(path := tmp_path / "bars.parquet")
    for costs in (1, 7):
        panel = BarsSource(BarsSource.Config(path=str(path), costs=costs)).prepare(tmp_path)
        assert tape_of(panel, "test")["fee"] == pytest.approx(costs / 1e4)
    assert sum(entry.is_dir() for entry in tmp_path.iterdir()) == 1


def test_contracts_of_one_root_may_share_their_terms():
    assert shared_terms("ES", ["ESH4", "ESM4", "ES.v.0"]) is None
    assert shared_terms("auto", ["ESH4", "NQH4"]) is None
    assert "ES and NQ" in shared_terms("ES", ["ESH4", "NQH4"])
