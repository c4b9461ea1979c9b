"""What every network in conf/model inherits from the engine, checked without a test of its own."""

import pytest
import torch

from tests.support.training import (
    HERE,
    NETWORKS,
    assert_same_run,
    callback,
    result,
    weights,
    without_charts,
)
from trainshed.cli.main import run

SHORT = ["max_steps=6", "trainer.limit_train_batches=4", "trainer.limit_val_batches=2"]
# Only to save time; a new model needs no entry.
SMALL = {
    "gnn_xgboost": ["model.gnn.fan_out=3", "model.xgb.num_boost_round=25"],
    "lm": ["batch_size=2"],
}


@pytest.mark.parametrize("model", NETWORKS)
def test_a_model_trains_repeats_and_resumes_exactly(tmp_path, model):
    def train(name, *words):
        words = [f"model={model}", *HERE, *SHORT, "checkpoint.every_steps=2", *words]
        words += SMALL.get(model, [])
        return run(["train", *words, f"run_dir={tmp_path / name}"])

    assert train("whole") == 0
    assert train("broken", *callback("Crash", step=1)) == 1
    first = weights(tmp_path / "broken")
    assert train("broken", *callback("SignalSelf", step=3)) == 143
    assert train("broken", *callback("Crash", step=6)) == 1
    with without_charts():
        assert train("broken") == 0

    assert_same_run(tmp_path / "broken", tmp_path / "whole")
    moved = [
        not torch.equal(first[name], last) for name, last in weights(tmp_path / "whole").items()
    ]
    assert sum(moved) > len(moved) / 4
    assert result(tmp_path / "whole")["baselines"]
    assert result(tmp_path / "whole")["verdict"].endswith(".")
