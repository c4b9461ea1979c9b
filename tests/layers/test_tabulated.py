import numpy as np
import torch

from trainshed.layers.tabulated import LIMIT, knots, weighted_sum

KNOTS = knots(129, like=torch.zeros(1, dtype=torch.float64))


def test_a_knot_gives_its_own_row():
    table = torch.randn(1, 129, 3, dtype=torch.float64)
    x = KNOTS[:, None]
    torch.testing.assert_close(weighted_sum(table, x, torch.ones_like(x)), table[0])


def test_beyond_the_limit_a_function_is_constant():
    table = torch.randn(1, 129, 3)
    x = torch.tensor([[-torch.inf], [-2 * LIMIT], [2 * LIMIT], [torch.inf]])
    ends = table[0, [0, 0, -1, -1]]
    torch.testing.assert_close(weighted_sum(table, x, torch.ones_like(x)), ends, atol=1e-4, rtol=0)


def test_smooth_functions_are_weighed_and_summed():
    torch.manual_seed(0)
    tables = torch.stack([KNOTS.tanh(), KNOTS.atan()]).unsqueeze(-1)
    x, weights = 3 * torch.randn(40, 50, 2).double(), torch.rand(40, 50, 2).double()
    exact = weights[..., 0] * x[..., 0].tanh() + weights[..., 1] * x[..., 1].atan()
    np.testing.assert_allclose(weighted_sum(tables, x, weights)[..., 0], exact, atol=1e-3)


def test_gradients_match_finite_differences():
    torch.manual_seed(0)
    leaves = [
        torch.randn(*shape).double().requires_grad_() for shape in [(3, 5, 2), (7, 3), (7, 3)]
    ]
    assert torch.autograd.gradcheck(weighted_sum, leaves)
