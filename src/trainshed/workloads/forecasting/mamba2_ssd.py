"""Mamba-2's state-space layer (SSD), for any device and for tracing."""

import torch
import torch.nn.functional as F
from torch import Tensor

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
