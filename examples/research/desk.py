"""A strategy of your own: see docs/strategies.md."""

import numpy as np


def proportional(market, gross):
    """Weights in proportion to each forecast's distance from the mean."""
    lead = market.forecast - market.forecast.mean()
    return gross * lead / (np.abs(lead).sum() or 1)
