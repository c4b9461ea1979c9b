"""The Temporal Fusion Transformer as the paper's equations have it, on a TFT's own weights."""

import torch
import torch.nn.functional as F


def gate_add_norm(layer, x, skip):
    value, gate = layer.value(x), layer.gate(x)
    return layer.norm(skip + value * gate.sigmoid())


def grn(layer, x, context=None):
    hidden = layer.first(x)
    if context is not None:
        hidden = hidden + layer.context(context)[:, None]
    return gate_add_norm(layer.merge, layer.second(F.elu(hidden)), layer.skip(x))


def variable_grn(grns, i, x):
    def linear(layer, x):
        return x @ layer.weight[i] + layer.bias[i, 0]

    eta = linear(grns.second, F.elu(linear(grns.first, x)))
    value, gate = linear(grns.value, eta), linear(grns.gate, eta)
    return F.layer_norm(x + value * gate.sigmoid(), x.shape[-1:], grns.gain[i, 0], grns.bias[i, 0])


def embed(embedding, x):
    return [x[..., i, None] * embedding.slope[i] + embedding.offset[i] for i in range(x.shape[-1])]


def select(layer, variables, context=None):
    weights = grn(layer.weigh, torch.cat(variables, -1), context).softmax(-1)
    terms = [
        weights[..., i, None] * variable_grn(layer.transform, i, x) for i, x in enumerate(variables)
    ]
    return sum(terms), weights


def attend(layer, x):
    """Masked self-attention from every position, one head at a time."""
    allowed = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).tril()
    queries, keys = layer.query(x).chunk(layer.heads, -1), layer.key(x).chunk(layer.heads, -1)
    weights = [
        (q @ k.mT / q.shape[-1] ** 0.5).masked_fill(~allowed, -torch.inf).softmax(-1)
        for q, k in zip(queries, keys, strict=True)
    ]
    heads = [w @ layer.value(x) for w in weights]
    return layer.output(sum(heads) / layer.heads), sum(weights) / layer.heads


def plain_tft(net, inputs):
    """The quantiles and the explanation, without dropout."""
    now = net.sizes.context
    statics = [e(inputs.categories[:, i]) for i, e in enumerate(net.select_static.categories)]
    statics += embed(net.select_static.reals, inputs.static_reals)
    static, static_weights = select(net.select_static, statics)
    c_s, c_e, c_h, c_c = (variable_grn(net.contexts, i, static) for i in range(4))

    seen = embed(net.observed, inputs.observed) + embed(net.known, inputs.known[:, :now])
    past, past_weights = select(net.select_past, seen, c_s)
    future, future_weights = select(net.select_future, embed(net.known, inputs.known[:, now:]), c_s)

    layers = net.sequence.encoder.num_layers
    start = torch.stack([c_h] * layers), torch.stack([c_c] * layers)
    encoded, state = net.sequence.encoder(past, start)
    decoded, _ = net.sequence.decoder(future, state)
    selected = torch.cat([past, future], 1)
    phi = gate_add_norm(net.sequence.merge, torch.cat([encoded, decoded], 1), selected)

    theta = grn(net.enrich, phi, c_e)
    beta, attention = attend(net.attention, theta)
    psi = grn(net.feed_forward, gate_add_norm(net.after_attention, beta, theta))
    features = gate_add_norm(net.after_block, psi, phi)
    return net.head(features[:, now:], inputs.observed[..., 0]), {
        "static": static_weights,
        "past": past_weights.mean(1),
        "future": future_weights.mean(1),
        "attention": attention[:, now:].mean(1),
    }
