import torch

from tests.support.networks import shaken
from trainshed.layers.horizon import QuantileHead


def test_it_starts_at_the_standard_normal():
    head = QuantileHead(4, quantiles=5, context=3, horizon=1, linear_path=True)
    forecast = head(torch.zeros(1, 1, 4), torch.randn(1, 3)).flatten()
    expected = torch.tensor([-1.2816, -0.5244, 0, 0.5244, 1.2816])
    torch.testing.assert_close(forecast, expected, rtol=0, atol=1e-4)


def test_quantiles_never_cross():
    torch.manual_seed(0)
    head = shaken(QuantileHead(4, quantiles=7, context=3, horizon=2, linear_path=True), by=30)
    assert (head(torch.randn(5000, 2, 4), torch.randn(5000, 3)).diff() >= 0).all()


def test_the_linear_path_shifts_all_quantiles_alike():
    head = QuantileHead(4, quantiles=3, context=3, horizon=2, linear_path=True)
    features, history = torch.randn(5, 2, 4), torch.randn(5, 3)
    before = head(features, history)
    head.linear_path.data = torch.eye(3)[1:]  # repeat the last two values
    torch.testing.assert_close(head(features, history), before + history[:, 1:, None])
