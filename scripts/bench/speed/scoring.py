"""The validation windows and the loss of the `tft-loss` case, for both sides."""

import numpy as np

from speed.sizes import BARS, HORIZON, QUANTILES

TRAIN_ROWS, VALIDATION_ROWS = int(0.7 * BARS), int(0.15 * BARS)  # trainshed's default split
# The last row that each window sees. The stride shares no factor with the day's 24 hours.
ORIGINS = np.arange(TRAIN_ROWS, TRAIN_ROWS + VALIDATION_ROWS - HORIZON - 1, 11)


def pinball(series: np.ndarray, forecasts: np.ndarray) -> float:
    """Of forecasts [origins, horizon, quantiles], in the units of the series."""
    actual = series[ORIGINS[:, None] + np.arange(1, HORIZON + 1)]
    error, levels = actual[..., None] - forecasts, np.array(QUANTILES)
    return float(np.maximum(levels * error, (levels - 1) * error).mean())
