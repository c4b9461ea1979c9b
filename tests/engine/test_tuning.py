import pytest
import torch

from tests.support.toy_task import ToyTask
from tests.support.training import assert_same_run, attempts, callback, toy, weights
from trainshed.engine import tuning


@pytest.fixture(autouse=True)
def a_cpu_with_bf16(monkeypatch):
    monkeypatch.setattr(ToyTask, "uniform", True)
    monkeypatch.setattr(tuning, "has_bf16", lambda: True)


@pytest.fixture
def trials(monkeypatch):
    """The list gets each trial's findings. They are real, but for the timing."""
    found, compare = [], tuning._compare

    def twice_as_fast(*arguments):
        found.append(compare(*arguments) | {"gain": 2})
        return found[-1]

    monkeypatch.setattr(tuning, "BYTES_WORTH_A_TRIAL", 0)
    monkeypatch.setattr(tuning, "_compare", twice_as_fast)
    return found


def chosen(folder, key):
    return [attempt["hardware"][key] for attempt in attempts(folder)]


def test_a_batch_that_outgrows_the_cache_goes_in_equal_parts(tmp_path, monkeypatch):
    words = ["model.dropout=0", "batch_size=20", "max_steps=3", "hardware.threads=1"]
    sample = 4 * (3 + 8 + 1)  # autograd keeps the inputs, the hidden values and the error
    monkeypatch.setattr(tuning, "BYTES_AT_ONCE", 7 * sample)
    toy(tmp_path / "whole", *words)
    monkeypatch.setattr(tuning, "BYTES_AT_ONCE", 6 * sample)
    toy(tmp_path / "parts", *words)
    toy(tmp_path / "asked", *words, "micro_batch_size=15")
    sizes = [chosen(tmp_path / name, "micro_batch_size") for name in ("whole", "parts", "asked")]
    assert sizes == [[20], [5], [15]]
    torch.testing.assert_close(weights(tmp_path / "parts"), weights(tmp_path / "whole"))


def test_bf16_is_tried_once_leaves_no_trace_and_lasts_through_a_resume(tmp_path, trials):
    words = ["model.batch_norm=true", "epochs=1"]
    toy(tmp_path / "asked", *words, "hardware.precision=bf16")
    assert toy(tmp_path / "auto", *words, *callback("SignalSelf", step=4)) == 143
    assert toy(tmp_path / "auto", *words) == 0
    toy(tmp_path / "again", *words)
    assert chosen(tmp_path / "auto", "precision") == ["bf16-mixed"] * 2
    assert len(trials) == 1 and 0 < trials[0]["error"] < tuning.MOST_ERROR
    assert_same_run(tmp_path / "auto", tmp_path / "asked")
    assert_same_run(tmp_path / "again", tmp_path / "asked")


@pytest.mark.parametrize(
    ("name", "value"), [("LEAST_GAIN", 3), ("MOST_ERROR", 1e-6), ("has_bf16", lambda: False)]
)
def test_bf16_must_be_native_faster_and_close(tmp_path, monkeypatch, trials, name, value):
    monkeypatch.setattr(tuning, name, value)
    toy(tmp_path, "max_steps=1")
    assert chosen(tmp_path, "precision") == ["32-true"]


@pytest.mark.parametrize("damage", ["", '{"gain": null}', "unwritable"])
def test_a_cache_that_fails_costs_only_another_trial(tmp_path, monkeypatch, trials, damage):
    monkeypatch.setattr(tuning, "cache_folder", lambda: tmp_path / "cache")
    monkeypatch.setattr(tuning, "derive", lambda *_: 0)
    (tmp_path / "cache").mkdir()
    if damage == "unwritable":
        (tmp_path / "cache/precision").touch()  # permissions would not stop root
    else:
        (tmp_path / "cache/precision").mkdir()
        (tmp_path / "cache/precision/00000000.json").write_text(damage)
    assert toy(tmp_path / "run", "max_steps=1") == 0
    assert chosen(tmp_path / "run", "precision") == ["bf16-mixed"] and len(trials) == 1
