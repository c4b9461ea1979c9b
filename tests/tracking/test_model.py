"""The MLflow model of a finished run: logged once, loaded, and served."""

import json
import os
import shutil
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import polars as pl
import pytest

from tests.support.mlflow import answers, free_port, mirrored
from tests.support.panels import two_symbols
from tests.support.trained import assert_reproduces, finished
from tests.support.training import wait_for
from trainshed.cli.main import run as command
from trainshed.runs.directory import RunDir
from trainshed.tracking.client import connect, ensure_store
from trainshed.tracking.store import ARTIFACTS, store_uri
from trainshed.tracking.sync import sync

# What MLflow's own column types would refuse: times with a zone, and whole numbers as volume.
BARS = two_symbols(100).with_columns(
    pl.col("time").dt.replace_time_zone("UTC"), pl.col("volume").cast(pl.Int64)
)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logged")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
        ensure_store()
    return finished(folder, BARS, "model=mamba2")


@pytest.fixture
def run(original, outputs):
    outputs.mkdir()
    shutil.copy(original.parent / "mlflow.db", outputs)
    return RunDir(shutil.copytree(original, outputs / "run"))


def logged():
    [found] = mirrored()
    models = connect().search_logged_models([found.info.experiment_id])
    linked = connect().get_run(found.info.run_id).outputs.model_outputs
    assert sorted(each.model_id for each in linked) == sorted(each.model_id for each in models)
    return [model.status for model in models]


def loaded(run_id, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", store_uri())
    return mlflow.pyfunc.load_model(f"runs:/{run_id}/model")


def test_the_logged_model_reproduces_the_test_split(run, monkeypatch):
    model = loaded(sync(connect(), run), monkeypatch)
    forecasts = model.predict(BARS.to_pandas())
    assert_reproduces(run.path, pl.from_pandas(forecasts))
    unnamed = BARS.filter(symbol="BBB").drop("symbol").to_pandas()
    newest = model.predict(unnamed, {"newest": True, "symbol": "BBB"})
    assert list(newest["q0.9"]) == pytest.approx(list(forecasts["q0.9"][-2:]), rel=1e-5)
    schema = model.metadata.get_output_schema()
    assert schema.input_names() == list(newest.columns)
    assert set(schema.required_input_names()) <= set(forecasts.columns)


def test_a_local_store_shares_the_large_files_and_outlives_the_run(run, outputs, monkeypatch):
    run_id, weights = sync(connect(), run), next(run.model.glob("*.pt"))
    store = outputs / ARTIFACTS
    for file, count in ((run.predictions, 1), (run.report, 1), (weights, 2)):
        assert [each.samefile(file) for each in store.rglob(file.name)] == [True] * count
    page = run.report.read_bytes()
    connect().log_text(run_id, "mine", run.report.name)
    assert run.report.read_bytes() == page
    assert command(["delete", str(run.path), "--yes"]) == 0
    connect().restore_run(run_id)
    assert len(loaded(run_id, monkeypatch).predict(BARS.to_pandas(), {"newest": True})) == 4


def test_a_repeated_sync_logs_no_second_model(run):
    sync(connect(), run)
    sync(connect(), run)
    shutil.rmtree(run.mirror_state)
    sync(connect(), run)
    assert logged() == ["READY"]


def test_a_model_that_a_person_deleted_is_not_logged_again(run):
    found = connect().get_run(sync(connect(), run))
    connect().delete_logged_model(found.outputs.model_outputs[0].model_id)
    shutil.rmtree(run.mirror_state)
    sync(connect(), run)
    assert connect().search_logged_models([found.info.experiment_id]) == []


@pytest.mark.parametrize("step", ["finalize_logged_model", "log_outputs"])
def test_the_next_sync_completes_a_killed_one(run, monkeypatch, step):
    def die(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(client := connect(), step, die)
    with pytest.raises(KeyboardInterrupt):
        sync(client, run)
    model = loaded(sync(connect(), run), monkeypatch)
    assert logged() == ["READY"]
    assert len(model.predict(BARS.to_pandas(), {"newest": True})) == 4


def test_an_extended_run_serves_its_new_model(run, outputs, monkeypatch):
    run_id, before = sync(connect(), run), pl.read_parquet(run.predictions)
    assert command(["resume", str(run.path), "max_steps=30"]) == 0
    sync(connect(), run)
    assert logged() == ["READY", "READY"] and not before.equals(pl.read_parquet(run.predictions))
    assert [wheel.stat().st_nlink for wheel in outputs.rglob("*.whl")] == [3] * 3
    forecasts = loaded(run_id, monkeypatch).predict(BARS.to_pandas())
    assert_reproduces(run.path, pl.from_pandas(forecasts))


def test_a_damaged_model_does_not_hold_back_the_run(run):
    next(run.model.glob("*.pt")).unlink()
    sync(connect(), run)
    assert logged() == []
    assert "is missing" in mirrored()[0].data.tags["trainshed.model_not_logged"]


def test_logging_the_model_does_not_import_torch(run):
    code = (
        "import sys; from trainshed.cli.main import run; "
        "sys.exit(run(['sync', sys.argv[1]]) or 'torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, run.path], check=True)
    assert logged() == ["READY"]


def post(url, bars, **params):
    body = {"dataframe_records": bars.cast({"time": pl.String}).to_dicts(), "params": params}
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{url}/invocations", json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request, timeout=120) as reply:
        return json.load(reply, parse_constant=pytest.fail)["predictions"]


@pytest.mark.service
def test_the_served_model_reproduces_the_test_split(run):
    run_id, port = sync(connect(), run), free_port()
    options = f"-m runs:/{run_id}/model --env-manager local --host 127.0.0.1 --port {port}"
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # it runs uvicorn
    server = subprocess.Popen(
        [sys.executable, "-m", "mlflow", "models", "serve", *options.split()],
        env=os.environ | {"MLFLOW_TRACKING_URI": store_uri(), "PATH": path},
        start_new_session=True,
    )
    try:
        url = f"http://127.0.0.1:{port}"
        wait_for(lambda: answers(f"{url}/ping"), server)
        time = pl.col("time").str.to_datetime(time_unit="ns", time_zone="UTC")
        assert_reproduces(run.path, pl.DataFrame(post(url, BARS)).with_columns(time))
        assert [row["actual"] for row in post(url, BARS, newest=True)] == [None] * 4
        with pytest.raises(urllib.error.HTTPError) as refusal:
            post(url, BARS[:3])
        assert refusal.value.code == 400 and "needs 8 rows" in refusal.value.read().decode()
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()
