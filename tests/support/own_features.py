"""Functions for `data.features`, sound and unsound."""

import numpy as np
import polars as pl


def momentum(bars, window=10):
    return pl.col("close").log().diff(window)


def several(bars):
    return {"body": (bars["close"] / bars["open"]).to_numpy(), "up": bars["close"].diff() > 0}


def with_pandas(bars):
    return bars.to_pandas()[["close"]].pct_change().rolling(5).std()


def tomorrow(bars):
    return bars["close"].shift(-1) / bars["close"]


def centred(bars):
    return bars["close"].rolling_mean(5, center=True, min_samples=1)


def z_score(bars):
    return (bars["close"] - bars["close"].mean()) / bars["close"].std()


def peaks(bars):
    """Zero on nearly every bar, the last included, so evenly spread cuts would miss it."""
    close = bars["close"]
    return (close == close.rolling_max(101, center=True)).fill_null(False)


def too_short(bars):
    return np.diff(bars["close"])


def broken(bars):
    return bars["missing"]


def from_vendor(bars, **account):
    return momentum(bars)
