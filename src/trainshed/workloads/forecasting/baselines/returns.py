"""The baselines for returns: unconditional quantiles, EWMA, GARCH and boosted trees.

Only the trees forecast a direction; the others forecast the size of a move.
"""

import warnings
from typing import Any, NamedTuple

import numpy as np

from trainshed.market.panel import Panel, Windows
from trainshed.tables.arrays import Floats, Ints
from trainshed.tables.timeline import HOUR, MINUTE, stamps
from trainshed.workloads.forecasting.baselines.common import (
    Baseline,
    Path,
    chunks,
    floor,
    quantiles_by_series,
    sample,
    scaled,
    timeline,
)

DECAY = 0.94  # RiskMetrics' value
_ENOUGH_FOR_A_SIZE = 100
_ROWS_IN_A_PERIOD = 100  # the day is cut no finer than leaves about this many training rows
_PRIOR_ROWS = 20  # the pull of each estimate towards a coarser one
# GARCH
_LEAST_ROWS, _MOST_ROWS, _MOST_FITS = 250, 20_000, 100
_ROWS_IN_ALL = 300_000
# Boosted trees
_MOST_EXAMPLES = 60_000
_LAGS = 5
_HELD_OUT = 0.15  # the latest training windows decide when boosting stops


def unconditional(panel: Panel, train: Ints) -> Baseline:
    table = quantiles_by_series(panel, train, panel.actual(train), _ENOUGH_FOR_A_SIZE)
    return lambda rows: table[panel.symbol[rows]]


def ewma(panel: Panel, train: Ints) -> Baseline:
    volatility = ewma_volatility(panel, train, panel.returns)
    return scaled(panel, train, lambda rows: volatility[rows, None])


def ewma_time_of_day(panel: Panel, train: Ints) -> Baseline:
    """EWMA of returns without their daily pattern, times what usually follows this time of day.

    The pattern ahead is looked up by the origin's time, as the next bars' times are not yet known.
    """
    period, series = _period_of_day(panel, len(train)), panel.symbol
    plain = ewma_volatility(panel, train, panel.returns)
    before = timeline(panel).previous(plain)
    own = _pattern(panel, train, period, panel.returns[train, None] / before[train, None])
    volatility = ewma_volatility(panel, train, panel.returns / own[series, period, 0])
    ahead = _pattern(panel, train, period, panel.actual(train) / volatility[train, None])
    return scaled(
        panel, train, lambda rows: volatility[rows, None] * ahead[series[rows], period[rows]]
    )


def is_intraday(panel: Panel, train: Ints) -> bool:
    return bool(np.median(panel.time[train + 1] - panel.time[train]) < 20 * HOUR)


def ewma_volatility(panel: Panel, train: Ints, returns: Floats) -> Floats:
    variance = timeline(panel).trailing(returns**2, np.log(0.5) / np.log(DECAY))
    return np.sqrt(np.maximum(variance, floor(panel, train, returns) ** 2))


def _period_of_day(panel: Panel, training_rows: int) -> Ints:
    """Which part of the day each row lies in, on the data's own clock."""
    minutes = np.clip(24 * 60 * _ROWS_IN_A_PERIOD / training_rows, 5, 60)
    width = next(each for each in (5, 10, 15, 30, 60) if each >= minutes) * MINUTE
    return stamps(panel.time, panel.time_zone).dt.time().to_physical().to_numpy() // width


def _pattern(panel: Panel, train: Ints, period: Ints, moves: Floats) -> Floats:
    """[series, periods, steps]: the mean size of moves [train, steps], relative to all periods."""
    sizes = np.abs(moves)
    sizes = np.minimum(sizes, np.quantile(sizes, 0.999, axis=0))
    sizes /= np.maximum(sizes.mean(axis=0), 1e-12)
    cells, shape = (panel.symbol[train], period[train]), (len(panel.symbols), period.max() + 1)
    total, count = np.zeros((*shape, sizes.shape[1])), np.zeros((*shape, 1))
    np.add.at(total, cells, sizes)
    np.add.at(count, cells, 1)
    pooled = (total.sum(axis=0) + _PRIOR_ROWS) / (count.sum(axis=0) + _PRIOR_ROWS)
    return (total + _PRIOR_ROWS * pooled) / (count + _PRIOR_ROWS)


class GarchParameters(NamedTuple):
    """For returns of variance 1: next variance = omega + (alpha + gamma [r < 0]) r² + beta now."""

    omega: float
    alpha: float
    gamma: float
    beta: float


_USUAL = GarchParameters(0.02, 0.03, 0.1, 0.9)  # when no series can be fitted


def garch(panel: Panel, train: Ints) -> Baseline:
    variances = garch_variances(panel, train)
    return scaled(
        panel, train, lambda rows: np.sqrt(variances(rows).cumsum(axis=1)[:, panel.lag - 1 :])
    )


