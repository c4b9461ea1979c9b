"""Ridge regression for each step ahead, on the network's own scaled inputs and labels."""

from typing import NamedTuple, Self

import numpy as np

from trainshed.market.panel import Panel, Windows
from trainshed.market.timeline import Floats, Ints
from trainshed.workloads.forecasting.baselines.spread import Baseline, chunks, offsets, sample

_PENALTIES = (1e-4, 1e-3, 1e-2, 1e-1, 1.0)  # for each example
_HELD_OUT = 0.2  # the latest training windows choose the penalty and the inputs
_MOST_ROWS = 60_000
_MOST_LAGS = 720
_WORTH_IT = 0.99  # inputs besides the target's history must cut the error to this share


class _Inputs(NamedTuple):
    shared: Floats  # [rows, n]: a constant, the history, and the last row's other inputs
    own: Floats  # [horizon, rows, known]: each step's known inputs

    @classmethod
    def of(cls, windows: Windows) -> Self:
        context = windows.observed.shape[1]
        shared: list[Floats] = [
            np.ones(len(windows.observed)),
            windows.observed[:, -_MOST_LAGS:, 0],
            windows.observed[:, -1, 1:],
            windows.known[:, context - 1],
        ]
        own = windows.known[:, context:].transpose(1, 0, 2)
        return cls(np.column_stack(shared), np.ascontiguousarray(own, np.float64))


def ridge(panel: Panel, train: Ints) -> Baseline:
    train = sample(train, _MOST_ROWS)
    weights = _weights(panel, train)

    def point(windows: Windows) -> Floats:
        shared, own = _Inputs.of(windows)
        first, last = np.split(weights, [shared.shape[1]], axis=1)
        return shared @ first.T + (own @ last[..., None])[..., 0].T

    def errors(rows: Ints) -> Floats:
        windows = panel.windows(rows)
        return windows.target - point(windows)

    interval = offsets(panel, train, errors)
    return lambda rows: panel.unscale(
        rows, point(panel.windows(rows))[..., None] + interval[panel.symbol[rows]]
    )


def _weights(panel: Panel, train: Ints) -> Floats:
    """[horizon, inputs]"""
    late = panel.time[train] > np.quantile(panel.time[train], 1 - _HELD_OUT)
    early, held = _products(panel, train[~late]), _products(panel, train[late])
    history, everything = 1 + min(panel.context, _MOST_LAGS), early.shape[1] - 1

    def error(penalty: float, inputs: int) -> float:
        if not late.any():
            return -penalty
        residual = np.pad(_solve(early, penalty, inputs), ((0, 0), (0, 1)), constant_values=-1)
        squares = float(np.einsum("hi,hij,hj->", residual, held, residual))
        return squares if inputs == history else squares / _WORTH_IT

    choices = [(penalty, inputs) for inputs in (history, everything) for penalty in _PENALTIES]
    return _solve(early + held, *min(choices, key=lambda choice: error(*choice)))


def _products(panel: Panel, rows: Ints) -> Floats:
    """For each step, Z'Z of Z = [shared inputs, own inputs, label]: all that a fit needs."""
    total = np.zeros(())
    for part in chunks(panel, rows):
        shared, own = _Inputs.of(windows := panel.windows(part))
        own = np.concatenate([own, windows.target.T[..., None]], axis=2)
        cross = own.mT @ shared
        corner = np.broadcast_to(shared.T @ shared, (len(own), shared.shape[1], shared.shape[1]))
        total = total + np.block([[corner, cross.mT], [cross, own.mT @ own]])
    return total


def _solve(products: Floats, penalty: float, inputs: int) -> Floats:
    """Weights for the first `inputs` inputs, and zeros for the others."""
    shrinkage = penalty * products[0, 0, 0] * np.diag(np.arange(inputs) > 0)
    weights = np.linalg.solve(products[:, :inputs, :inputs] + shrinkage, products[:, :inputs, -1:])
    return np.pad(weights[..., 0], ((0, 0), (0, products.shape[1] - 1 - inputs)))
