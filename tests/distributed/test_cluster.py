"""Several nodes, as real processes with gloo between them."""

import copy

import pytest
import torch

from tests.support.ranks import Peer, train_on
from tests.support.toy import ToyData
from tests.support.training import TINY, assert_same_run, callback, checkpoint, result, toy, weights
from trainshed.distributed.cluster import ClusterRanks
from trainshed.distributed.joining import backend_for
from trainshed.distributed.members import ClusterState, Member
from trainshed.engine.state import State
from trainshed.engine.task import Batches
from trainshed.runs.nodes import Sync, this_node

PLAIN = ["model.dropout=0", "batch_size=64", "epochs=2", "data.rows=193"]  # the last batch has 1


def own(name, **settings):
    return [
        f"callbacks.{name}._target_=tests.support.ranks.{name}",
        *(f"callbacks.{name}.{key}={value}" for key, value in settings.items()),
    ]


def finished(ends):
    return all(ended.state == "finished" for ended in ends)


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    """One process in `one`, and three unequal nodes in `three`, of which one is short of memory."""
    folder = tmp_path_factory.mktemp("three")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRAINSHED_OUTPUTS", str(folder / "outputs"))
        toy(folder / "one", *PLAIN)
        short = ["model.fits=7", "model.short_rank=1"]
        peers = [Peer("a", 2), Peer("b", 5, words=short), Peer("c", 1)]
        ends, said = train_on(peers, folder / "three", *PLAIN, *own("Seen", folder=folder))
    assert finished(ends), said
    return folder, said


def test_weighted_ddp_matches_one_process(three):
    folder, _ = three
    ours, theirs = checkpoint(folder / "three"), checkpoint(folder / "one")
    torch.testing.assert_close(ours["state_dict"], theirs["state_dict"])
    # Adam's step hides the gradient's scale; its moments do not.
    torch.testing.assert_close(*(c["optimizer_states"][0]["state"] for c in (ours, theirs)))
    assert not (folder / "three-b" / "checkpoints").exists()


def test_each_sample_is_used_once_an_epoch_and_divided_by_weight(three):
    folder, _ = three
    seen = {file.name[0]: file.read_text().splitlines() for file in folder.glob("*.seen")}
    expected = [f"{epoch} {index}" for epoch in range(2) for index in range(193)]
    assert sorted(line for lines in seen.values() for line in lines) == sorted(expected)
    counts = {"a": 2 * 3 * 16, "b": 2 * (3 * 40 + 1), "c": 2 * 3 * 8}
    assert {name: len(lines) for name, lines in seen.items()} == counts
    nodes = result(folder / "three")["cluster"]["train"]["nodes"]
    assert {name: node["samples"] for name, node in nodes.items()} == counts


def test_the_nodes_validation_equals_one_process(three):
    folder, _ = three
    cluster, single = result(folder / "three"), result(folder / "one")["objective"]
    validate = cluster["cluster"]["validate"]
    assert cluster["objective"] == pytest.approx(single)
    assert validate["mean"] == pytest.approx(single)
    nodes = validate["nodes"].values()
    assert [node["samples"] for node in nodes] == [12, 32, 6]
    assert sum(node["samples"] * node["loss"] for node in nodes) / 50 == pytest.approx(single)
    assert validate["min"] == min(node["loss"] for node in nodes) < single < validate["max"]


def test_the_phases_are_shown_and_reported(three):
    folder, said = three
    assert [line[:9] for line in said.splitlines() if line.startswith("Phase")] == [
        f"Phase {number}/4" for number in (1, 2, 3, 4)
    ]
    assert "How the nodes shared the work" in (folder / "three" / "report.html").read_text()
    cluster = result(folder / "three")["cluster"]
    for node in cluster["train"]["nodes"].values():
        assert 0 < node["utilisation"] < 1
        assert node["bytes_sent"] > 8 * 4 * 41  # steps x bytes x parameters
    # Eight steps, two of them redone, and two meetings.
    assert cluster["aggregate"]["exchanges"] == 8 + 2 + 2


