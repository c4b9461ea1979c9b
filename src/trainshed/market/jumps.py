"""Moves so large that they may be a split or a change of unit, rather than a return."""

import math

import numpy as np
import polars as pl

from trainshed.tables.arrays import Floats, Ints, Mask

JUMP = 1.45  # just under the commonest split, three for two
SMALL_JUMP = 1.1  # which stands out only in a quiet market
_TIMES_THE_USUAL = 15


def are_jumps(log_moves: Floats, symbol: Ints) -> Mask:
    size = np.abs(log_moves)
    if not (size > math.log(SMALL_JUMP)).any():
        return np.zeros(len(size), bool)
    usual = pl.col("size").filter(pl.col("size") > 0).median().over("symbol").fill_null(0)
    rare = pl.DataFrame({"size": size, "symbol": symbol}).select(_TIMES_THE_USUAL * usual)
    return size > rare.to_series().to_numpy().clip(math.log(SMALL_JUMP), math.log(JUMP))
