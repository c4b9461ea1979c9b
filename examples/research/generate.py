"""Daily bars with planted cross-sectional signals, and two files to join to them.

python examples/research/generate.py FOLDER [--symbols 40] [--days 1000] [--signal 1] [--seed 0]

bars.csv    A stock gives back part of yesterday's move against the market. `forward_5` is the log
            return over the next five bars, for data.target_lag=5.
scores.csv  A score for each stock and day. It is published two days after its date (lag: 2d), and
            foretells the stock's move on the bar after that.
fear.csv    One series for the whole market (lag: 0d), which tells how large tomorrow's move is.

The planted moves come after the open, so an order can earn them. With --signal 0 nothing foretells
a direction.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

REVERSAL, SCORE = 0.15, 0.2  # correlations with the next bar's own move, at --signal 1
LAG = np.timedelta64(2, "D")


def generate(symbols=40, days=1000, signal=1.0, seed=0):
    """The three tables, by name."""
    rng = np.random.default_rng(seed)
    dates = np.busday_offset("2018-01-01", np.arange(days))
    scores, own, gaps = rng.normal(size=(3, days, symbols))
    published = np.searchsorted(dates + LAG, dates, side="right") - 1
    fear = np.zeros(days)
    for day in range(1, days):
        score = scores[published[day - 1]] if published[day - 1] >= 0 else 0
        own[day] += signal * (SCORE * score - REVERSAL * own[day - 1])
        fear[day] = 0.97 * fear[day - 1] + 0.08 * rng.normal()
    market = 0.008 * np.exp(np.r_[0, fear[:-1]]) * rng.normal(size=days)
    volatility = rng.uniform(0.01, 0.02, symbols)
    inside = market[:, None] + volatility * own
    close = 50 * np.exp((inside + 0.2 * volatility * gaps).cumsum(axis=0))
    opening = close / np.exp(inside)
    reach = np.exp(0.4 * volatility * np.abs(rng.normal(size=(2, days, symbols))))

    def table(**columns):
        names = np.tile([f"S{index:03}" for index in range(symbols)], days)
        values = {name: each.ravel() for name, each in columns.items()}
        return pl.DataFrame({"date": dates.repeat(symbols), "symbol": names} | values)

    bars = table(
        open=opening.round(4),
        high=(np.maximum(opening, close) * reach[0]).round(4),
        low=(np.minimum(opening, close) / reach[1]).round(4),
        close=close.round(4),
        volume=rng.lognormal(12, 0.5, close.shape).astype(int),
    )
    forward = (pl.col("close").shift(-5) / pl.col("close")).log().over("symbol")
    return {
        "bars": bars.with_columns(forward_5=forward.round(6)),
        "scores": table(score=scores.round(4)),
        "fear": pl.DataFrame({"date": dates, "fear": (20 * np.exp(fear)).round(2)}),
    }


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--symbols", type=int, default=40)
    parser.add_argument("--days", type=int, default=1000)
    parser.add_argument("--signal", type=float, default=1.0, help="its strength; 0 plants none")
    parser.add_argument("--seed", type=int, default=0)
    options = vars(parser.parse_args())
    (folder := options.pop("folder")).mkdir(parents=True, exist_ok=True)
    for name, table in generate(**options).items():
        table.write_csv(folder / f"{name}.csv")
        print(f"Wrote {len(table):,} rows to {folder / name}.csv")


if __name__ == "__main__":
    main()
