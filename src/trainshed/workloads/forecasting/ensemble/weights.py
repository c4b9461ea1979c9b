"""An ensemble's weights, by greedy selection with replacement (Caruana et al., 2004)."""

from collections.abc import Sequence

import numpy as np

from trainshed.tables.arrays import Floats

PICKS = 20  # so that no weight is fitted more finely than a twentieth


def selected(errors: Floats, levels: Sequence[float]) -> Floats:
    """Weights for `errors` [members, cases, quantiles], which are outcomes less forecasts.

    Each pick adds the member that lowers the mean's pinball loss most. The best number of picks
    is kept, so the ensemble is never behind its best member on these cases.
    """
    # The pinball loss is half the absolute error, plus a part that is linear in the error.
    linear = errors.mean(axis=1) @ (np.array(levels) - 0.5) / len(levels)
    picks, total = np.zeros(len(errors)), np.zeros(errors.shape[1:])
    best, least = picks, np.inf
    for count in range(1, PICKS + 1):
        sizes = np.array([np.abs(total + each).mean() for each in errors])
        losses = (sizes / 2 + picks @ linear + linear) / count
        pick = losses.argmin()
        picks[pick] += 1
        total += errors[pick]
        if losses[pick] < least * (1 - 1e-9):  # a rounding error is no reason for another member
            best, least = picks / count, losses[pick]
    return best
