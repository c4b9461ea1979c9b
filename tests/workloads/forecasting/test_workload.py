"""Whole forecasting runs, in this process."""

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

import trainshed
from tests.support.contests import planted_bars
from tests.support.panels import two_symbols
from trainshed.report.content import read_sections
from trainshed.report.page import write_report
from trainshed.runs.directory import RunDir
from trainshed.workloads.forecasting.cfc import CfC
from trainshed.workloads.forecasting.task import Average
from trainshed.workloads.forecasting.workload import Forecasting

HERE = {"launcher.in_process": True, "mlflow.enabled": False, "hardware.threads": 1}
TINY = {"model": "cfc", "data.context": 8, "data.horizon": 2, "epochs": 1}
QUICK = TINY | {"model.width": 8, "model.dropout": 0, "data.horizon": 1, "lr": 0.01, "epochs": 5}
ODD_NAME = '<script>alert("$x^{")</script>$ 株'


def train(folder, bars, settings):
    path = folder.parent / "bars.parquet"
    if not path.exists():
        bars.write_parquet(path)
    trainshed.train(HERE | {"data.path": str(path), "run_dir": str(folder)} | settings)
    return RunDir(folder)


def test_a_run_leaves_what_its_figures_can_be_checked_from(tmp_path):
    bars = two_symbols(60).with_columns(pl.col("symbol").replace("AAA", ODD_NAME))
    bars = pl.concat([bars, bars.filter(symbol="BBB").with_columns(symbol=pl.lit("CCC"))])
    run = train(tmp_path / "run", bars, TINY | {"model": "tft", "model.width": 8})
    result, ours = run.result(), pl.read_parquet(run.predictions)
    assert ours.columns == ["symbol", "time", "horizon", "actual", "q0.1", "q0.5", "q0.9"]
    theirs = pl.read_parquet(run.path / "baselines.parquet")
    scores = pl.read_parquet(run.path / "scores.parquet")
    for name, metrics in ({"tft": result["metrics"]} | result["baselines"]).items():
        median = ours["q0.5"] if name == "tft" else theirs[f"{name}/q0.5"]
        assert metrics["test/mae"] == pytest.approx((ours["actual"] - median).abs().mean())
        cells = scores.filter(forecaster=name)
        assert metrics["test/mae"] == pytest.approx(np.average(cells["mae"], 0, cells["windows"]))
    validation = result["details"]["validation"]
    assert result["details"]["opponent"] == min(validation, key=validation.get)
    assert result["objective"] == result["metrics"]["val/pinball"]

    html = run.report.read_text()
    assert "<script" not in html
    assert "&lt;script&gt;" in html
    drawn = {"learning_curves", "forecasts", "calibration", "horizon", "series", "splits"}
    assert drawn | {"importance", "attention"} <= {path.stem for path in run.plots.glob("*.png")}


@pytest.mark.usefixtures("undrawn")
def test_folds_pool_into_the_whole_test_split_with_the_first_folds_objective(tmp_path):
    bars, settings = two_symbols(100), TINY | {"data.target": "volume"}
    whole = train(tmp_path / "whole", bars, settings)
    predictions = pl.read_parquet(whole.predictions)
    folds = [
        train(tmp_path / f"fold{index}", bars, settings | {"data.folds": 2, "data.fold": index})
        for index in range(2)
    ]
    pooled = Forecasting.pool(folds[::-1], whole)

    outcomes = ["symbol", "time", "horizon", "actual"]
    assert_frame_equal(pl.read_parquet(whole.predictions)[outcomes], predictions[outcomes])
    results = [fold.result() for fold in folds]
    sizes = [len(pl.read_parquet(fold.predictions)) for fold in folds]
    for loss, parts in [
        (pooled.metrics, [each["metrics"] for each in results]),
        (pooled.baselines["ridge"], [each["baselines"]["ridge"] for each in results]),
    ]:
        mean = np.average([part["test/pinball"] for part in parts], weights=sizes)
        assert loss["test/pinball"] == pytest.approx(mean)
    assert pooled.objective == results[0]["objective"] != results[1]["objective"]
    write_report(whole, whole.result() | {"verdict": pooled.verdict, "details": pooled.details})
    assert "<h2>Folds</h2>" in whole.report.read_text()


@pytest.mark.usefixtures("undrawn")
def test_scoring_survives_little_memory_after_a_resume_with_nothing_to_train(tmp_path, monkeypatch):
    run = train(tmp_path / "run", two_symbols(60), TINY | {"data.target": "volume"})
    expected = pl.read_parquet(run.predictions)
    run.result_file.unlink()
    run.predictions.unlink()
    run.write_status(run.status().model_copy(update={"state": "stopped"}))
    forward = CfC.forward

    def cramped(network, inputs):
        if len(inputs.observed) > 10:
            raise torch.OutOfMemoryError
        return forward(network, inputs)

    monkeypatch.setattr(CfC, "forward", cramped)
    train(run.path, None, TINY | {"data.target": "volume"})
    assert_frame_equal(pl.read_parquet(run.predictions), expected)


@pytest.mark.usefixtures("undrawn")
def test_the_weights_that_were_validated_are_those_that_forecast_and_warm_start(tmp_path):
    settings = TINY | {"data.target": "volume", "lr": 0.02}
    first = train(tmp_path / "first", two_symbols(60), settings)
    frozen = settings | {"init_from": str(first.path), "lr": 1e-12}
    second = train(tmp_path / "second", None, frozen)
    assert second.result()["metrics"] == pytest.approx(first.result()["metrics"], rel=1e-5)


def test_the_average_favours_late_steps_and_is_only_lent():
    network = torch.nn.Linear(1, 1, bias=False)
    average = Average(network)
    for step in range(100):
        torch.nn.init.constant_(network.weight, step)
        average.update(step)
    with average.swapped_in():
        assert network.weight.item() == pytest.approx(0.8 * 99)
    assert network.weight.item() == 99


@pytest.mark.parametrize("model", ["tft", "mamba2", "cfc"])
@pytest.mark.usefixtures("undrawn")
def test_each_model_finds_a_planted_signal(tmp_path, model):
    run = train(tmp_path / "run", planted_bars(2000, 0.5), QUICK | {"model": model})
    details = run.result()["details"]
    assert details["gains"]["garch"]["low"] > 0.05
    direction = next(note for note in details["notes"] if note.startswith("Its median is "))
    assert "boosted trees" in direction  # which see the echo too
    assert "Sharpe ratio is" in details["backtest"]["verdict"]


@pytest.mark.parametrize("model", ["tft", "mamba2", "cfc"])
@pytest.mark.usefixtures("undrawn")
def test_no_model_claims_an_edge_on_a_random_walk(tmp_path, model):
    run = train(tmp_path / "run", planted_bars(2000, 0), QUICK | {"model": model, "epochs": 3})
    assert run.result()["verdict"].startswith("No evidence")


def test_the_report_of_a_table_without_dates_counts_steps(tmp_path):
    table = pl.DataFrame({"load": np.random.default_rng(0).normal(size=400)})
    run = train(tmp_path / "run", table, TINY | {"data": "table"})
    sections = {section.name: section for section in read_sections(run)}
    assert sections["splits"].text.startswith("Validation starts on step 280 and")
    assert sections["forecasts"].charts[0].x[-1] == 397
    assert not any("1970-01" in section.model_dump_json() for section in sections.values())
    assert "1970-01" not in run.report.read_text()
    assert pl.read_parquet(run.predictions)["time"].max() == 397
    assert trainshed.load(run.path).predict(table, newest=True)["time"].to_list() == [399, 399]