def by_hand(start, shares, lost_steps, outer):
    """Plain PyTorch: three rounds of two steps, each node with its own Adam."""
    table = ToyData(ToyData.Config(path=None, rows=200)).prepare(None)
    x, y = torch.from_numpy(table.x[50:]), torch.from_numpy(table.y[50:])
    shared = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    shared.load_state_dict(dict(zip(shared.state_dict(), start.values(), strict=True)))
    nodes = [copy.deepcopy(shared) for _ in shares]
    inner = [torch.optim.Adam(node.parameters(), lr=1e-2) for node in nodes]
    outer = torch.optim.SGD(shared.parameters(), **outer)
    batches = [batch.split(shares) for batch in Batches(200, 20, State(), seed=0)]
    for first in (0, 2, 4):
        counts = [0] * len(nodes)
        for n, (node, adam) in enumerate(zip(nodes, inner, strict=True)):
            node.load_state_dict(shared.state_dict())
            for step in sorted({first, first + 1} - lost_steps[n]):
                rows = batches[step][n]
                adam.zero_grad()
                torch.nn.functional.mse_loss(node(x[rows])[:, 0], y[rows]).backward()
                adam.step()
                counts[n] += len(rows)
        for ours, *theirs in zip(*(each.parameters() for each in (shared, *nodes)), strict=True):
            mean = sum(c * p for c, p in zip(counts, theirs, strict=True)) / sum(counts)
            ours.grad = (ours - mean).detach()
        outer.step()
    return list(shared.parameters())


@pytest.mark.parametrize(
    ("sync", "outer"),
    [
        ({}, {"lr": 1}),
        ({"outer_lr": 0.7, "outer_momentum": 0.9}, {"lr": 0.7, "momentum": 0.9, "nesterov": True}),
    ],
)
def test_local_sgd_matches_a_hand_calculation(tmp_path, sync, outer):
    """Node b has two processes, and loses its third step to a NaN, which then must not count."""
    peers = [Peer("a", 1), Peer("b", 3, processes=2, words=["model.nan_steps=[3]"])]
    words = ["model.dropout=0", "max_steps=6", "weight_decay=0", "grad_clip=null"]
    ends, said = train_on(peers, tmp_path / "run", *words, sync="local_sgd", round_steps=2, **sync)
    assert finished(ends), said
    start = weights(tmp_path / "run", "previous")
    expected = by_hand(start, [5, 15], [set(), {2}], outer)
    torch.testing.assert_close(list(weights(tmp_path / "run").values()), expected)
    cluster = result(tmp_path / "run")["cluster"]
    assert [node["samples"] for node in cluster["train"]["nodes"].values()] == [30, 75]
    assert cluster["aggregate"]["rounds"] == 3


def test_local_sgd_stops_at_a_rounds_end_and_resumes_on_other_nodes(tmp_path):
    run, sync = tmp_path / "run", {"sync": "local_sgd", "round_steps": 4, "outer_momentum": 0.5}
    words = ["epochs=1", *own("Seen", folder=tmp_path)]
    peers = [Peer("a", 1), Peer("b", 1, words=callback("SignalSelf", step=5))]
    ends, _ = train_on(peers, run, *words, **sync)
    assert [ended.state for ended in ends] == ["stopped"] * 2
    saved = checkpoint(run)["trainshed"]
    assert (saved["step"], saved["loss_count"]) == (8, 160)
    assert saved["outer_momentum"].keys() == weights(run).keys()

    ends, said = train_on([Peer("c", 1), Peer("a", 3)], run, *words, **sync)
    assert finished(ends), said
    assert "Going on without b" in said
    seen = [line for file in tmp_path.glob("*.seen") for line in file.read_text().splitlines()]
    assert sorted(seen) == sorted(f"0 {index}" for index in range(200))
    train = result(run)["cluster"]["train"]
    assert [(each["step"], [*each["shares"]]) for each in train["groups"]] == [
        (0, ["a", "b"]),
        (8, ["c", "a"]),
    ]
    assert {n: node["samples"] for n, node in train["nodes"].items()} == {
        "a": 110,
        "b": 80,
        "c": 10,
    }


def test_local_sgd_with_fixed_shares_resumes_exactly(tmp_path):
    """Each node has its own momentum, and the nodes' callbacks disagree on the monitored metric."""
    words = ["epochs=3", "optimizer=muon", "scheduler=cosine", "monitor.metric=score"]
    words += [
        "callbacks.score._target_=tests.engine.test_monitor.Score",
        "early_stopping.patience=1",
    ]

    def train(name, *more):
        peers = [Peer("a", 1, words=["callbacks.score.factor=-1"]), Peer("b", 2, words=more)]
        return train_on(peers, tmp_path / name, *words, sync="local_sgd", round_steps=4)[0]

    assert finished(train("whole"))
    assert not finished(train("broken", *callback("SignalSelf", step=3)))
    assert finished(train("broken"))
    assert_same_run(tmp_path / "broken", tmp_path / "whole")
    assert result(tmp_path / "whole")["training"]["best_epoch"] == 2


