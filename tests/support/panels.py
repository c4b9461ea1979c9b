"""Generated bars, and panels made from frames."""

from datetime import datetime
from uuid import uuid4

import numpy as np
import polars as pl

from trainshed.market.source import BarsSource

PRICES = ("open", "high", "low", "close")


def hours(days, first=9, last=16, start=datetime(2021, 1, 4), every="1h"):
    """Times from the hour `first` up to `last` on weekdays."""
    end = pl.Series([start]).dt.offset_by(f"{days}d")[0]
    times = pl.datetime_range(start, end, every, closed="left", time_unit="ns", eager=True)
    return times.filter((times.dt.weekday() < 6) & times.dt.hour().is_between(first, last - 1))


def random_bars(times, symbol="AAA", seed=0, volatility=0.004):
    rng, size = np.random.default_rng(seed), len(times)
    close = 100 * np.exp(np.cumsum(rng.normal(0, 1, size) * volatility))
    opening = np.r_[100, close[:-1]] * np.exp(rng.normal(0, 0.1, size) * volatility)
    reach = np.exp(np.abs(rng.normal(0, 0.5, (2, size))) * volatility)
    return pl.DataFrame(
        {
            "symbol": [symbol] * size,
            "time": times,
            "open": opening,
            "high": np.maximum(opening, close) * reach[0],
            "low": np.minimum(opening, close) / reach[1],
            "close": close,
            "volume": rng.lognormal(8, 0.5, size).round(),
        }
    )


def two_symbols(days=200):
    """The second starts later than the first."""
    times = hours(days)
    return pl.concat([random_bars(times), random_bars(times[100:], "BBB", seed=1)])


def prepared(frame, folder, source=BarsSource, **settings):
    path = folder / uuid4().hex / "data.parquet"
    path.parent.mkdir()
    frame.write_parquet(path)
    return source(source.Config(path=str(path), **settings)).prepare(folder, write=False)


def assert_same_inputs(left, right, tolerance=0.0):
    """Two batches of windows agree in all but their labels."""
    assert len(left.observed) > 0
    for name in left._fields[:-1]:
        np.testing.assert_allclose(
            getattr(left, name), getattr(right, name), rtol=0, atol=tolerance, err_msg=name
        )
