"""The TFT, with shuffling and dropout, through real kills and over real ranks."""

import signal

import psutil
import pytest
import torch

from tests.support.ranks import train_ranks
from tests.support.training import (
    HERE,
    NO_MLFLOW,
    TINY,
    all_gone,
    assert_same_run,
    callback,
    checkpoint,
    command,
    finish,
    result,
    started,
    wait_for,
    weights,
)
from trainshed.cli.main import run

TFT = ["train", "model=tft", "model.width=8", *TINY, NO_MLFLOW, "trainer.limit_val_batches=3"]


@pytest.mark.parametrize("devices", [1, 2])
def test_a_run_killed_three_times_ends_in_the_same_bits(tmp_path, devices):
    folder, reference, flag = tmp_path / "run", tmp_path / "reference", tmp_path / "flag"
    words = [*TFT, f"hardware.devices={devices}", "model.dropout=0.2", "epochs=3"]
    words += ["trainer.limit_train_batches=12", "checkpoint.every_steps=5"]
    train_ranks(reference, *words[1:], model=[], devices=devices)
    words.append(f"run_dir={folder}")

    for step, signum, saved in (
        (7, signal.SIGKILL, 5),
        (17, signal.SIGTERM, 17),
        (29, signal.SIGKILL, 25),
    ):
        with started(*words, *callback("Pause", step=step, flag=flag)) as process:
            wait_for(flag.exists, process)
            tree = psutil.Process(process.pid).children(recursive=True)
            process.send_signal(signum)
            code, output = finish(process)
        wait_for(lambda tree=tree: all_gone(tree))  # with the flag up, an orphan would stay
        flag.unlink()
        assert code == (143 if signum == signal.SIGTERM else -signum), output
        assert checkpoint(folder)["trainshed"]["step"] == saved

    code, output = command(*words)
    assert code == 0, output
    assert "Continuing from step 25, in epoch 3" in output
    assert_same_run(folder, reference)


@pytest.mark.usefixtures("undrawn")
def test_whole_batch_micro_batches_and_two_ranks_give_one_update(tmp_path):
    words = [*TFT, "model.dropout=0", "batch_size=64", "max_steps=2"]
    assert run([*words, *HERE, "micro_batch_size=64", f"run_dir={tmp_path}/whole"]) == 0
    assert run([*words, *HERE, "micro_batch_size=24", f"run_dir={tmp_path}/micro"]) == 0
    train_ranks(tmp_path / "ranks", *words[1:], model=[])

    def gradients(folder):  # Adam's first moment, which unlike its step keeps their scale
        return [s["exp_avg"] for s in checkpoint(folder)["optimizer_states"][0]["state"].values()]

    whole = tmp_path / "whole"
    for other in (tmp_path / "micro", tmp_path / "ranks"):
        torch.testing.assert_close(gradients(other), gradients(whole), rtol=1e-3, atol=1e-7)
        torch.testing.assert_close(weights(other), weights(whole), rtol=0, atol=1e-4)
        assert result(other)["objective"] == pytest.approx(result(whole)["objective"], rel=1e-5)
