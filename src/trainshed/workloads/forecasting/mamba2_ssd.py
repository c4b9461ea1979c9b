"""Mamba-2's state-space layer (SSD). `ssd` runs on any device and can be traced.

`scaled_ssd` computes it as linear attention, with a hand-written backward.
The decay from position j to i is exp(log[i] - log[j]). Scaling the inputs by exp(-log) and the
outputs by exp(log) leaves attention without decay, in which all heads share one product. Both
factors must fit in float32, so log is counted from each chunk's middle, and chunks are shortened
when decays are strong. The backward pass is the same attention, run from the end.
"""

from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

CHUNK = 16  # changes the speed, not the result


def decay(log: Tensor) -> Tensor:
    """exp(log), kept clear of slow denormals, and of overflow where a mask will discard it."""
    return F.hardtanh(log, -50.0, 20.0).exp()


def ssd(x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, chunk: int = CHUNK) -> Tensor:
    """y_t = C_t h_t, where h_t = exp(dt_t A) h_{t-1} + dt_t B_t x_t, by chunks (section 6).

    x and y are [batch, time, heads, head_width], dt is [batch, time, heads], A is [heads], and B
    and C are [batch, time, state].
    """
    length = x.shape[1]
    x, dt, B, C = (in_chunks(t, chunk) for t in (x, dt, B, C))
    log = (dt * A).cumsum(2)  # the decay since the chunk's start: [batch, chunks, chunk, heads]
    # Input j reaches position i with the factor exp(log[i] - origin[j]), which includes its dt.
    origin = log - dt.clamp(min=1e-30).log()

    # Within a chunk the model is masked attention, whose scores all heads share.
    factors = decay(log.mT.contiguous().unsqueeze(-1) - origin.mT.contiguous().unsqueeze(-2))
    scores = (C @ B.mT).tril().unsqueeze(2) * factors
    within = (scores @ x.transpose(2, 3)).transpose(2, 3)

    # Between chunks it is a recurrence, with one step for each chunk.
    total = log[:, :, -1:]
    added = B.mT @ (x * decay(total - origin).unsqueeze(-1)).flatten(3)
    entering = carry(added.unflatten(3, x.shape[3:]), decay(total).unsqueeze(-1))
    carried = (C @ entering.flatten(3)).unflatten(3, x.shape[3:]) * decay(log).unsqueeze(-1)

    y = (carried + within).flatten(1, 2)
    return y[:, :length] if length % chunk else y


def in_chunks(x: Tensor, chunk: int) -> Tensor:
    """[batch, time, ...] to [batch, chunks, chunk, ...], with zeros at the end."""
    if missing := -x.shape[1] % chunk:
        x = F.pad(x, (0, 0) * (x.ndim - 2) + (0, missing))
    return x.unflatten(1, (-1, chunk))


def carry(added: Tensor, kept: Tensor) -> Tensor:
    """The state entering each chunk, from what each adds and the share of the old that it keeps."""
    steps = list(zip(added.unbind(1), kept.unbind(1), strict=True))
    states = [torch.zeros_like(added[:, 0])]
    for add, keep in steps[:-1]:
        states.append(torch.addcmul(add, keep, states[-1]))
    return torch.stack(states, 1)


def ssd_last(x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor) -> Tensor:
    """The last position of `ssd` + D x, one row of attention: [batch, 1, heads, head_width]."""
    log = dt * A
    later = log.flip(1).cumsum(1).flip(1) - log  # summed from the end, where precision matters
    weights = (B @ C[:, -1:].mT) * dt * decay(later)
    weights = weights + F.pad(D.unsqueeze(0), (0, 0, x.shape[1] - 1, 0))
    # Every head's weights on every head's x is more arithmetic, but one product and no copy.
    pairs = (weights.mT @ x.flatten(2)).unflatten(2, x.shape[2:])
    return (pairs * torch.eye(len(A), device=x.device).unsqueeze(-1)).sum(1, keepdim=True)


