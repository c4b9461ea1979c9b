import pytest
import torch
from torch.nn import functional as F

from trainshed.workloads.language.generating import Sampling, TextGenerator, sample_token
from trainshed.workloads.language.muon import Muon, orthogonalised
from trainshed.workloads.language.tokenizer import BOUNDARY, Tokenizer
from trainshed.workloads.language.transformer import Transformer

TOKENS = torch.randint(257, (2, 11), generator=torch.Generator().manual_seed(0))


@pytest.fixture
def network():
    torch.manual_seed(0)
    network = Transformer(Transformer.Config(width=16, layers=2, heads=2, dropout=0), 257)
    for parameter in network.parameters():  # branches that start at zero would hide a fault
        parameter.data.normal_(std=0.4)
    return network.eval()


def plain(network, tokens):
    """One sequence, one head at a time, with the attention matrix written out."""

    def norm(x):
        return (x - x.mean(-1, True)) / (x.var(-1, False, True) + 1e-5).sqrt()

    def rotate(x):
        angles = torch.arange(len(x))[:, None] * torch.tensor([1, 1e-3, 0, 0])
        a, b, cos, sin = x[:, ::2], x[:, 1::2], angles.cos(), angles.sin()
        return torch.cat([a * cos - b * sin, a * sin + b * cos], 1)

    x, future = norm(network.embedding(tokens)), torch.full((11, 11), -torch.inf).triu(1)
    for block in network.blocks:
        layer, h = block.attention, norm(x)
        key = torch.lerp(layer.key(h), F.pad(layer.key(h), (0, 0, 1, -1)), layer.shift)
        heads = [
            (rotate(norm(q)) @ rotate(norm(k)).T * 12 / 8 + future).softmax(1) @ v
            for q, k, v in zip(*(y.chunk(2, 1) for y in (layer.query(h), key, layer.value(h))))  # noqa: B905
        ]
        x = x + layer.out(torch.cat(heads, 1))
        x = x + block.down(block.up(norm(x)).relu() ** 2)
    return norm(x) * network.norm.weight @ network.embedding.weight.T


def test_outputs_and_gradients_are_the_plain_forms(network):
    ours, theirs = network(TOKENS), torch.stack([plain(network, row) for row in TOKENS])
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(y.sin().mean(), network.parameters()) for y in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("sizes", [[1] * 11, [4, 1, 3, 3]])
def test_the_cache_changes_nothing(network, sizes):
    cache = network.empty_cache()
    parts = [network(part, cache) for part in TOKENS.split(sizes, dim=1)]
    torch.testing.assert_close(torch.cat(parts, 1), network(TOKENS), atol=1e-4, rtol=1e-4)


def test_it_runs_in_mixed_precision(network):
    with torch.autocast("cpu", torch.bfloat16):
        logits = network(TOKENS)
    logits.sum().backward()
    assert (logits - network(TOKENS)).abs().mean() < 0.05


def test_greedy_text_is_that_of_whole_forward_passes(network):
    network.embedding.weight.data[128:] = 0  # so that it writes ASCII, and never ends
    tokens, start = [BOUNDARY, *b"ab cd"], 0
    while len(tokens) < 6 + 20:
        start = len(tokens) - 4 if len(tokens) - start > 8 else start
        tokens.append(int(network(torch.tensor([tokens[start:]]))[0, -1].argmax()))
    writer = TextGenerator(network, Tokenizer([]), context=8)
    written = writer.continuation("ab cd", Sampling(tokens=20, temperature=0))
    assert written.encode() == bytes(tokens[6:])


def test_top_p_leaves_out_the_tail():
    logits, source = torch.tensor([0.1, 0.5, 0.1, 0.3]).log(), torch.Generator().manual_seed(0)
    assert {
        sample_token(logits, Sampling(temperature=1, top_p=0.7), source) for _ in range(60)
    } == {1, 3}


def test_the_optimiser_agrees_with_torchs_two():
    torch.manual_seed(0)
    ours = [torch.randn(24, 8, requires_grad=True), torch.randn(5, 8, requires_grad=True)]
    theirs = [each.detach().clone().requires_grad_() for each in ours]
    shared = {"lr": 0.1, "weight_decay": 0.1}
    optimisers = [
        Muon(ours[:1], ours[1:], **shared),
        torch.optim.Muon(theirs[:1], momentum=0.9, adjust_lr_fn="match_rms_adamw", **shared),
        torch.optim.AdamW(theirs[1:], betas=(0.9, 0.99), **shared),
    ]
    for _ in range(4):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    torch.testing.assert_close(ours[0], theirs[0], atol=4e-3, rtol=0)  # theirs is in bfloat16
    torch.testing.assert_close(ours[1], theirs[1])
    assert not orthogonalised(torch.zeros(3, 4)).any()
