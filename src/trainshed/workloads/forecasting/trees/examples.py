"""Windows as rows of numbers for trees. An example is one window and one step ahead."""

import io
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from trainshed.market.labels import is_return
from trainshed.market.panel import Panel, Windows
from trainshed.tables.arrays import Floats, Ints
from trainshed.workloads.forecasting.baselines.common import chunks
from trainshed.workloads.forecasting.baselines.levels import Ridge

_LAGS = 5  # of the target, each as an input of its own
_RETURN_STEPS = 3  # a scaled return changes smoothly with the step, so the others are interpolated
_MOST_NUMBERS = 50_000_000  # in a draw, so that a very wide table fits in memory


class Examples(NamedTuple):
    inputs: NDArray[np.float32]  # [examples, columns]; the static categories come first
    start: Floats  # the forecast that the trees add to
    labels: Floats  # scaled, less the start


@dataclass(frozen=True)
class Encoder:
    """Trees cannot draw a straight line, so for levels they correct a linear forecast."""

    steps: Ints  # those that are learnt, counted from 1
    ridge: Ridge | None = None  # the baseline's own

    @classmethod
    def fitted(cls, panel: Panel, rows: Ints, *, linear_path: bool) -> Self:
        if is_return(panel.target):
            steps = np.geomspace(1, panel.horizon, _RETURN_STEPS).round().astype(np.int64)
            return cls(np.unique(steps))
        steps = np.arange(1, panel.horizon + 1)
        if not linear_path:
            return cls(steps)
        # Rounded, since the last bits depend on the number of threads, which a resume may change.
        ridge = Ridge.fitted(panel, rows)
        return cls(steps, ridge._replace(shared=ridge.shared.round(6), own=ridge.own.round(6)))

    @classmethod
    def read(cls, content: bytes) -> Self:
        arrays = dict(np.load(io.BytesIO(content), allow_pickle=False))
        return cls(arrays.pop("steps"), Ridge(**arrays) if arrays else None)

    def content(self) -> bytes:
        np.savez(
            file := io.BytesIO(), steps=self.steps, **(self.ridge._asdict() if self.ridge else {})
        )
        return file.getvalue()

    def draw(self, panel: Panel, rows: Ints, most: int, seed: int) -> Examples:
        """At most so many of the examples of these windows."""
        count, each = len(rows) * len(self.steps), len(self.steps)
        most = min(most, count, _MOST_NUMBERS // len(self.sources(panel)))
        drawn = np.sort(np.random.default_rng(seed).choice(count, most, replace=False))
        parts = []
        for part in chunks(panel, drawn):
            origins, which = np.unique(rows[part // each], return_inverse=True)
            parts.append(self.examples(panel.windows(origins), which, self.steps[part % each]))
        return Examples(*map(np.concatenate, zip(*parts, strict=True)))

    def every_step(self, windows: Windows) -> Examples:
        """By window, and then by step."""
        count = len(windows.observed)
        which = np.arange(count).repeat(len(self.steps))
        return self.examples(windows, which, np.tile(self.steps, count))

    def over_horizon(self, values: Floats) -> Floats:
        """[windows, horizon, quantiles] from [examples, quantiles] of `every_step`."""
        values = values.reshape(-1, len(self.steps), values.shape[-1])
        if len(self.steps) == (horizon := self.steps[-1]):
            return values
        every, learnt = np.log(np.arange(1, horizon + 1)), np.log(self.steps)
        return (
            np.column_stack([np.interp(every, learnt, row) for row in np.eye(len(learnt))]) @ values
        )

    def sources(self, panel: Panel) -> Ints:
        """For each column, its input's place among the observed, the known and the static ones.

        The step ahead and the linear forecast are no inputs, and have -1.
        """
        sizes = [len(panel.observed_names), len(panel.known_names), len(panel.static_names)]
        observed, known, static = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
        history = _history(np.zeros((1, panel.context))).shape[1]
        return np.concatenate([static, observed, np.zeros(history, np.int64), known, [-1, -1]])

    def examples(self, windows: Windows, which: Ints, steps: Ints) -> Examples:
        """Example `i` is the window `which[i]` at the step `steps[i]`."""
        target = np.ascontiguousarray(windows.observed[..., 0])
        context = target.shape[1]
        static = _joined([windows.categories, windows.static_reals])
        past = _joined([static, windows.observed[:, -1], _history(target)])
        start = self.ridge.point(windows)[which, steps - 1] if self.ridge else np.zeros(len(which))
        inputs = _joined([past[which], windows.known[which, context + steps - 1], steps, start])
        return Examples(inputs, start, windows.target[which, steps - 1] - start)


def _history(target: Floats) -> Floats:
    """The values before the last, the means of the last 2, 4, 8, ..., and the spread of all."""
    context = target.shape[1]
    spans = np.unique(np.minimum(2 ** np.arange(1, context.bit_length() + 1), context))
    means = target[:, ::-1].cumsum(axis=1)[:, spans - 1] / spans
    return _joined([target[:, -_LAGS:-1], means, target.std(axis=1)])


def _joined(columns: list[Floats | Ints]) -> NDArray[np.float32]:
    return np.column_stack([each.astype(np.float32, copy=False) for each in columns])
