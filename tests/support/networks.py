"""Inputs for the forecasting networks, and a comparison of two ways to compute one thing."""

import torch

from trainshed.workloads.forecasting.network import Inputs, Sizes

SIZES = Sizes(
    context=19, horizon=4, observed=3, known=2, categories=(3, 5), static_reals=2, quantiles=5
)


def windows(sizes=SIZES, batch=6, dtype=torch.float32):
    return Inputs(
        observed=torch.randn(batch, sizes.context, sizes.observed, dtype=dtype),
        known=torch.randn(batch, sizes.context + sizes.horizon, sizes.known, dtype=dtype),
        categories=torch.stack([torch.randint(n, (batch,)) for n in sizes.categories], 1),
        static_reals=torch.randn(batch, sizes.static_reals, dtype=dtype),
        elapsed=torch.randint(1, 4, (batch, sizes.context)).to(dtype) ** 4,
    )


def shaken(module, by=0.1):
    """Move every weight off its initial value, where zeros and ones would hide mistakes."""
    with torch.no_grad():
        for weight in module.parameters():
            weight += by * torch.randn_like(weight)
    return module


def assert_agree(fast, plain, leaves, tolerance=1e-9):
    """Two results agree, as do their gradients for each leaf, relative to the largest value."""
    leaves, direction = list(leaves), torch.randn_like(plain)
    gradients = [torch.autograd.grad(y, leaves, direction) for y in (fast, plain)]
    for ours, theirs in [(fast, plain), *zip(*gradients, strict=True)]:
        limit = tolerance * theirs.abs().max().item() + 1e-14
        torch.testing.assert_close(ours, theirs, rtol=0, atol=limit)
