"""Seeded hourly bars, and the tables that are made from them."""

from pathlib import Path

import numpy as np
import polars as pl

from speed.sizes import BARS, HORIZON, OBSERVED, TARGET

HOUR = np.arange(BARS)
DAY_ANGLE = HOUR * (2 * np.pi / 24)


def write_all(folder: Path) -> None:
    random = np.random.default_rng(0)
    bars = _bars(random)
    table = _table(bars)
    bars.write_parquet(folder / "bars.parquet")
    table.write_parquet(folder / "table.parquet")
    signal = _signal(table["volume"].to_numpy(), random)
    table.with_columns(_standard(TARGET, signal)).write_parquet(folder / "signal.parquet")


def _bars(random: np.random.Generator) -> pl.DataFrame:
    prices = 50 * np.exp(_reverting(0.005 * random.standard_normal(BARS + 1), 0.99))
    ends = np.stack([prices[:-1], prices[1:]])
    above, below = np.exp(0.002 * np.abs(random.standard_normal((2, BARS))))
    return pl.DataFrame(
        {
            "time": np.datetime64("2020-01-06", "ms") + HOUR.astype("timedelta64[h]"),
            "open": ends[0],
            "high": ends.max(0) * above,
            "low": ends.min(0) / below,
            "close": ends[1],
            "volume": random.gamma(8, 1000, BARS),
        }
    )


def _table(bars: pl.DataFrame) -> pl.DataFrame:
    """The eight standardised features. It has no dates, so no side adds calendar inputs."""
    columns = {TARGET: np.log(bars["close"] / bars["open"]).to_numpy()}
    columns |= {name: bars[name].to_numpy() for name in OBSERVED}
    columns |= {"hour_sin": np.sin(DAY_ANGLE), "hour_cos": np.cos(DAY_ANGLE)}
    return pl.DataFrame([_standard(name, values) for name, values in columns.items()])


def _signal(volume: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A daily shape whose strength drifts, a wandering level, an echo of volume, and noise."""
    drift, wander, noise = random.standard_normal((3, BARS))
    strength = 1 + _reverting(0.05 * drift, 0.995)
    shape = np.sin(DAY_ANGLE) + 0.5 * np.cos(2 * DAY_ANGLE)
    echo = np.roll(_reverting(0.1 * volume, 0.95), HORIZON // 2)
    return strength * shape + _reverting(0.1 * wander, 0.98) + echo + 0.3 * noise


def _reverting(shocks: np.ndarray, memory: float) -> np.ndarray:
    values = shocks.astype(np.float64)
    for step in range(1, len(values)):
        values[step] += memory * values[step - 1]
    return values


def _standard(name: str, values: np.ndarray) -> pl.Series:
    return pl.Series(name, (values - values.mean()) / values.std(), pl.Float32)
