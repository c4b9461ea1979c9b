"""Stop a user's module anywhere, and compare what follows with a run that never stopped."""

import json
from collections import defaultdict

import pytest
import torch

from tests.support.lightning_project import CLASSIFIER, MODULES, PROJECT, hook, modules, train
from tests.support.training import NO_MLFLOW, checkpoint, command, result, status, weights


def ledger(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def assert_same(folder, reference):
    ours, theirs = checkpoint(folder), checkpoint(reference)
    torch.testing.assert_close(ours["state_dict"], theirs["state_dict"], rtol=0, atol=0)
    torch.testing.assert_close(weights(folder, "best"), weights(reference, "best"), rtol=0, atol=0)
    for key in ("lr_schedulers", "global_step"):
        assert ours[key] == theirs[key]
    assert (folder / "training_log.csv").read_text() == (reference / "training_log.csv").read_text()
    assert result(folder) == result(reference)


STOPS = [
    {"epoch": 0, "batch": 2},
    {"epoch": 0, "batch": 5, "validating": True},
    {"epoch": 1, "batch": 1, "how": "term"},
    {"epoch": 1, "batch": 3, "how": "crash"},
    {"epoch": 1, "batch": 5},
    {"epoch": 2, "batch": 4},
    {"epoch": 2, "batch": 5},
]


@pytest.mark.parametrize(
    "words",
    [
        ["data.kind=augmented"],
        ["data.kind=generator", "model.schedule=onecycle"],
        ["data.kind=stream", "model.schedule=numpy"],
        ["data.kind=workers"],
        ["data.kind=persistent"],
        ["data.kind=resampled", "trainer.reload_dataloaders_every_n_epochs=1"],
        ["data.kind=batches", f"model._target_={MODULES}.Curious"],
        ["trainer.val_check_interval=4", "early_stopping.patience=9"],
        ["model=gan"],
    ],
    ids=" ".join,
)
def test_a_run_that_stops_again_and_again_ends_with_the_same_bits(tmp_path, words):
    options = {"project": PROJECT} if "model=gan" in words else {}
    ends_validated = not options and "trainer.val_check_interval=4" not in words
    stops = [each for each in STOPS if ends_validated or not each.get("validating")]
    run, whole = tmp_path / "run", tmp_path / "whole"
    assert train(whole, *words, **options) == 0
    for stop in stops:
        code = {"ctrl-c": 130, "term": 143, "crash": 1}[stop.get("how", "ctrl-c")]
        assert train(run, *words, *hook("Interrupt", **stop), **options) == code, stop
    assert train(run, *words, **options) == 0
    with torch.serialization.safe_globals([defaultdict, list]):
        assert_same(run, whole)


@pytest.mark.parametrize(
    "words",
    [["data.kind=map"], ["data.kind=stateful"], ["trainer.accumulate_grad_batches=4"]],
    ids=" ".join,
)
def test_no_sample_is_repeated_or_skipped(tmp_path, words):
    words = [*words, *hook("Ledger", file=tmp_path / "ledger")]
    for epoch in (0, 1):
        assert train(tmp_path / "run", *words, *hook("Interrupt", epoch=epoch, batch=1)) == 130
        assert status(tmp_path / "run")["checkpoint_step"] == status(tmp_path / "run")["step"]
    assert train(tmp_path / "run", *words, f"max_steps={status(tmp_path / 'run')['step'] + 2}") == 0
    assert train(tmp_path / "run", *words) == 0
    for epoch in range(3):
        rows = [row for row in ledger(tmp_path / "ledger") if row["epoch"] == epoch]
        assert sorted(i for row in rows for i in row["ids"]) == list(range(modules.TRAIN))
        assert [(row["index"], row["last"]) for row in rows] == [(i, i == 5) for i in range(6)]


def test_a_finished_run_trains_on_as_if_it_had_never_ended(tmp_path):
    assert train(tmp_path / "whole") == 0
    assert train(tmp_path / "run", "epochs=2") == 0
    assert train(tmp_path / "run") == 0
    assert_same(tmp_path / "run", tmp_path / "whole")


def test_lightnings_own_callbacks_keep_their_state(tmp_path):
    words = ["epochs=9", "callbacks.stop._target_=lightning.pytorch.callbacks.EarlyStopping"]
    words += ["callbacks.stop.monitor=val/count", "callbacks.stop.patience=3"]
    words += ["callbacks.ema._target_=lightning.pytorch.callbacks.EMAWeightAveraging"]
    words += ["callbacks.ema.decay=0.7", "model.schedule=null"]
    assert train(tmp_path / "whole", *words) == 0
    assert train(tmp_path / "run", *words, *hook("Interrupt", epoch=2, batch=2)) == 130
    assert train(tmp_path / "run", *words) == 0
    assert_same(tmp_path / "run", tmp_path / "whole")
    assert result(tmp_path / "run")["training"]["epochs"] == 4


def test_a_random_split_is_the_same_after_a_resume_and_in_the_test(tmp_path):
    words = [f"data._target_={MODULES}.SplitAtRandom", f"+data.file={tmp_path / 'splits'}"]
    assert train(tmp_path / "run", *words, *hook("Interrupt", epoch=1, batch=1)) == 130
    assert train(tmp_path / "run", *words) == 0
    first, *later = (tmp_path / "splits").read_text().splitlines()
    assert later == [first, first]


def test_sigterm_to_the_loaders_workers_too_still_gives_a_checkpoint(tmp_path):
    words = ["data.kind=workers", *hook("Interrupt", epoch=1, batch=1, how="everyone")]
    code, output = command("train", *CLASSIFIER, NO_MLFLOW, f"run_dir={tmp_path}", *words)
    assert (code, status(tmp_path)["checkpoint_step"]) == (143, 8), output


def test_a_damaged_checkpoint_falls_back_to_the_one_before(tmp_path):
    run = tmp_path / "run"
    assert train(tmp_path / "whole") == 0
    assert train(run, *hook("Interrupt", epoch=2, batch=1)) == 130
    last = run / "checkpoints" / "last.ckpt"
    last.write_bytes(last.read_bytes()[:1000])
    assert train(run) == 0
    assert_same(run, tmp_path / "whole")


@pytest.mark.parametrize("kind", ["array", "own"])
def test_arrays_and_the_projects_own_objects_are_restored(tmp_path, kind):
    words = hook("KeepsObject", kind=kind)
    assert train(tmp_path, *words, *hook("Interrupt", epoch=1, batch=1)) == 130
    assert train(tmp_path, *words) == 0


def test_state_that_could_not_be_restored_is_refused_at_the_first_step(tmp_path):
    assert train(tmp_path, *hook("KeepsObject", kind="function")) == 1
    assert "callbacks.KeepsObject.kept" in status(tmp_path)["error"]
    assert status(tmp_path)["step"] <= 1
