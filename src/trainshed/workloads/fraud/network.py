"""GraphSAGE (Hamilton, Ying and Leskovec, 2017, arXiv:1706.02216) over sampled trees.

Departures: neighbours are chosen by time and not at random, a node's inputs include the edge that
led to it, and states are not normalised. No weight belongs to a user or a merchant, so unseen
ones need nothing special.

Users and merchants are nodes and transactions are edges. An edge has two ends, numbered
`2 * row` (the user's) and `2 * row + 1` (the merchant's). A sample is a tree of such ends, from
the graph as it stood at one transaction's time.
"""

import copy
import warnings
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from trainshed.engine.feeding import send
from trainshed.layers.dropout import Dropout
from trainshed.tables.arrays import Floats, Ints
from trainshed.tables.timeline import DAY
from trainshed.workloads.fraud.features import Features
from trainshed.workloads.fraud.ledger import OwnerIndex, TransactionLedger
from trainshed.workloads.fraud.model import Gnn

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # it uses torch.jit
    import torch_geometric.nn as geometric

_OPTIONS: dict[str, dict[str, bool | str]] = {
    "GATConv": {"add_self_loops": False, "residual": True},
    "GeneralConv": {"aggr": "mean"},
}
_VALUES_PER_BATCH = 4_000_000  # neighbours times channels
_NODE_FEATURES = ("count_30d", "fraud_rate_30d")
_EDGE_FEATURES = ("amount", "user_amount_ratio", "user_visits_30d")
_STORED = 1 + len(_NODE_FEATURES) + len(_EDGE_FEATURES)
WIDTH = _STORED + 4


class TreeLevel(NamedTuple):
    """The ends that lie the same number of hops away."""

    ends: Ints
    parents: Ints  # places in the level before
    seeds: Ints  # the rows whose time counts


class Subgraph(NamedTuple):
    inputs: list[Tensor]  # for each level [ends, WIDTH]; the first alternates user and merchant
    edges: list[Tensor]  # for each hop [2, ends]: from the farther level to the nearer


class Graph:
    def __init__(
        self, ledger: TransactionLedger, features: Features, hops: int, fan_out: int
    ) -> None:
        self.ledger, self.hops, self.fan_out = ledger, hops, fan_out
        self._node = ledger.nodes.ravel()
        ends, frauds = np.arange(len(self._node)), np.flatnonzero(ledger.fraud.repeat(2))
        self._edges = OwnerIndex(self._node, ends, len(ends))
        self._frauds = OwnerIndex(self._node[frauds], frauds, len(ends))
        self._ever_fraud = np.isin(self._node, self._frauds.owners)  # other nodes need no search
        self._stored = torch.from_numpy(_stored_inputs(features))

    def sample(self, rows: Ints, device: torch.device, dtype: torch.dtype) -> Subgraph:
        levels = self.levels(rows)
        edges = [np.stack([np.arange(len(each.ends)), each.parents]) for each in levels[1:]]
        return Subgraph(
            [send(self.inputs(level).numpy(), device).to(dtype) for level in levels],
            [send(each, device) for each in edges],
        )

    def levels(self, rows: Ints) -> list[TreeLevel]:
        seeds = rows.repeat(2)
        levels = [TreeLevel(2 * seeds + np.arange(len(seeds)) % 2, seeds[:0], seeds)]
        for _ in range(self.hops):
            levels.append(self._neighbours(levels[-1]))
        return levels

    def _neighbours(self, level: TreeLevel) -> TreeLevel:
        """The far ends of `fan_out` earlier edges of each node.

        They run from the newest to the oldest in memory, ever further apart: the newest alone
        would all be too young to have labels. Nothing is random, so a score has one value.
        """
        nodes, ledger = self._node[level.ends], self.ledger
        stop = self._edges.place(nodes, 2 * ledger.earlier[level.seeds])
        degree = stop - self._edges.place(nodes, 2 * ledger.forgotten[level.seeds])
        parents, nth = np.nonzero(np.arange(self.fan_out) < degree[:, None])
        spare = np.maximum(degree - self.fan_out, 0)[parents]
        back = nth + spare * nth**2 // max(self.fan_out - 1, 1) ** 2
        return TreeLevel(
            self._edges.items[stop[parents] - 1 - back] ^ 1, parents, level.seeds[parents]
        )

    def inputs(self, level: TreeLevel) -> Tensor:
        """What each end's edge was, and what is known of it and its node at the seed's time."""
        ledger, rows = self.ledger, level.ends >> 1
        live = np.zeros((len(rows), WIDTH - _STORED), np.float32)
        live[:, 0] = np.log1p((ledger.time[level.seeds] - ledger.time[rows]) / DAY) - 2
        marked = np.flatnonzero(self._ever_fraud[level.ends])
        live[marked, 1:] = self._known_frauds(level.ends[marked], level.seeds[marked])
        stored = self._stored.index_select(0, torch.from_numpy(level.ends))
        return torch.cat([stored, torch.from_numpy(live)], dim=1)

    def _known_frauds(self, ends: Ints, seeds: Ints) -> Floats:
        """Whether the edge is a fraud, how many the node has, and how recent its latest is."""
        ledger, nodes, rows = self.ledger, self._node[ends], ends >> 1
        known = ledger.labels_known[seeds]
        stop = self._frauds.place(nodes, 2 * known)
        count = stop - self._frauds.place(nodes, 2 * ledger.forgotten[seeds])
        age = ledger.time[seeds] - ledger.time[self._frauds.items[stop - 1] >> 1] - ledger.delay
        freshness = np.where(count > 0, 1 / (1 + np.abs(age) / (7 * DAY)), 0)
        is_fraud = ledger.fraud[rows] & (rows < known)
        # Frauds are rare, so at unit size they would vanish in the mean over the neighbours.
        return 4 * np.stack([is_fraud, np.log1p(count), freshness], axis=1)


def _stored_inputs(features: Features) -> Floats:
    """[ends, _STORED]: the side, then the edge and its node as they were at the edge's time."""
    stored = np.empty((len(features.values), 2, _STORED), np.float32)
    for side, role in enumerate(("user", "merchant")):
        names = [*_EDGE_FEATURES, *(f"{role}_{name}" for name in _NODE_FEATURES)]
        stored[:, side, 0] = 2 * side - 1
        stored[:, side, 1:] = features.encoding.scaled(features.values, names)
    return stored.reshape(-1, _STORED)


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

    def forward(self, sample: Subgraph) -> Tensor:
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
    """In float64, since in float32 the batch changes the last bits, and so a tree's branch."""
    exact, config = copy.deepcopy(embedder).double().eval(), embedder.config
    size = max(1, _VALUES_PER_BATCH // (config.neighbours * config.hidden_channels))
    found = np.empty((len(rows), 1 + config.hidden_channels), np.float32)
    for start in range(0, len(rows), size):
        sample = graph.sample(rows[start : start + size], exact.join.weight.device, torch.float64)
        found[start : start + size] = exact(sample).cpu().numpy()
    return found
