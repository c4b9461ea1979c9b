import json

import pytest
import torch

from tests.support.ranks import train_ranks
from tests.support.toy import ToyData
from tests.support.training import (
    NO_MLFLOW,
    TOY,
    assert_same_run,
    attempts,
    callback,
    checkpoint,
    command,
    result,
    status,
    toy,
    weights,
)
from trainshed.hardware import choice

PLAIN = ["model.dropout=0", "batch_size=64", "epochs=2"]  # 200 rows: the last batch has 8


def test_a_step_equals_plain_pytorch(tmp_path):
    toy(tmp_path, "model.dropout=0", "batch_size=200", "micro_batch_size=24", "max_steps=1")
    linear = torch.nn.Linear
    network = torch.nn.Sequential(linear(3, 8), torch.nn.Tanh(), linear(8, 1))
    with torch.no_grad():
        for ours, first in zip(
            network.parameters(), weights(tmp_path, "previous").values(), strict=True
        ):
            ours.copy_(first)
    table = ToyData(ToyData.Config(path=None, rows=200)).prepare(tmp_path)
    x, y = torch.from_numpy(table.x[50:]), torch.from_numpy(table.y[50:])
    torch.nn.functional.mse_loss(network(x)[:, 0], y).backward()
    assert torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0) > 1
    matrices, biases = [network[0].weight, network[2].weight], [network[0].bias, network[2].bias]
    groups = [{"params": matrices}, {"params": biases, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, lr=1e-2, weight_decay=1e-2)
    optimizer.step()

    torch.testing.assert_close(list(weights(tmp_path).values()), list(network.parameters()))
    # Adam's step hides the gradient's scale; its moments do not.
    moments = checkpoint(tmp_path)["optimizer_states"][0]["state"]
    torch.testing.assert_close(moments, optimizer.state_dict()["state"])


def test_out_of_memory_halves_the_micro_batch_and_keeps_the_update(tmp_path, capsys):
    toy(tmp_path / "roomy", *PLAIN)
    assert toy(tmp_path / "short", *PLAIN, "micro_batch_size=64", "model.fits=20") == 0
    assert "micro-batches of 16; the batch stays 64" in capsys.readouterr().out
    assert attempts(tmp_path / "short")[0]["hardware"]["micro_batch_size"] == 16
    torch.testing.assert_close(weights(tmp_path / "short"), weights(tmp_path / "roomy"))


def test_a_resumed_run_keeps_the_micro_batch_that_fitted(tmp_path, capsys):
    toy(tmp_path / "reference", "model.fits=7")
    toy(tmp_path / "run", "model.fits=7", *callback("SignalSelf", step=4))
    capsys.readouterr()
    toy(tmp_path / "run", "model.fits=7")
    assert "Out of memory" not in capsys.readouterr().out
    assert_same_run(tmp_path / "run", tmp_path / "reference")


def test_ranks_agree_when_only_one_runs_out_of_memory(tmp_path):
    # 193 rows: in the last batch, the second rank has no sample at all.
    words = [*PLAIN, "data.rows=193"]
    toy(tmp_path / "one", *words)
    two = ["hardware.devices=2", "model.fits=5", "model.short_rank=1", f"run_dir={tmp_path}/two"]
    code, output = command("train", *TOY, NO_MLFLOW, *words, *two)
    assert code == 0, output
    assert attempts(tmp_path / "two")[0]["hardware"]["micro_batch_size"] == 5
    torch.testing.assert_close(weights(tmp_path / "two"), weights(tmp_path / "one"))
    assert result(tmp_path / "two")["objective"] == pytest.approx(
        result(tmp_path / "one")["objective"]
    )


def test_out_of_memory_at_one_sample_says_what_to_shrink(tmp_path):
    assert toy(tmp_path, "model.fits=0") == 1
    assert "model.width" in status(tmp_path)["error"]


def finite(folder):
    files = list((folder / "checkpoints").glob("*.ckpt"))
    tensors = [t for file in files for t in weights(folder, file.stem).values()]
    return files and all(tensor.isfinite().all() for tensor in tensors)


def test_a_nan_step_changes_no_weight_and_no_statistic(tmp_path, capsys):
    words = ["model.batch_norm=true", "model.nan_steps=[5]"]
    toy(tmp_path / "four", *words, "max_steps=4")
    assert toy(tmp_path / "five", *words, "max_steps=5") == 0
    assert "not finite at step 5" in capsys.readouterr().out
    assert result(tmp_path / "five")["training"]["skipped"] == 1
    torch.testing.assert_close(
        weights(tmp_path / "five"), weights(tmp_path / "four"), rtol=0, atol=0
    )


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ([f"model.nan_steps={list(range(13, 40))}"], "from step 13 to step 22"),
        (["model.nan_steps=[1,2,3]", "max_steps=3"], "from step 1 to step 3"),
        ([f"model.nan_steps={[s for s in range(30) if s % 5]}"], "most updates up to step 12"),
        (["lr=1e30"], "step"),
    ],
)
def test_nan_that_persists_fails_the_run_and_names_the_step(tmp_path, words, named):
    assert toy(tmp_path, *words, "checkpoint.every_steps=1") == 1
    assert status(tmp_path)["state"] == "failed"
    assert named in status(tmp_path)["error"]
    assert finite(tmp_path)
    assert not (tmp_path / "result.json").exists()


def test_bf16_trains_to_about_the_same_loss(tmp_path):
    toy(tmp_path / "32")
    toy(tmp_path / "16", "hardware.precision=bf16")
    half, full = (result(tmp_path / name)["objective"] for name in ("16", "32"))
    assert half != full
    assert half == pytest.approx(full, rel=0.02)


def test_fp16_lowers_its_loss_scale_without_losing_a_step(tmp_path, monkeypatch, capsys):
    toy(tmp_path / "32", "model.dropout=0")
    choose = choice.choose  # which gives fp16 to GPUs only
    as_fp16 = {"precision": "16-mixed"}
    monkeypatch.setattr(choice, "choose", lambda *a: choose(*a).model_copy(update=as_fp16))
    toy(tmp_path / "16", "model.dropout=0")
    assert checkpoint(tmp_path / "16")["trainshed"]["loss_scale"] < 2**16
    assert "skipping" not in capsys.readouterr().out
    torch.testing.assert_close(
        weights(tmp_path / "16"), weights(tmp_path / "32"), rtol=0, atol=2e-3
    )


def test_self_log_reaches_the_metrics_file_under_the_engines_step(tmp_path):
    toy(tmp_path, "trainer.log_every_n_steps=5", *callback("Diary"))
    rows = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    name = "diary/length: in entries?"
    logged = {row["step"]: row["metrics"][name] for row in rows if name in row["metrics"]}
    assert logged == {step: step for step in range(5, 31, 5)}
    assert [row["step"] for row in rows if "val/loss" in row["metrics"]][:3] == [10, 20, 30]
    assert any("toy/spread" in row["metrics"] for row in rows)


def test_ranks_validate_the_statistics_that_are_saved(tmp_path):
    train_ranks(tmp_path, "epochs=1", "model.batch_norm=true")
    metrics = result(tmp_path)["metrics"]  # the toy's test figure is its validation loss, redone
    assert metrics["val/loss"] == pytest.approx(metrics["test/mse"])