def test_a_lone_survivor_of_local_sgd_trains_as_one_process(tmp_path):
    ends, said = train_on(
        [Peer("a")], tmp_path / "run", "epochs=3", sync="local_sgd", round_steps=4
    )
    assert finished(ends), said
    toy(tmp_path / "one")
    torch.testing.assert_close(weights(tmp_path / "run"), weights(tmp_path / "one"))


def test_local_sgd_stops_after_the_validation_at_which_that_was_agreed(tmp_path):
    peers = [Peer("a", 1), Peer("b", 1, words=callback("SignalSelf", step=2))]
    train_on(peers, tmp_path / "run", "trainer.val_check_interval=3", sync="local_sgd")
    saved = checkpoint(tmp_path / "run")["trainshed"]
    assert (saved["step"], saved["validated_step"]) == (3, 3)


def test_ddp_stops_a_step_after_any_node_is_asked(tmp_path):
    peers = [Peer("a"), Peer("b", words=callback("SignalSelf", step=3))]
    ends, _ = train_on(peers, tmp_path / "run")
    assert [ended.state for ended in ends] == ["stopped"] * 2
    assert checkpoint(tmp_path / "run")["trainshed"]["step"] == 4


def test_a_node_that_drifts_gets_the_heads_weights_again(tmp_path):
    ends, said = train_on([Peer("a"), Peer("b", words=own("Drift"))], tmp_path / "run", "epochs=1")
    assert finished(ends), said
    outcome = result(tmp_path / "run")  # the toy's test figure is the head's validation, alone
    assert outcome["cluster"]["validate"]["mean"] == pytest.approx(outcome["metrics"]["test/mse"])


def test_shares_follow_the_speeds(tmp_path):
    peers = [Peer("a", words=own("Clock", cost=0.01)), Peer("b", words=own("Clock", cost=0.03))]
    ends, said = train_on(peers, tmp_path / "run", "epochs=1", round_steps=2)
    assert finished(ends), said
    nodes = result(tmp_path / "run")["cluster"]["train"]["nodes"]
    assert [node["samples"] for node in nodes.values()] == [2 * 10 + 8 * 15, 2 * 10 + 8 * 5]


def test_a_node_with_other_data_is_refused(tmp_path):
    (tmp_path / "seed").write_text("1")
    peers = [Peer("a"), Peer("b", words=[f"data.path={tmp_path}/seed"])]
    ends, _ = train_on(peers, tmp_path / "run")
    assert "other data than the head" in ends[0].error
    assert not (tmp_path / "run" / "checkpoints").exists()


def test_an_agent_is_refused(tmp_path):
    (ended,), _ = train_on([Peer("a")], tmp_path / "run", TINY[0], model=["model=ppo"])
    assert ended.exit_code == 2
    assert "launcher=ssh" in ended.error


def member(device):
    return Member(node="a", head=True, local_rank=0, weight=None, device=device, precision="")


def test_one_cpu_node_selects_gloo():
    assert backend_for([member("NVIDIA L4"), member("cpu")]) == "gloo"
    assert backend_for([member("NVIDIA L4"), member("Tesla T4")]) == "nccl"


@pytest.mark.parametrize("shares", [[1, 1, 1], [0.1, 0.2, 0.7], [1e-9, 3, 1e4]])
def test_shares_cover_any_batch_exactly(shares):
    cluster = ClusterState([], Sync(), "gloo", shares)
    for size in range(40):
        parts = [
            ClusterRanks(rank, 3, cluster=cluster).share(torch.arange(size)) for rank in range(3)
        ]
        assert torch.cat(parts).tolist() == list(range(size))
        for part, share in zip(parts, shares, strict=True):
            assert abs(len(part) - size * share / sum(shares)) <= 1


def test_under_slurm_the_head_is_the_first_node_whatever_its_rank(monkeypatch):
    env = {"LOCAL_RANK": "0", "GROUP_RANK": "1", "GROUP_WORLD_SIZE": "2", "SLURM_NODEID": "0"}
    for name, value in (env | {"SLURMD_NODENAME": "n1"}).items():
        monkeypatch.setenv(name, value)
    assert (this_node().name, this_node().head) == ("n1", True)
    monkeypatch.setenv("GROUP_WORLD_SIZE", "1")
    assert this_node() is None


def test_ranks_resume_and_share_values_without_pickles(tmp_path):
    toy(tmp_path / "one", *PLAIN)
    toy(tmp_path / "two", *PLAIN, *callback("SignalSelf", step=3))
    ends, said = train_on([Peer("a", 1), Peer("b", 1)], tmp_path / "two", *PLAIN, *own("NoPickles"))
    assert finished(ends), said
    assert "Continuing from step 3" in said
    torch.testing.assert_close(weights(tmp_path / "two"), weights(tmp_path / "one"))
