"""The vectorised history and sampler against plain loops, and the network on their samples."""

from itertools import takewhile

import numpy as np
import polars as pl
import pytest
import torch

from tests.support.transactions import prepared, random_transactions
from trainshed.tables.timeline import DAY
from trainshed.workloads.fraud.features import history
from trainshed.workloads.fraud.model import Gnn
from trainshed.workloads.fraud.network import Embedder, Graph, embed
from trainshed.workloads.fraud.splits import downsample

ROWS = np.array([0, 3, 40, 41, 200, 333, 500, 598, 599])


@pytest.fixture(scope="module", params=[7, 0])
def data(request, tmp_path_factory):
    frame = random_transactions(600, days=80, users=12, merchants=40)
    frame = frame.with_columns(fraud=pl.when(pl.col("distance") < 25).then("fraud"))
    return prepared(frame, tmp_path_factory.mktemp("graph"), label_delay=request.param)


def between(ledger, node, seed, newest, oldest):
    """The node's rows whose age at the seed's time is above `newest` and at most `oldest`."""
    ages, its = ledger.time[seed] - ledger.time, (ledger.nodes == node).any(axis=1)
    return np.flatnonzero(its & (newest < ages) & (ages <= oldest)).tolist()


def mean(values):
    return np.mean(values) if len(values) else np.nan


def plain_spending(ledger, seed):
    def rows(seed, newest, oldest):
        return between(ledger, ledger.nodes[seed, 0], seed, newest * DAY, oldest * DAY)

    def ratio(row, newest=0):
        return ledger.amount[row] / mean(ledger.amount[rows(row, newest, 30)])

    found = {"user_older_amount_ratio": ratio(seed, newest=7)}
    for days in (1, 7):
        ratios = np.nan_to_num([ratio(row) for row in rows(seed, 0, days)], nan=1)
        found[f"user_spree_{days}d"] = mean(ratios**2)
    return found


def plain_history(ledger, seed):
    found, delay = {}, ledger.delay
    for role, node in zip(("user", "merchant"), ledger.nodes[seed], strict=True):
        for days in (1, 7, 30):
            seen = between(ledger, node, seed, 0, days * DAY)
            old = between(ledger, node, seed, delay, delay + days * DAY)
            found[f"{role}_count_{days}d"] = len(seen)
            found[f"{role}_mean_amount_{days}d"] = mean(ledger.amount[seen])
            found[f"{role}_fraud_rate_{days}d"] = mean(ledger.fraud[old][ledger.labelled[old]])
        found[f"{role}_amount_ratio"] = ledger.amount[seed] / mean(ledger.amount[seen])
        frauds = [row for row in old if ledger.fraud[row]]
        known = ledger.fraud[old][ledger.labelled[old]]
        found[f"{role}_frauds_30d"] = len(frauds)
        found[f"{role}_frauds_in_a_row"] = len(list(takewhile(bool, known[::-1])))
        for name, rows in (("idle_days", seen), ("days_since_fraud", frauds)):
            found[f"{role}_{name}"] = mean(ledger.time[seed] - ledger.time[rows[-1:]]) / DAY
    found["user_visits_30d"] = sum(ledger.nodes[row, 0] == ledger.nodes[seed, 0] for row in seen)
    return found


def test_history_is_what_plain_loops_find(data):
    columns = history(data.ledger)
    longest = [columns[f"{role}_frauds_in_a_row"].argmax() for role in ("user", "merchant")]
    for seed in [*ROWS, *longest]:
        ours = {name: column[seed] for name, column in columns.items()}
        plain = plain_history(data.ledger, seed) | plain_spending(data.ledger, seed)
        for name in ("user_spree_1d", "user_spree_7d"):  # their terms are rounded
            assert ours.pop(name) == pytest.approx(plain.pop(name), abs=1e-3, nan_ok=True)
        assert ours == pytest.approx(plain, rel=1e-6, nan_ok=True)
    assert columns["merchant_frauds_in_a_row"].max() > 1


def plain_neighbours(ledger, end, seed, fan_out):
    row, side = divmod(end, 2)
    rows = between(ledger, ledger.nodes[row, side], seed, 0, ledger.delay + 30 * DAY)[::-1]
    if (spare := len(rows) - fan_out) > 0:
        rows = [rows[n + spare * n * n // max(fan_out - 1, 1) ** 2] for n in range(fan_out)]
    return [2 * row + 1 - side for row in rows]


def plain_live_inputs(ledger, end, seed):
    row, side = divmod(end, 2)
    old = between(ledger, ledger.nodes[row, side], seed, ledger.delay, ledger.delay + 30 * DAY)
    frauds = [each for each in old if ledger.fraud[each]]
    ages = (ledger.time[seed] - ledger.time) / DAY
    freshness = 1 / (1 + (ages[frauds[-1]] - ledger.delay / DAY) / 7) if frauds else 0
    return [np.log1p(ages[row]) - 2, 4 * (row in frauds), 4 * np.log1p(len(frauds)), 4 * freshness]


@pytest.mark.parametrize("fan_out", [1, 3])
def test_the_sampler_is_what_plain_loops_find(data, fan_out):
    ledger, graph = data.ledger, Graph(data.ledger, data.features, 2, fan_out)
    expected = [(2 * seed + side, seed) for seed in ROWS for side in (0, 1)]
    for hop, level in enumerate(graph.levels(ROWS)):
        if hop:
            found = [
                (far, seed, parent)
                for parent, (end, seed) in enumerate(expected)
                for far in plain_neighbours(ledger, end, seed, fan_out)
            ]
            assert level.parents.tolist() == [parent for *_, parent in found]
            expected = [each[:2] for each in found]
        assert list(zip(level.ends, level.seeds, strict=True)) == expected
        live = [plain_live_inputs(ledger, *each) for each in expected]
        np.testing.assert_allclose(graph.inputs(level)[:, -4:], live, atol=1e-5)
    assert np.array(live)[:, 2].any()


@pytest.mark.parametrize("layer", ["SAGEConv", "GATConv", "TransformerConv", "GeneralConv"])
def test_an_embedding_does_not_depend_on_its_batch(data, layer):
    sizes = {"hidden_channels": 8, "n_hops": 3, "fan_out": 2, "batch_size": 1, "num_epochs": 1}
    embedder = Embedder(Gnn(layer=layer, dropout_prob=0.5, **sizes))
    graph = Graph(data.ledger, data.features, 3, 2)
    together = embed(embedder, graph, np.arange(600))
    alone = np.concatenate([embed(embedder, graph, row) for row in ROWS[::4, None]])
    np.testing.assert_array_equal(alone, together[ROWS[::4]])
    assert len(np.unique(together[:, 0])) > 300

    with torch.autocast("cpu", torch.bfloat16):
        risk = embedder(graph.sample(ROWS, torch.device("cpu"), torch.float32))[:, 0].sum()
    risk.backward()
    assert all(weights.grad.isfinite().all() for weights in embedder.parameters())


def test_thinning_keeps_every_fraud_and_the_total_weight(tmp_path):
    frame = random_transactions().with_columns(fraud=pl.int_range(pl.len()) % 100 == 0)
    data = prepared(frame, tmp_path)
    train, fraud = data.splits.train, data.ledger.fraud
    rows, weights = downsample(train, data.ledger, least=10, seed=0)
    assert weights[fraud[rows]].tolist() == [1] * fraud[train].sum()
    assert len(set(rows)) == 21 * fraud[train].sum() and set(rows) < set(train)
    assert weights.sum() == pytest.approx(len(train))
