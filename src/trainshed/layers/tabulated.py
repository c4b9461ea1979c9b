"""Smooth functions of one number, computed at fixed knots and interpolated between them.

The knots are evenly spaced in x / (SPREAD + |x|): dense where data of unit variance lie, and ever
sparser out to LIMIT, beyond which a function counts as constant.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

SPREAD = 2.0
LIMIT = 1e4
EDGE = LIMIT / (SPREAD + LIMIT)


def knots(count: int, like: Tensor) -> Tensor:
    """Where to compute a function, with the device and dtype of `like`."""
    even = (torch.arange(count, dtype=like.dtype, device=like.device) * 2 / (count - 1) - 1) * EDGE
    return SPREAD * even / (1 - even.abs())


def weighted_sum(tables: Tensor, x: Tensor, weights: Tensor) -> Tensor:
    """The sum over v of weights[..., v] * f_v(x[..., v]), where tables[v] is f_v at the knots.

    `tables` is [functions, knots, width], and the result [..., width].
    """
    functions, count, _ = tables.shape
    x = x.clamp(-LIMIT, LIMIT)
    position = (x / (SPREAD + x.abs()) / EDGE + 1) * ((count - 1) / 2)
    left = position.long().clamp(0, count - 2)
    right_share = weights * (position - left)
    left = left + count * torch.arange(functions, device=x.device)
    rows = torch.cat([left, left + 1], -1)
    shares = torch.cat([weights - right_share, right_share], -1)
    return _sum_rows(tables.flatten(0, 1), rows, shares)


def _sum_rows(table: Tensor, rows: Tensor, shares: Tensor) -> Tensor:
    if torch.compiler.is_exporting():  # ONNX has no embedding bag, and would loop over the bags
        return (shares.unsqueeze(-2) @ F.embedding(rows, table)).squeeze(-2)
    sums = F.embedding_bag(
        rows.flatten(0, -2), table, per_sample_weights=shares.flatten(0, -2), mode="sum"
    )
    return sums.unflatten(0, rows.shape[:-1])
