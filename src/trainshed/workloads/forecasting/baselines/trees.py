"""Boosted quantile trees on the network's own inputs and its volatility-scaled labels."""

from typing import Any

import numpy as np

from trainshed.market.panel import Panel, Windows
from trainshed.market.timeline import Floats, Ints
from trainshed.workloads.forecasting.baselines.spread import Baseline, chunks, sample
from trainshed.workloads.forecasting.forecasts import QUANTILES

_MOST_EXAMPLES = 60_000
_LAGS = 5
_HELD_OUT = 0.15  # the latest training windows decide when boosting stops


def boosted_trees(panel: Panel, train: Ints) -> Baseline:
    """One model for each quantile. It learns three steps; those between are interpolated."""
    steps = np.unique(np.geomspace(1, panel.horizon, 3).round().astype(int))
    train = sample(train, _MOST_EXAMPLES // len(steps))
    train = train[np.argsort(panel.time[train], kind="stable")]
    parts = [_examples(panel.windows(rows), steps) for rows in chunks(panel, train)]
    inputs, labels = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    models = [_fit(inputs, labels, level) for level in QUANTILES]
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


def _fit(inputs: Floats, labels: Floats, level: float) -> Any:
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
