from typing import get_args

import pytest
import torch
from pydantic import ValidationError

from tests.support.networks import SIZES, assert_agree, shaken, windows
from trainshed.workloads.forecasting.cfc import CfC, Form, Recurrence

every_form = pytest.mark.parametrize("form", get_args(Form))


def case(form):
    torch.manual_seed(0)
    cell = shaken(Recurrence(inputs=3, width=5, backbone=7, form=form)).double()
    operands = torch.randn(4, 9, 3), 6 * torch.rand(4, 9), torch.randn(4, 5)
    return cell, [t.double().requires_grad_() for t in operands]


def step_by_step(cell, form, x, time, state):
    memory = torch.zeros_like(state)
    for t in range(x.shape[1]):
        if form == "mixed_memory":
            state, memory = cell.memory(x[:, t], (state, memory))
        z = 1.7159 * torch.tanh(0.666 * cell.backbone(torch.cat([x[:, t], state], 1)))
        g, h, a, b = cell.heads(z).chunk(4, 1)
        gate = torch.sigmoid(a * time[:, t, None] + b)
        state = g.tanh() * (1 if form == "no_gate" else 1 - gate) + gate * h.tanh()
    return state


@every_form
def test_matches_the_step_by_step_recurrence(form):
    cell, operands = case(form)
    plain = step_by_step(cell, form, *operands)
    assert_agree(cell(*operands), plain, [*operands, *cell.parameters()])


@pytest.mark.parametrize("form", ["default", "no_gate"])
@pytest.mark.parametrize("gaps", [0, 1, 20])
def test_the_hand_written_backward_matches_autograd(form, gaps):
    cell, (x, time, state) = case(form)
    x, time = x.detach(), time.detach()
    time.view(-1)[gaps:] = 1
    cell.stepwise = None  # so that it cannot stand in
    plain = step_by_step(cell, form, x, time, state)
    assert_agree(cell(x, time, state), plain, [state, *cell.parameters()])


def test_a_gradient_that_fades_through_time_ends_at_zero_and_not_in_denormals():
    torch.manual_seed(0)
    cell, state = Recurrence(3, 5, 7, "default"), torch.zeros(4, 5, requires_grad=True)
    sizes = []
    for length in range(10, 130, 10):
        last = cell(torch.randn(4, length, 3), torch.ones(4, length), state)
        sizes.append(torch.autograd.grad(last.sum(), state)[0].abs())
    assert sizes[0].min() > 0 == sizes[-1].max()
    assert not any(((size > 0) & (size < torch.finfo().tiny)).any() for size in sizes)


def as_ncps(cell):
    """The weights under ncps' names; gradients flow back through them to ours."""
    weights = {}
    for kind in ("weight", "bias"):
        weights[f"rnn_cell.backbone.0.{kind}"] = getattr(cell.backbone, kind)
        heads = getattr(cell.heads, kind).chunk(4)
        for name, head in zip(("ff1", "ff2", "time_a", "time_b"), heads, strict=True):
            weights[f"rnn_cell.{name}.{kind}"] = head
    if lstm := cell.memory:

        def reordered(weight, forget_offset=0):
            keep, forget, candidate, output = weight.chunk(4)
            return torch.cat([candidate, keep, forget + forget_offset, output])

        weights["lstm.input_map.weight"] = reordered(lstm.weight_ih)
        weights["lstm.input_map.bias"] = reordered(lstm.bias_ih + lstm.bias_hh, forget_offset=-1)
        weights["lstm.recurrent_map.weight"] = reordered(lstm.weight_hh)
    return weights


@every_form
def test_matches_ncps(form):
    from ncps.torch import CfC as Peer

    cell, (x, time, state) = case(form)
    mixed = form == "mixed_memory"
    mode = "default" if mixed else form
    peer = Peer(3, 5, return_sequences=False, mixed_memory=mixed, mode=mode, backbone_units=7)
    first = (state, torch.zeros_like(state)) if mixed else state
    times = time[..., None].expand(-1, -1, 5)  # ncps broadcasts a batch of times over the units
    theirs, _ = torch.func.functional_call(peer, as_ncps(cell), (x, first, times), strict=True)
    assert_agree(cell(x, time, state), theirs, [x, time, state, *cell.parameters()])


@every_form
def test_a_weekend_differs_from_a_night_even_in_minutes(form):
    torch.manual_seed(0)
    net, inputs = CfC(CfC.Config(form=form, dropout=0), SIZES), windows()
    night, weekend = (inputs._replace(elapsed=inputs.elapsed.clone()) for _ in range(2))
    night.elapsed[:, -1], weekend.elapsed[:, -1] = 1_050, 3_930
    assert (net(night) - net(weekend)).abs().amax((1, 2)).min() > 1e-5


@pytest.mark.parametrize("elapsed", [0, 1e9])
def test_extreme_gaps_give_finite_gradients_in_float16(elapsed):
    net, inputs = CfC(CfC.Config(), SIZES), windows()
    inputs.elapsed[:, ::3] = elapsed
    with torch.autocast("cpu", torch.float16):
        forecast = net(inputs)
    forecast.sum().backward()
    assert all(weight.grad.isfinite().all() for weight in net.parameters())


def test_an_unknown_form_lists_the_choices():
    with pytest.raises(ValidationError, match="'default', 'no_gate' or 'mixed_memory'"):
        CfC.Config(form="pure")
