"""Smooth functions of one number, computed at fixed knots and interpolated between them.

The knots are evenly spaced in x / (SPREAD + |x|): dense where data of unit variance lie, and ever
sparser out to LIMIT, beyond which a function counts as constant.
"""

from typing import Any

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
    rows = torch.cat([left, left + 1], -1).flatten(0, -2)
    shares = torch.cat([weights - right_share, right_share], -1).flatten(0, -2)
    return _sum_rows(tables.flatten(0, 1), rows, shares).unflatten(0, x.shape[:-1])


def _sum_rows(table: Tensor, rows: Tensor, shares: Tensor) -> Tensor:
    """For each i, the sum over j of shares[i, j] * table[rows[i, j]]."""
    if torch.compiler.is_exporting():  # ONNX has no embedding bag, and would loop over the bags
        return (shares.unsqueeze(1) @ F.embedding(rows, table)).squeeze(1)
    sums = F.embedding_bag(rows, table.detach(), per_sample_weights=shares, mode="sum")
    return _TableGradient.apply(sums, table, rows, shares)


class _TableGradient(torch.autograd.Function):
    """Passes `sums` through, and gives the table its gradient faster than embedding_bag does.

    That gradient is itself a sum of rows: for each row of the table, of the sums that read it.
    """

    @staticmethod
    def forward(ctx: Any, sums: Tensor, table: Tensor, rows: Tensor, shares: Tensor) -> Tensor:
        ctx.save_for_backward(table, rows, shares)
        return sums

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        table, rows, shares = ctx.saved_tensors
        read, order = rows.flatten().int().sort(stable=True)
        starts = torch.searchsorted(
            read, torch.arange(len(table), device=read.device, dtype=read.dtype)
        )
        readers, shares = order // rows.shape[1], shares.flatten().index_select(0, order)
        to_table = F.embedding_bag(
            readers, grad.contiguous(), starts, per_sample_weights=shares, mode="sum"
        )
        return grad, to_table, None, None
