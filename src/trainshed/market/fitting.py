"""What is learnt from the training rows, kept so that new data gets the same treatment."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trainshed.tables.arrays import Floats, Mask
from trainshed.tables.timeline import Timeline

# In standard deviations: one wild input should not decide a forecast or a gradient.
CLIP = 8.0


@dataclass
class Fit:
    """Learns each named statistic from the `train` rows, or recalls it when there are none.

    Training and prediction therefore run the same code, and `learnt` is all that must be saved.
    """

    train: Mask | None
    learnt: dict[str, Any] = field(default_factory=dict)

    def learn(self, name: str, compute: Callable[[Mask], Any]) -> Any:
        """`compute` takes the mask of training rows, and returns something JSON can hold."""
        if self.train is not None:
            self.learnt[name] = compute(self.train)
        return self.learnt[name]

    def standardized(
        self, columns: Iterable[tuple[str, Floats]], by: Timeline | None = None
    ) -> dict[str, Floats]:
        """Columns with mean 0 and variance 1 in training, over all rows or in each series.

        Missing values become 0. A column that never varies in training is left out.
        """
        kept: dict[str, Floats] = {}
        for name, values in columns:
            mean, deviation = self.moments(name, values, by)
            if deviation.any():
                if by:
                    mean, deviation = mean[by.symbol], deviation[by.symbol]
                scaled = ((values - mean) / deviation).astype(np.float32)
                kept[name] = np.nan_to_num(scaled.clip(-CLIP, CLIP, out=scaled), copy=False)
        return kept

    def moments(self, name: str, values: Floats, by: Timeline | None) -> tuple[Floats, Floats]:
        """The training mean and standard deviation: one of each, or one for each series."""

        def compute(train: Mask) -> list[tuple[float, float]]:
            pooled = _moments(values[train])
            if by is None:
                return [pooled]
            each = {code: _moments(values[rows][train[rows]]) for code, rows in by.spans()}
            return [_filled(each.get(code), pooled) for code in range(len(by.symbols))]

        mean, deviation = np.array(self.learn(f"scaler/{name}", compute)).T
        return mean, deviation


def _moments(values: Floats) -> tuple[float, float]:
    """The deviation is 0 for a constant, and both are NaN-free."""
    values = values[np.isfinite(values)]
    if not len(values):
        return 0.0, 0.0
    mean, deviation = float(values.mean(dtype=np.float64)), float(values.std(dtype=np.float64))
    return mean, deviation if deviation > 1e-9 * abs(mean) else 0.0


def _filled(own: tuple[float, float] | None, pooled: tuple[float, float]) -> tuple[float, float]:
    return own if own and own[1] else pooled
