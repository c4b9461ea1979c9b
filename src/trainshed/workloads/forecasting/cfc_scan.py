"""The CfC's loop over time with a hand-written backward, which is faster than autograd's.

A step is small, so autograd's bookkeeping and allocations cost as much as its arithmetic. Here
every result goes into a buffer that is made once. Tensors are [time, features, batch], so that
each head is contiguous, and a row of ones under a layer's input stands for its bias.

One step, for a state u and with s for the sigmoid:

    z = s(backbone @ [u, x, 1])
    g, h, b, a = heads @ [z, 1]
    u = lerp(s(g), s(h), s(b + a * time)), or s(g) + (s(h) - 1/2) * s(b + a * time) if not `gated`

Without `time`, there is no head a.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

# A gradient that fades through time would end in denormals, which are slow on many CPUs.
NEGLIGIBLE, FLUSH_EVERY = 1e-24, 4


def steps(*sequences: Tensor) -> Iterator[tuple[Tensor, ...]]:
    return zip(*(sequence.unbind() for sequence in sequences), strict=True)


def through_sigmoid(gradient: Tensor, output: Tensor) -> None:
    """Multiply the gradient by the sigmoid's slope, s - s * s, in place."""
    gradient.mul_(output).addcmul_(gradient, output, value=-1)


class FusedLoop(torch.autograd.Function):
    """[time, inputs, batch], [time, batch] and the first u to the last u, [width, batch]."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        time: Tensor | None,
        first: Tensor,
        backbone: Tensor,
        heads: Tensor,
        gated: bool,
    ) -> Tensor:
        length, (width, batch) = len(x), first.shape
        reads = x.new_empty(length + 1, backbone.shape[1], batch)  # u, x, 1
        hidden = x.new_empty(length, heads.shape[1], batch)  # z, 1
        outputs = x.new_empty(length, len(heads), batch)  # s(g), s(h), the gate, a
        reads[0, :width], reads[:-1, width:-1] = first, x
        reads[:, -1].fill_(1)
        hidden[:, -1].fill_(1)

        sigmoids = outputs[:, : 3 * width]
        layers = reads[:-1], hidden[:, :-1], hidden, outputs
        cells = sigmoids, *sigmoids.chunk(3, 1), reads[1:, :width]
        for t, (read, z, z1, ghba, ghb, g, h, b, u) in enumerate(steps(*layers, *cells)):
            torch.mm(backbone, read, out=z).sigmoid_()
            torch.mm(heads, z1, out=ghba)
            if time is not None:
                b.addcmul_(ghba[-width:], time[t])
            ghb.sigmoid_()
            if gated:
                torch.lerp(g, h, b, out=u)
            else:
                torch.addcmul(g, h - 0.5, b, out=u)
        ctx.gated = gated
        ctx.save_for_backward(time, backbone, heads, reads, hidden, outputs)
        return reads[-1, :width].clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_last: Tensor) -> tuple[Tensor | None, ...]:
        time, backbone, heads, reads, hidden, outputs = ctx.saved_tensors
        width = len(d_last)
        to_z, to_u = heads[:, :-1].T.contiguous(), backbone[:, :width].T.contiguous()
        d_backbone, d_heads = backbone.new_zeros(backbone.T.shape), heads.new_zeros(heads.T.shape)
        du = d_last.clone(memory_format=torch.contiguous_format)
        dz, d_ghba = torch.empty_like(hidden[0, :-1]), torch.empty_like(outputs[0])
        d_ghb, da, sigmoids = d_ghba[: 3 * width], d_ghba[3 * width :], outputs[:, : 3 * width]
        (dg, dh, db), dz_T, d_ghba_T = d_ghb.chunk(3), dz.T, d_ghba.T

        saved = steps(reads[:-1], hidden[:, :-1], hidden, sigmoids, *sigmoids.chunk(3, 1))
        for t, (read, z, z1, ghb, g, h, gate) in reversed(list(enumerate(saved))):
            torch.mul(du, gate, out=dh)
            if ctx.gated:
                torch.sub(du, dh, out=dg)
                torch.sub(h, g, out=db).mul_(du)
            else:
                dg.copy_(du)
                torch.sub(h, 0.5, out=db).mul_(du)
            through_sigmoid(d_ghb, ghb)
            if time is not None:
                torch.mul(db, time[t], out=da)
            d_heads.addmm_(z1, d_ghba_T)
            through_sigmoid(torch.mm(to_z, d_ghba, out=dz), z)
            d_backbone.addmm_(read, dz_T)
            torch.mm(to_u, dz, out=du)
            if t % FLUSH_EVERY == 0:
                du = du.hardshrink(NEGLIGIBLE)
        return None, None, du, d_backbone.T, d_heads.T, None
