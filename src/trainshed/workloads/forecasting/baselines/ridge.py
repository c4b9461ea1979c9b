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
_MOST_COLUMNS, _MOST_KNOWN = 512, 64  # a fit's memory grows with their squares
_WORTH_IT = 0.99  # inputs besides the target's history must cut the error to this share


class _Inputs(NamedTuple):
    shared: Floats  # [rows, n]: a constant, the history, and the last row's other inputs
    own: Floats  # [horizon, rows, known]: each step's known inputs
    labels: Floats  # [horizon, rows]


class _Columns(NamedTuple):
    """The observed and the known inputs that ridge takes."""

    observed: Ints
    known: Ints

    @classmethod
    def of(cls, panel: Panel, rows: Ints) -> Self:
        """Of a very wide table, those that go most with the next value."""
        observed, known = np.zeros(len(panel.observed_names) - 1), np.zeros(len(panel.known_names))
        is_wide = len(observed) > _MOST_COLUMNS or len(known) > _MOST_KNOWN
        for windows in map(panel.windows, chunks(panel, rows)) if is_wide else ():
            observed += windows.target[:, 0] @ windows.observed[:, -1, 1:]
            known += windows.target[:, 0] @ windows.known[:, panel.context]
        return cls(1 + _largest(observed, _MOST_COLUMNS), _largest(known, _MOST_KNOWN))

    def inputs(self, windows: Windows) -> _Inputs:
        context = windows.observed.shape[1]
        shared: list[Floats] = [
            np.ones(len(windows.observed)),
            windows.observed[:, -_MOST_LAGS:, 0],
            windows.observed[:, -1, self.observed],
            windows.known[:, context - 1, self.known],
        ]
        own = windows.known[:, context:, self.known].transpose(1, 0, 2)
        labels = windows.target.T.astype(np.float64)
        return _Inputs(np.column_stack(shared), np.ascontiguousarray(own, np.float64), labels)


class _Products(NamedTuple):
    """All that a fit needs. With Z = [own inputs, label], only Z differs between the steps."""

    shared: Floats  # [n, n]
    cross: Floats  # [horizon, n, known + 1]
    own: Floats  # [horizon, known + 1, known + 1]

    @classmethod
    def of(cls, panel: Panel, rows: Ints, columns: _Columns) -> Self:
        totals = [np.zeros(())] * 3
        for part in chunks(panel, rows):
            shared, own, labels = columns.inputs(panel.windows(part))
            own = np.concatenate([own, labels[..., None]], axis=2)
            totals = list(map(np.add, totals, (shared.T @ shared, shared.T @ own, own.mT @ own)))
        return cls(*totals)

    def solve(self, penalty: float, history: int | None) -> tuple[Floats, Floats]:
        """Weights [horizon, n] and [horizon, known]; with `history`, only so many shared ones."""
        shrinkage, (steps, count, width) = penalty * self.shared[0, 0], self.cross.shape
        used = slice(history)
        gram = (self.shared + shrinkage * np.diag(np.arange(count) > 0))[used, used]
        through = np.linalg.inv(gram) @ self.cross[:, used]
        shared, own = np.zeros((steps, count)), np.zeros((steps, width - 1, 1))
        if history is None:  # by the Schur complement, so the large block is inverted only once
            left = (self.own - self.cross.mT @ through)[:, :-1]
            own = np.linalg.solve(left[..., :-1] + shrinkage * np.eye(width - 1), left[..., -1:])
        shared[:, used] = (through[..., -1:] - through[..., :-1] @ own)[..., 0]
        return shared, own[..., 0]

    def squared_error(self, shared: Floats, own: Floats) -> float:
        own = np.pad(own, ((0, 0), (0, 1)), constant_values=-1)
        return float(
            ((shared @ self.shared) * shared).sum()
            + 2 * np.einsum("hi,hij,hj->", shared, self.cross, own)
            + np.einsum("hi,hij,hj->", own, self.own, own)
        )


def ridge(panel: Panel, train: Ints) -> Baseline:
    train = sample(train, _MOST_ROWS)
    late = panel.time[train] > np.quantile(panel.time[train], 1 - _HELD_OUT)
    columns = _Columns.of(panel, train[~late])
    first, last = _weights(panel, train[~late], train[late], columns)

    def point(windows: Windows) -> Floats:
        shared, own, _ = columns.inputs(windows)
        return shared @ first.T + (own @ last[..., None])[..., 0].T

    def errors(rows: Ints) -> Floats:
        windows = panel.windows(rows)
        return windows.target - point(windows)

    interval = offsets(panel, train, errors)
    return lambda rows: panel.unscale(
        rows, point(panel.windows(rows))[..., None] + interval[panel.symbol[rows]]
    )


def _weights(panel: Panel, early: Ints, late: Ints, columns: _Columns) -> tuple[Floats, Floats]:
    learnt, history = _Products.of(panel, early, columns), 1 + min(panel.context, _MOST_LAGS)
    if not len(late):
        return learnt.solve(max(_PENALTIES), history)
    held = _Products.of(panel, late, columns)

    def error(penalty: float, inputs: int | None) -> float:
        return held.squared_error(*learnt.solve(penalty, inputs)) / (1 if inputs else _WORTH_IT)

    choices = [(penalty, inputs) for inputs in (history, None) for penalty in _PENALTIES]
    best = min(choices, key=lambda choice: error(*choice))
    return _Products(*map(np.add, learnt, held)).solve(*best)


def _largest(values: Floats, most: int) -> Ints:
    return np.sort(np.argsort(-np.abs(values), kind="stable")[:most])
