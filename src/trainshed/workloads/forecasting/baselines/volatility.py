"""The baselines that a volatility gets besides those of any level: log-HAR and GARCH."""

import re

import numpy as np

from trainshed.market.panel import Panel
from trainshed.tables.arrays import Floats, Ints
from trainshed.workloads.forecasting.baselines.common import Baseline, Path, floor, scaled
from trainshed.workloads.forecasting.baselines.returns import garch_variances

HAR_ROWS = (1, 5, 22)  # of daily bars: a day, a week and a month
_NAME = re.compile(r"(?i)volatility|variance|reali[sz]ed.?(vol|var|kernel)|(^|[^a-z])rv([^a-z]|$)")


def is_volatility(panel: Panel) -> bool:
    """The built-in target, or a column that is named as one and was never negative."""
    return bool(_NAME.search(panel.target) and panel.values[panel.in_training].min() >= 0)


def garch(panel: Panel, train: Ints) -> Baseline:
    """The volatility that a GARCH of the closes expects of each bar ahead."""
    variances = garch_variances(panel, train)
    return scaled(panel, train, lambda rows: np.sqrt(variances(rows)))


def log_har(panel: Panel, train: Ints) -> Baseline:
    logs = har_logs(panel, train)
    return scaled(panel, train, lambda rows: np.exp(logs(rows)))


def har_logs(panel: Panel, train: Ints) -> Path:
    """Corsi's heterogeneous autoregression of the logarithm, by least squares for each step.

    The series share its slopes, and each is taken about its own training mean.
    """
    logs = np.log(np.maximum(panel.values, floor(panel, train, panel.values)))
    counts = np.bincount(panel.symbol[train], minlength=len(panel.symbols))
    totals = np.bincount(panel.symbol[train], logs[train], len(counts))
    means = np.where(counts, totals / np.maximum(counts, 1), logs[train].mean())
    logs -= means[panel.symbol]

    def inputs(rows: Ints) -> Floats:
        first = panel.timeline.edges[panel.symbol[rows], None]  # stands in for the rows before it
        past = logs[np.maximum(rows[:, None] - np.arange(max(HAR_ROWS)), first)]
        return np.column_stack([np.ones(len(rows)), *(past[:, :n].mean(axis=1) for n in HAR_ROWS)])

    labels = logs[train[:, None] + panel.lag + np.arange(panel.horizon)]
    weights = np.linalg.lstsq(inputs(train), labels)[0]
    return lambda rows: inputs(rows) @ weights + means[panel.symbol[rows], None]
