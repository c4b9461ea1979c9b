import pytest
import torch

from trainshed.layers.dropout import Dropout


@pytest.mark.parametrize(("rate", "rounded"), [(0.1, 26), (0.5, 128), (1e-4, 1), (0.9999, 255)])
def test_every_byte_of_a_word_drops_at_the_rounded_rate(rate, rounded):
    torch.manual_seed(0)
    y = Dropout(rate)(torch.ones(100_000, 8))
    share = rounded / 256
    error = (y == 0).float().mean(0) - share
    assert error.abs().max() < 4 * (share * (1 - share) / len(y)) ** 0.5
    assert y.unique().tolist() == pytest.approx([0, 1 / (1 - share)])


def test_the_gradient_is_the_mask():
    x = torch.ones(7, 13, requires_grad=True)  # no whole number of words
    y = Dropout(0.3)(x.T)
    y.sum().backward()
    assert torch.equal(x.grad.T, y)


@pytest.mark.parametrize("layer", [Dropout(0), Dropout(0.5).eval()])
def test_when_off_it_changes_nothing_and_draws_nothing(layer):
    x = torch.randn(10)
    generator = torch.get_rng_state()
    assert torch.equal(layer(x), x)
    assert torch.equal(torch.get_rng_state(), generator)
