"""GJR-GARCH(1,1) with Student's t errors, fitted by `arch` and then run forward unchanged."""

import warnings
from typing import NamedTuple

import numpy as np

from trainshed.market.panel import Panel
from trainshed.market.timeline import Floats, Ints
from trainshed.workloads.forecasting.baselines.spread import Baseline, floor, scaled, timeline

_LEAST_ROWS, _MOST_ROWS, _MOST_FITS = 250, 20_000, 100
_ROWS_IN_ALL = 300_000


class Parameters(NamedTuple):
    """For returns of variance 1: next variance = omega + (alpha + gamma [r < 0]) r² + beta now."""

    omega: float
    alpha: float
    gamma: float
    beta: float


_USUAL = Parameters(0.02, 0.03, 0.1, 0.9)  # when no series can be fitted


def garch(panel: Panel, train: Ints) -> Baseline:
    spans = dict(timeline(panel).spans())
    seen = {
        code: panel.values[rows][panel.time[rows] < panel.boundaries.val]
        for code, rows in spans.items()
    }
    fitted = _fit_all(seen)
    others = Parameters(*np.median(list(fitted.values()) or [_USUAL], axis=0))
    pooled = float(np.mean(panel.values[train] ** 2)) or 1.0
    variance = np.empty(len(panel.values))
    omega, persistence = np.zeros((2, len(panel.symbols)))
    for code, rows in spans.items():
        own = fitted.get(code, others)
        level = _mean_square(seen[code]) if len(seen[code]) >= 20 else pooled
        omega[code] = own.omega * level
        persistence[code] = min(own.alpha + own.gamma / 2 + own.beta, 1)
        variance[rows] = next_variance(panel.values[rows], own, level)
    variance = np.maximum(variance, floor(panel, train, panel.values) ** 2)

    # The variance expected k steps further on is decay[k] * the next one + omega * drift[k].
    decay = persistence[:, None] ** np.arange(panel.horizon)
    slope, offset = decay.cumsum(axis=1), omega[:, None] * (decay.cumsum(1) - decay).cumsum(1)

    def scale(rows: Ints) -> Floats:
        series = panel.symbol[rows]
        return np.sqrt(variance[rows, None] * slope[series] + offset[series])

    return scaled(panel, train, scale)


def next_variance(returns: Floats, parameters: Parameters, level: float) -> Floats:
    """After each return, the variance of the next; `level` is the training variance."""
    from scipy.signal import lfilter

    omega, alpha, gamma, beta = parameters
    news = omega * level + (alpha + gamma * (returns < 0)) * returns**2
    return lfilter([1], [1, -beta], news, zi=[beta * level])[0]


def _fit_all(seen: dict[int, Floats]) -> dict[int, Parameters]:
    """The longest series, each on its latest training rows."""
    longest = sorted(seen, key=lambda code: -len(seen[code]))[:_MOST_FITS]
    most = min(_MOST_ROWS, _ROWS_IN_ALL // len(longest))
    fits = {
        code: _fit(seen[code][-most:] / np.sqrt(_mean_square(seen[code])))
        for code in longest
        if len(seen[code]) >= _LEAST_ROWS and seen[code][-most:].any()
    }
    return {code: parameters for code, parameters in fits.items() if parameters}


def _fit(returns: Floats) -> Parameters | None:
    from arch import arch_model  # takes seconds, and cached baselines do without

    with warnings.catch_warnings(), np.errstate(all="ignore"):  # arch changes the filters
        model = arch_model(returns, mean="zero", p=1, o=1, q=1, dist="t", rescale=False)
        fit = model.fit(disp="off", show_warning=False)
    return None if fit.convergence_flag else Parameters(*fit.params.to_numpy()[:4])


def _mean_square(returns: Floats) -> float:
    return float(np.mean(returns**2))