def garch_variances(panel: Panel, train: Ints) -> Path:
    """The variance of each row up to the last label.

    GJR-GARCH(1,1) with Student's t errors, fitted by `arch` and then run forward unchanged.
    """
    spans, in_training = dict(timeline(panel).spans()), panel.in_training
    seen = {code: panel.returns[rows][in_training[rows]] for code, rows in spans.items()}
    fitted = _fit_longest_series(seen)
    others = GarchParameters(*np.median(list(fitted.values()) or [_USUAL], axis=0))
    pooled = float(np.mean(panel.returns[train] ** 2)) or 1.0
    variance = np.empty(len(panel.returns))
    omega, persistence = np.zeros((2, len(panel.symbols)))
    for code, rows in spans.items():
        own = fitted.get(code, others)
        level = _mean_square(seen[code]) if len(seen[code]) >= 20 else pooled
        omega[code] = own.omega * level
        persistence[code] = min(own.alpha + own.gamma / 2 + own.beta, 1)
        variance[rows] = next_variance(panel.returns[rows], own, level)
    variance = np.maximum(variance, floor(panel, train, panel.returns) ** 2)

    # The variance expected k steps further on is decay[k] * the next one + drift[k].
    decay = persistence[:, None] ** np.arange(panel.reach)
    drift = omega[:, None] * (decay.cumsum(axis=1) - decay)
    return lambda rows: variance[rows, None] * decay[panel.symbol[rows]] + drift[panel.symbol[rows]]


def next_variance(returns: Floats, parameters: GarchParameters, level: float) -> Floats:
    """After each return, the variance of the next; `level` is the training variance."""
    from scipy.signal import lfilter

    omega, alpha, gamma, beta = parameters
    news = omega * level + (alpha + gamma * (returns < 0)) * returns**2
    return lfilter([1], [1, -beta], news, zi=[beta * level])[0]


def _fit_longest_series(seen: dict[int, Floats]) -> dict[int, GarchParameters]:
    """The longest series, each on its latest training rows."""
    longest = sorted(seen, key=lambda code: -len(seen[code]))[:_MOST_FITS]
    most = min(_MOST_ROWS, _ROWS_IN_ALL // len(longest))
    fits = {
        code: _fit_garch(seen[code][-most:] / np.sqrt(_mean_square(seen[code])))
        for code in longest
        if len(seen[code]) >= _LEAST_ROWS and seen[code][-most:].any()
    }
    return {code: parameters for code, parameters in fits.items() if parameters}


def _fit_garch(returns: Floats) -> GarchParameters | None:
    from arch import arch_model  # takes seconds, and cached baselines do without

    with warnings.catch_warnings(), np.errstate(all="ignore"):  # arch changes the filters
        model = arch_model(returns, mean="zero", p=1, o=1, q=1, dist="t", rescale=False)
        fit = model.fit(disp="off", show_warning=False)
    return None if fit.convergence_flag else GarchParameters(*fit.params.to_numpy()[:4])


def _mean_square(returns: Floats) -> float:
    return float(np.mean(returns**2))


def boosted_trees(panel: Panel, train: Ints) -> Baseline:
    """Quantile trees on the network's own inputs and its volatility-scaled labels.

    There is one model for each quantile. It learns three steps; those between are interpolated.
    """
    steps = np.unique(np.geomspace(1, panel.horizon, 3).round().astype(int))
    train = sample(train, _MOST_EXAMPLES // len(steps))
    train = train[np.argsort(panel.time[train], kind="stable")]
    parts = [_examples(panel.windows(rows), steps) for rows in chunks(panel, train)]
    inputs, labels = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    models = [_fit_trees(inputs, labels, level) for level in panel.quantiles]
    every = np.log(np.arange(1, panel.horizon + 1))
    weights = np.column_stack([np.interp(every, np.log(steps), row) for row in np.eye(len(steps))])

    def forecast(rows: Ints) -> Floats:
        inputs, _ = _examples(panel.windows(rows), steps)
        quantiles = np.sort(np.column_stack([model.predict(inputs) for model in models]))
        return panel.unscale(rows, weights @ quantiles.reshape(len(rows), len(steps), -1))

    return forecast


def _examples(windows: Windows, steps: Ints) -> tuple[Floats, Floats]:
    """[windows * steps, inputs] and their labels."""
    context = windows.observed.shape[1]
    lags = windows.observed[:, -_LAGS:-1, 0]
    past = np.column_stack([windows.observed[:, -1], lags, windows.categories])
    inputs = [
        np.column_stack([past, windows.known[:, context + step - 1], np.full(len(past), step)])
        for step in steps
    ]
    labels = windows.target[:, steps - 1].ravel()
    return np.stack(inputs, axis=1).reshape(len(labels), -1), labels


def _fit_trees(inputs: Floats, labels: Floats, level: float) -> Any:
    from sklearn.ensemble import HistGradientBoostingRegressor

    held = int(len(labels) * _HELD_OUT)
    model = HistGradientBoostingRegressor(
        loss="quantile",
        quantile=level,
        learning_rate=0.06,
        max_iter=200,
        max_leaf_nodes=8,
        min_samples_leaf=100,
        max_bins=63,
        early_stopping=held > 0,
        n_iter_no_change=15,
        random_state=0,
    )
    if not held:
        return model.fit(inputs, labels)
    return model.fit(inputs[:-held], labels[:-held], X_val=inputs[-held:], y_val=labels[-held:])
