"""All the baselines that suit a panel, on the model's own rows, computed once for each panel."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trainshed.files.cache import Contents, cached
from trainshed.market.backtest.tape import decision_rows
from trainshed.market.labels import VOLATILITY, is_return
from trainshed.market.panel import Panel
from trainshed.tables.arrays import Floats, Ints, collect
from trainshed.workloads.forecasting.baselines import levels, returns, volatility
from trainshed.workloads.forecasting.baselines.common import Baseline, chunks, sample
from trainshed.workloads.forecasting.forecasts import pinball

# Limits on windows times horizon, which keep the baselines a small share of a large run.
_MOST_TO_FIT, _MOST_TO_VALIDATE = 3_000_000, 2_000_000
_MOST_VALIDATION_WINDOWS = 100_000
_CODE = ("market/**/*.py", "workloads/forecasting/**/*.py")  # for the cache's key


class Baselines(NamedTuple):
    validation: dict[str, float]  # pinball loss on `validation_rows`
    test: dict[str, Floats]  # [rows, horizon, quantiles] for `forecast_rows`
    best_losses: Floats  # of the best on validation, for each of `validation_rows`


def baselines(panel: Panel, cache: Path) -> Baselines:
    key = ["baselines", panel.fingerprint, panel.preprocessing["config"]]
    contents = cached(cache, key, lambda: _computed(panel), write=True, code=_CODE)
    losses, arrays = contents.facts["validation"], contents.arrays
    return Baselines(losses, {name: arrays[name] for name in losses}, arrays["best_losses"])


def fitted(panel: Panel) -> dict[str, Baseline]:
    train = sample(panel.rows("train"), _MOST_TO_FIT // panel.horizon)
    return {method.__name__: method(panel, train) for method in _methods(panel, train)}


def forecast_rows(panel: Panel) -> Ints:
    """The test windows and, where they are traded, the later bars that lack a whole label."""
    return decision_rows(panel, "test") if panel.prices else panel.rows("test")


def validation_rows(panel: Panel) -> Ints:
    """The validation windows on which the model and the baselines are compared.

    Each row is drawn by a random number of its own, so that runs whose contexts leave out a few
    rows share the others.
    """
    rows = panel.rows("val")
    most = min(_MOST_VALIDATION_WINDOWS, _MOST_TO_VALIDATE // panel.horizon)
    if len(rows) <= most:
        return rows
    place = np.cumsum(panel.time >= panel.boundaries.val)[rows]
    lots = np.random.default_rng(0).random(place[-1] + 1)[place]
    return rows[np.sort(np.argpartition(lots, most)[:most])]


def _methods(panel: Panel, train: Ints) -> list[Callable[[Panel, Ints], Baseline]]:
    if not is_return(panel.target):
        constant = [levels.constant] if levels.is_like_returns(panel, train) else []
        har = [volatility.log_har] if volatility.is_volatility(panel) else []
        garch = [volatility.garch] if panel.target == VOLATILITY and panel.close is not None else []
        return [levels.last_value, levels.seasonal_naive, *constant, levels.ridge, *har, *garch]
    by_time = [returns.ewma_time_of_day] if returns.is_intraday(panel, train) else []
    return [returns.unconditional, returns.ewma, returns.garch, *by_time, returns.boosted_trees]


def _computed(panel: Panel) -> Contents:
    val, test, precision = validation_rows(panel), forecast_rows(panel), _precision(panel)

    def forecast(baseline: Baseline, rows: Ints) -> Floats:
        return collect(
            (baseline(part).astype(precision) for part in chunks(panel, rows)), len(rows)
        )

    methods, actual = fitted(panel), panel.actual(val)
    by_window = {
        name: pinball(actual, forecast(f, val), panel.quantiles).mean(axis=1)
        for name, f in methods.items()
    }
    losses = {name: float(each.mean()) for name, each in by_window.items()}
    # Each is let go once it is done, as it holds a scale for every row.
    arrays = {name: forecast(methods.pop(name), test) for name in losses}
    arrays["best_losses"] = by_window[min(losses, key=losses.__getitem__)]
    return Contents(arrays, {"validation": losses})


def _precision(panel: Panel) -> type[np.float32 | np.float64]:
    """Single precision halves the files, but would blur small changes of a large level."""
    move = np.median(np.abs(np.diff(panel.values)), overwrite_input=True)
    size = np.abs(panel.values)
    return np.float32 if size.max() < 1e30 and move > 1e-4 * size.mean() else np.float64
