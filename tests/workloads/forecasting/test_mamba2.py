import pytest
import torch
import torch.nn.functional as F
from pydantic import ValidationError

from tests.support.networks import SIZES, assert_agree, shaken, windows
from trainshed.workloads.forecasting.mamba2 import Mamba2
from trainshed.workloads.forecasting.mamba2_ssd import ScaledAttention, scaled_ssd, ssd, ssd_last


def recurrence(x, dt, A, B, C):
    state, outputs = 0, []
    for t in range(x.shape[1]):
        step = dt[:, t, :, None, None]
        added = step * x[:, t, :, :, None] * B[:, t, None, None, :]
        state = (step * A[:, None, None]).exp() * state + added
        outputs.append((state * C[:, t, None, None, :]).sum(-1))
    return torch.stack(outputs, 1)


def operands(length, step=0.2, dtype=torch.float64):
    torch.manual_seed(0)
    x, B, C = torch.randn(2, length, 3, 4), torch.randn(2, length, 5), torch.randn(2, length, 5)
    dt, A = step * torch.rand(2, length, 3), -torch.tensor([0.01, 1.0, 16.0])
    return [t.to(dtype).requires_grad_() for t in (x, dt, A, B, C)]


@pytest.mark.parametrize(("length", "chunk"), [(2, 16), (16, 16), (17, 16), (96, 16), (23, 5)])
def test_chunks_match_the_recurrence(length, chunk):
    leaves = operands(length)
    assert_agree(ssd(*leaves, chunk), recurrence(*leaves), leaves)


@pytest.mark.parametrize(
    ("length", "step", "chunk"), [(2, 0.2, 32), (64, 0.2, 32), (70, 0.55, 16), (37, 1, 8)]
)
def test_scaled_attention_matches_the_recurrence_at_each_chunk(length, step, chunk, monkeypatch):
    chunks, apply = [], ScaledAttention.apply
    monkeypatch.setattr(
        ScaledAttention, "apply", lambda *a: chunks.append(a[0].shape[2]) or apply(*a)
    )
    leaves = operands(length, step)
    assert_agree(scaled_ssd(*leaves), recurrence(*leaves), leaves)
    assert chunks == [chunk]


@pytest.mark.parametrize("log_decay", [-3.49, -6.99, -15.99, -100])
@pytest.mark.parametrize("size", [1e-8, 1e4])
def test_scaled_attention_fits_float32_at_each_chunks_limit(log_decay, size):
    x, dt, A, B, C = operands(70, dtype=torch.float32)
    dt, A = torch.ones_like(dt), torch.full_like(A, log_decay)
    exact = recurrence(*(t.double() for t in (x, dt, A, B, C))).float()
    fast = scaled_ssd(x, dt, A, B, C)
    assert_agree(size * fast, size * exact, [x, B, C], tolerance=1e-4)


@pytest.mark.parametrize("length", [2, 50])
def test_last_position_matches_the_recurrence(length):
    leaves, D = operands(length), torch.randn(3, dtype=torch.float64, requires_grad=True)
    plain = recurrence(*leaves) + D.unsqueeze(1) * leaves[0]
    assert_agree(ssd_last(*leaves, D), plain[:, -1:], [*leaves, D])


@pytest.mark.parametrize("step", [1e-3, 30])
def test_float32_stays_accurate_over_long_sequences_and_strong_decays(step):
    leaves = operands(1024, step, torch.float32)
    fast = ssd(*leaves), scaled_ssd(*leaves), ssd_last(*leaves, torch.zeros(3))
    for y in fast:
        exact = recurrence(*(t.double() for t in leaves)).float()
        assert_agree(y, exact[:, -y.shape[1] :], leaves, tolerance=1e-3)


def as_transformers(net):
    """The weights under transformers' names; gradients flow back through them to ours."""
    weights = {"norm_f.weight": net.norm.weight}
    for i, block in enumerate(net.blocks):
        projections = [block.z, block.x.linear, block.BC.linear, block.dt]
        convolutions = [block.x.convolution, block.BC.convolution]
        layer = {
            "norm.weight": block.norm.weight,
            "mixer.in_proj.weight": torch.cat([p.weight for p in projections]),
            "mixer.conv1d.weight": torch.cat([c.weight.squeeze(3) for c in convolutions]),
            "mixer.conv1d.bias": torch.cat([c.bias for c in convolutions]),
            "mixer.dt_bias": block.dt.bias,
            "mixer.A_log": block.A_log,
            "mixer.D": block.D,
            "mixer.norm.weight": block.output.gain,
            "mixer.out_proj.weight": block.output.linear.weight,
        }
        weights |= {f"layers.{i}.{name}": weight for name, weight in layer.items()}
    return weights


@pytest.mark.parametrize("length", [3, 41])
def test_blocks_match_transformers(length):
    from transformers import Mamba2Config, Mamba2Model

    torch.manual_seed(0)
    net = shaken(Mamba2(Mamba2.Config(width=16, layers=3, state=6, head_width=8, dropout=0), SIZES))
    sizes = {"hidden_size": 16, "num_hidden_layers": 3, "state_size": 6, "head_dim": 8}
    peer = Mamba2Model(
        Mamba2Config(vocab_size=4, num_heads=4, n_groups=1, chunk_size=8, use_cache=False, **sizes)
    )
    x = torch.randn(4, length, 16, requires_grad=True)
    theirs = torch.func.functional_call(peer, as_transformers(net), kwargs={"inputs_embeds": x})
    leaves = [x, net.norm.weight, *net.blocks.parameters()]
    assert_agree(net.encode(x), theirs.last_hidden_state[:, -1], leaves, tolerance=1e-4)


@pytest.mark.parametrize("layers", [1, 2])
def test_projecting_the_inputs_matches_projecting_their_embedding(layers):
    torch.manual_seed(0)
    net = shaken(Mamba2(Mamba2.Config(layers=layers, dropout=0), SIZES)).double()
    inputs = windows(dtype=torch.float64)
    past, future = inputs.known.split([SIZES.context, SIZES.horizon], 1)
    static = net.static(inputs.categories, inputs.static_reals)
    x = net.embed(torch.cat([inputs.observed, past], -1)) + static.unsqueeze(1)
    plain = net.head(net.decoder(net.encode(x), static, future), inputs.observed[..., 0])
    assert_agree(net(inputs), plain, net.parameters())


def test_first_steps_lie_in_the_papers_range():
    steps = F.softplus(Mamba2(Mamba2.Config(head_width=1), SIZES).blocks[0].dt.bias)
    assert 0.999e-3 < steps.min() < steps.max() < 0.1001


def test_head_width_must_divide_the_block():
    with pytest.raises(ValidationError, match=r"must divide twice .*: set model.width=32"):
        Mamba2.Config(width=20, head_width=16)
