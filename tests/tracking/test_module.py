"""The user's own LightningModule in MLflow."""

import numpy as np
from mlflow.utils.validation import _validate_metric_name

import trainshed
from tests.support.lightning_project import train
from tests.support.mlflow import run_of
from trainshed.runs.directory import RunDir
from trainshed.tracking.client import connect
from trainshed.tracking.store import store_uri
from trainshed.tracking.sync import sync
from trainshed.tracking.tags import with_valid_keys


def test_mlflow_takes_every_name_and_keeps_them_apart():
    names = ["p<0.5", "p>0.5", "精度", "損失", "/a//b/", "..", "", "a" * 249 + "/b", "val/acc@1"]
    valid = list(with_valid_keys(dict.fromkeys(names)))
    for name in valid:
        _validate_metric_name(name)
    assert (len(valid), valid[2], valid[-1]) == (len(names), "精度", "val/acc_1")


def test_mlflow_gets_the_modules_settings_and_a_model_that_takes_arrays(folder, monkeypatch):
    import mlflow

    assert train(folder, "epochs=1") == 0
    run_id = sync(connect(), RunDir(folder))
    params = run_of(folder).data.params
    assert [params[key] for key in ("model", "data", "model.name")] == [
        "Classifier",
        "Blobs",
        "mine",
    ]
    assert params["model.optimizer._target_"] == "torch.optim.Adam"
    assert not {"lr", "weight_decay", "batch_size"} & params.keys()
    assert run_of(folder).inputs.dataset_inputs[0].dataset.name == "Blobs"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store_uri())
    served, rows = mlflow.pyfunc.load_model(f"runs:/{run_id}/model"), np.eye(4)
    assert len(served.predict(served.input_example)) == 1
    for given in (rows, {"x": rows}, rows.astype(int).tolist()):
        np.testing.assert_array_equal(served.predict(given), trainshed.load(folder).predict(rows))