STRONGEST = -16.0  # a step's log decay; what a stronger one would keep is below float32's precision
CHUNKS, SHORTEST = (32, 16), 8  # the longest is the fastest
SPAN = -STRONGEST * (SHORTEST - 1)  # of log within a chunk, so that no factor exceeds 2e24


def scaled_ssd(x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor) -> Tensor:
    """The same as `ssd`, faster on a CPU. Its choice of the chunk would stall a GPU."""
    length = x.shape[1]
    log_decay = (dt * A).clamp(min=STRONGEST)
    fitting = (n for n in CHUNKS if in_chunks(log_decay.detach(), n).sum(2).min() > -SPAN)
    chunk = next(fitting, SHORTEST)
    y: Tensor = ScaledAttention.apply(*(in_chunks(t, chunk) for t in (x, dt, log_decay, B, C)))
    y = y.flatten(1, 2)
    return y[:, :length] if length % chunk else y


def matrices(x: Tensor) -> Tensor:
    """[batch, chunks, rows, ...] to one matrix for each chunk."""
    return x.flatten(3).flatten(0, 1)


def carried(added: Tensor, halves: Tensor, *, reverse: bool = False) -> Tensor:
    """The state that reaches each chunk's middle from the others, given what each adds at its own.

    `halves` is [2, batch, chunks, heads, 1]: the decay up to a chunk's middle, and from there
    on. They are applied in turn, since their product could underflow.
    """
    states = torch.empty_like(added)
    by_window = (t.view(*halves.shape[1:4], -1) for t in (states, added))
    sequences = (*by_window, *(halves.flip(0) if reverse else halves))
    chunks = list(zip(*(t.unbind(1) for t in sequences), strict=True))[:: -1 if reverse else 1]
    chunks[0][0].zero_()
    for (state, add, _, leaving), (following, _, entering, _) in pairwise(chunks):
        torch.add(state, add, out=following).mul_(leaving).mul_(entering)
    return states


def dot(a: Tensor, b: Tensor) -> Tensor:
    """Over the last axis, which is too short for `sum` to be fast."""
    return (a * b) @ a.new_ones(a.shape[-1])


class ScaledAttention(torch.autograd.Function):
    """`scaled_ssd` on operands in chunks."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, dt: Tensor, log_decay: Tensor, B: Tensor, C: Tensor) -> Tensor:
        log = log_decay.cumsum(2)
        middle = (log[:, :, :1] + log[:, :, -1:]) / 2
        scale = (log - middle).exp_()
        halves = torch.stack([middle.exp(), scale[:, :, -1:]]).mT
        B, C, values = matrices(B), matrices(C), matrices(x * (dt / scale).unsqueeze(-1))

        scores, states = (C @ B.mT).tril_(), carried(values.mT @ B, halves)
        y = (scores @ values).baddbmm_(C, states.mT).view(x.shape).mul_(scale.unsqueeze(-1))
        ctx.save_for_backward(x, dt, B, C, scale, halves, values, scores, states, y)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, ...]:
        x, dt, B, C, scale, halves, values, scores, states, y = ctx.saved_tensors
        d_read = matrices(dy * scale.unsqueeze(-1))
        d_added = carried(d_read.mT @ C, halves, reverse=True)
        d_values = (scores.mT @ d_read).baddbmm_(B, d_added.mT).view(x.shape)
        d_scores = (d_read @ values.mT).tril_()
        dC = (d_scores @ B).baddbmm_(d_read, states)
        dB = (d_scores.mT @ C).baddbmm_(values, d_added)

        d_dt = dot(d_values, x) / scale
        dx = d_values.mul_((dt / scale).unsqueeze(-1))
        # A step's decay scales up the outputs from there on, and scales down the inputs.
        d_log = (dot(dy, y) - d_dt * dt).flatten(1, 2)
        d_log_decay = d_log.flip(1).cumsum(1).flip(1).view(dt.shape)
        return dx, d_dt, d_log_decay, dB.view(*dt.shape[:3], -1), dC.view(*dt.shape[:3], -1)
