"""A user's module on two ranks, with Lightning's own strategies over gloo."""

import json
import shutil

import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler

from tests.support.lightning_project import CLASSIFIER, MODULES, PROJECT, hook, modules, train
from tests.support.training import NO_MLFLOW, attempts, command, result, status, weights
from trainshed.workloads.lightning.evaluating import without_padding

SHARDED = [*PROJECT, "model=sharded", "data=blobs"]
STRATEGY = ["trainer.strategy._target_=lightning.pytorch.strategies.ModelParallelStrategy"]
STRATEGY += ["trainer.strategy.tensor_parallel_size=1"]


def on_two(folder, *words, project=CLASSIFIER):
    return command("train", *project, NO_MLFLOW, f"run_dir={folder}", "trainer.devices=2", *words)


def assert_scored_as_on_one_device(folder):
    module = modules.Classifier(modules.Net(8), None).eval()
    module.load_state_dict(weights(folder, "best"))
    metrics = result(folder)["metrics"]
    for name, points in {
        "val": modules.Points(modules.VAL, 1),
        "test": modules.Points(modules.TEST, 9),
    }.items():
        loss = module.loss({"x": points.x, "y": points.y}).item()
        assert metrics[f"{name}/loss"] == pytest.approx(loss)
    assert metrics["val/count"] == modules.VAL


def test_ddp_shrinks_together_and_counts_each_sample_once(tmp_path):
    """One rank alone runs out of memory, within an epoch."""
    words = [
        *hook("ShortOfMemory", most=2, epoch=1, batch=2),
        *hook("Ledger", file=tmp_path / "ids"),
    ]
    words += [f"data._target_={MODULES}.SharesItself", "data.batch_size=auto", "batch_size=8"]
    words += ["epochs=2", "checkpoint.every_steps=1"]
    code, output = on_two(tmp_path / "run", *words)
    assert code == 0, output
    assert [each["hardware"]["micro_batch_size"] for each in attempts(tmp_path / "run")] == [2, 2]
    assert status(tmp_path / "run")["step"] == 2 * 6
    assert_scored_as_on_one_device(tmp_path / "run")
    rows = map(json.loads, (tmp_path / "ids").read_text().splitlines())
    ids = [each for row in rows if row["epoch"] == 1 for each in row["ids"]]
    assert set(ids) == set(range(modules.TRAIN))
    assert len(ids) == modules.TRAIN + 1  # Lightning pads the ranks' shares of the training data


def test_a_sharded_model_stops_on_two_ranks_and_resumes_on_them_or_on_one(tmp_path):
    words, two = [*STRATEGY, "epochs=2"], ["trainer.strategy.data_parallel_size=2"]
    stop = hook("Interrupt", epoch=0, batch=2, how="term")  # the signal reaches the second rank
    code, output = on_two(tmp_path / "two", *words, *two, *stop, project=SHARDED)
    assert (code, status(tmp_path / "two")["checkpoint_step"]) == (143, 3), output
    stopped = weights(tmp_path / "two")
    assert stopped["net.0.weight"].shape == (8, 4)

    shutil.copytree(tmp_path / "two", tmp_path / "one")
    assert train(tmp_path / "one", *words, project=SHARDED) == 0
    code, output = on_two(tmp_path / "two", *words, *two, project=SHARDED)
    assert code == 0, output
    for name, steps in (("one", 3 + 6), ("two", 3 + 3)):
        assert status(tmp_path / name)["step"] == steps
        assert not torch.equal(weights(tmp_path / name)["net.0.weight"], stopped["net.0.weight"])
        assert_scored_as_on_one_device(tmp_path / name)


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize("samples", [2, 8, 9, 25])
def test_the_shares_hold_each_sample_once_in_equally_many_batches(ranks, size, samples):
    counted, lengths = [], set()
    for rank in range(ranks):
        sampler = DistributedSampler(range(samples), ranks, rank, shuffle=False)
        loader = without_padding(DataLoader(range(samples), size, sampler=sampler))
        lengths |= {len(loader), len(list(loader))}
        counted += [
            b.tolist() for i, b in enumerate(loader) if not loader.batch_sampler.is_repeat(i)
        ]
    assert sorted(each for batch in counted for each in batch) == list(range(samples))
    assert all(1 <= len(batch) <= size for batch in counted)
    assert len(lengths) == 1
