"""GraphSAGE (Hamilton, Ying and Leskovec, 2017, arXiv:1706.02216) over sampled trees.

Departures: neighbours are chosen by time and not at random, a node's inputs include the edge that
led to it, and states are not normalised. No weight belongs to a user or a merchant, so unseen
ones need nothing special.
"""

import copy
import warnings

import numpy as np
import torch
from torch import Tensor, nn

from trainshed.layers.dropout import Dropout
from trainshed.market.timeline import Floats, Ints
from trainshed.workloads.fraud.graph import WIDTH, Graph, Sample
from trainshed.workloads.fraud.model import Gnn

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # its torch.jit
    import torch_geometric.nn as geometric

_OPTIONS: dict[str, dict[str, bool | str]] = {
    "GATConv": {"add_self_loops": False, "residual": True},
    "GeneralConv": {"aggr": "mean"},
}
_VALUES_A_BATCH = 4_000_000  # neighbours times channels


class Embedder(nn.Module):
    def __init__(self, config: Gnn) -> None:
        super().__init__()
        self.config, hidden = config, config.hidden_channels
        layer, options = getattr(geometric, config.layer), _OPTIONS.get(config.layer, {})
        widths = [WIDTH] + [hidden] * (config.n_hops - 1)
        self.layers = nn.ModuleList(layer((width, width), hidden, **options) for width in widths)
        self.dropout = Dropout(config.dropout_prob)
        self.join = nn.Linear(2 * hidden, hidden)
        self.risk = nn.Linear(hidden, 1, bias=False)

    def forward(self, sample: Sample) -> Tensor:
        """[transactions, 1 + hidden]: the graph's share of the log odds, then the embedding."""
        states = sample.inputs
        for layer in self.layers:  # each one folds the farthest level into the others
            states = [
                self.dropout(layer((far, near), edges).relu())
                for near, far, edges in zip(states, states[1:], sample.edges, strict=False)
            ]
        (roots,) = states
        embedding = self.join(roots.reshape(-1, self.join.in_features)).relu()
        return torch.cat([self.risk(embedding), embedding], dim=1)


@torch.no_grad()
def embed(embedder: Embedder, graph: Graph, rows: Ints) -> Floats:
    """In float64: in float32 the batch changes the last bits, and a split can turn on them."""
    exact, config = copy.deepcopy(embedder).double().eval(), embedder.config
    size = max(1, _VALUES_A_BATCH // (config.neighbours * config.hidden_channels))
    found = np.empty((len(rows), 1 + config.hidden_channels), np.float32)
    for start in range(0, len(rows), size):
        sample = graph.sample(rows[start : start + size], exact.join.weight.device, torch.float64)
        found[start : start + size] = exact(sample).cpu().numpy()
    return found
