"""What a served model takes, what it tells its client, and the environment that it brings."""

import os
import shutil
import subprocess
import sys
import zipfile

import mlflow
import numpy as np
import polars as pl
import pytest

import trainshed
from tests.support.panels import two_symbols
from tests.support.serving import packaged, post, post_example
from tests.support.trained import finished
from trainshed.tracking.environment import build_wheel, wheel_name

BARS = two_symbols(540)
ONE = BARS.filter(symbol="BBB").with_columns(pl.selectors.float().round(4))
VENDOR = ONE.select(
    pl.col("symbol").alias("Ticker"),
    pl.col("time").dt.strftime("%Y.%m.%d %H:%M").alias("<DATE>"),
    *(pl.col(name).alias(name.title()) for name in ("open", "high", "low", "volume")),
    pl.col("close").alias("Close/Last"),
)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return finished(tmp_path_factory.mktemp("served"), BARS, "model=mamba2", "data.context=32")


@pytest.fixture(scope="module")
def served(run):
    return packaged(run, run.with_name("packaged"))


def quantiles(rows):
    return [row["q0.9"] for row in rows]


REQUESTS = {
    "records": ({"dataframe_records": VENDOR.to_dicts()},),
    "columns": ({"inputs": VENDOR.to_dict(as_series=False)},),
    "instances": ({"instances": VENDOR.to_dicts()},),
    "records as inputs": ({"inputs": VENDOR.to_dicts()},),
    "csv": (VENDOR.write_csv(), "text/csv"),
    "tabs": (VENDOR.write_csv(separator="\t"), "text/csv"),
    "a line above the names": ("From a vendor\n" + VENDOR.write_csv(), "text/csv"),
    "a file's text": ({"inputs": VENDOR.write_csv(separator=";", decimal_comma=True)},),
}


@pytest.fixture(scope="module")
def expected(run):
    return list(trainshed.load(run).predict(ONE)["q0.9"])


@pytest.mark.parametrize("name", REQUESTS)
def test_a_request_gives_what_predict_gives(expected, served, name):
    rows = post(served, *REQUESTS[name])
    assert quantiles(rows) == pytest.approx(expected, 1e-5)
    assert {row["warning"] for row in rows} == {None}


def test_a_file_without_names_keeps_its_first_row(run, served, tmp_path):
    bars = ONE.drop("symbol").with_columns(high=pl.max_horizontal("open", "close"))
    bars.write_csv(file := tmp_path / "a.csv", include_header=False)
    expected = trainshed.load(run).predict(file, symbol="BBB")
    frame = mlflow.pyfunc.scoring_server.parse_csv_input(file)
    assert list(served.predict(frame, {"symbol": "BBB"})["q0.9"]) == list(expected["q0.9"])


def test_what_mlflow_has_garbled_is_refused(served):
    bars = VENDOR.with_columns(pl.col("Volume").cast(pl.Int64)).head(40)  # so all cells are text
    bars = bars.select(pl.exclude("Volume"), "Volume")
    with pytest.raises(mlflow.MlflowException) as refusal:
        post(served, bars.write_csv(separator=";", decimal_comma=True), "text/csv")
    assert "Send the file's text instead" in refusal.value.message


@pytest.mark.parametrize("named", [True, False])
def test_the_client_learns_of_a_short_history(served, named):
    def newest(rows):
        bars = VENDOR.tail(rows) if named else VENDOR.tail(rows).drop("Ticker")
        params = {"newest": True, "symbol": "" if named else "BBB"}
        return post(served, {"dataframe_records": bars.to_dicts(), "params": params})

    assert all("has 40 rows" in row["warning"] and "532" in row["warning"] for row in newest(40))
    with pytest.raises(mlflow.MlflowException, match=r"needs 32 rows.* has 25.* history of 532"):
        newest(25)
    assert newest(532)[0]["warning"] is None


def test_a_request_opens_no_file(run, served):
    path = run.with_name("AAA.parquet")
    for request in (lambda: post(served, {"inputs": str(path)}), lambda: served.predict(path)):
        with pytest.raises(mlflow.MlflowException, match="opens no file"):
            request()


def test_the_example_is_a_whole_request_without_a_row_of_the_data(run, served):
    rows = post_example(served, run.with_name("packaged"))
    assert np.isfinite(quantiles(rows)).all() and rows[-1]["warning"] is None
    example = served.input_example
    assert not {*example["close"]} & {*BARS["close"]}
    assert max(example["time"]) < BARS["time"].min().isoformat()


FEW = two_symbols(120)
TABLE = FEW.select(
    "symbol",
    pl.col("time").dt.replace_time_zone("UTC"),
    "volume",
    "high",
    venue=pl.lit("a/b"),
    shift=pl.when(pl.col("time").dt.hour() < 12).then(pl.lit("early")).otherwise(pl.lit("late")),
)


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (
            TABLE,
            "data=table data.target=[volume,high] data.series=[symbol,venue] data.known=[shift]",
        ),
        (
            FEW.with_columns(TABLE["time"]),
            "data.hours='09:00-15:00@America/New_York' data.target=relative_return",
        ),
    ],
    ids=["table", "hours"],
)
def test_the_example_suits_the_settings_of_the_data(tmp_path, frame, words):
    model = packaged(finished(tmp_path, frame, "model=mamba2", *words.split()), tmp_path / "m")
    reply = model.predict(model.input_example, {"newest": True})
    assert reply["q0.5"].notna().all() and "history" not in str(reply["warning"][0])


@pytest.mark.service
def test_the_wheel_alone_serves_the_model(run, served, tmp_path):
    """Its dependencies are borrowed from this environment, since installing them takes minutes."""
    folder = shutil.copytree(run.with_name("packaged"), tmp_path / "model")
    wheel, *pins = (folder / "requirements.txt").read_text().splitlines()
    assert wheel == wheel_name() and f"polars=={pl.__version__}" in pins
    (folder / wheel).parent.mkdir()
    (folder / wheel).write_bytes(build_wheel())
    assert not any(".yaml" in name for name in zipfile.ZipFile(folder / wheel).namelist())
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-compile"]
    subprocess.run([*pip, "--dry-run", "-r", "requirements.txt"], cwd=folder, check=True)
    subprocess.run([*pip, "--no-deps", "--target", tmp_path / "site", folder / wheel], check=True)
    code = (
        "import mlflow, trainshed; model = mlflow.pyfunc.load_model('model'); "
        "print(trainshed.__file__, len(model.predict(model.input_example, {'newest': True})))"
    )
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    printed = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, env=env, text=True
    )
    assert printed.split()[-2:] == [str(tmp_path / "site/trainshed/__init__.py"), "2"]
