"""Model folders that an earlier version wrote still give the forecasts that they gave then.

A failure means that users' models would change too: keep the old behaviour for format 1. Until a
format is released, `python -m tests.workloads.forecasting.test_format_1` rewrites its folders.
"""

import shutil
import tempfile
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import trainshed
from tests.support.panels import hours, random_bars
from tests.support.trained import finished

STORED = Path(__file__).parent / "format_1"
CASES = {
    "tft": ["model.width=4", "model.heads=1"],
    "mamba2": ["data.target=volume", "model.layers=1"],
    "cfc": ["data=table", "data.target=close", "data.observed=[volume]", "model.backbone=8"],
}


@pytest.mark.parametrize("name", CASES)
def test_a_stored_model_gives_its_forecasts(name):
    forecasts = trainshed.load(STORED / name).predict(STORED / "bars.parquet").tail(100)
    expected = pl.read_parquet(STORED / f"{name}.parquet")
    assert_frame_equal(forecasts.select(expected.columns), expected, rel_tol=1e-4, abs_tol=1e-7)


def rewrite():
    shutil.rmtree(STORED, ignore_errors=True)
    STORED.mkdir()
    bars = random_bars(hours(120)).with_columns(pl.selectors.float().round(2))
    bars.write_parquet(STORED / "bars.parquet")
    for name, words in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            run = finished(Path(folder), bars, f"model={name}", *words)
            shutil.copytree(run / "model", STORED / name)
        forecasts = trainshed.load(STORED / name).predict(bars).tail(100)
        forecasts.write_parquet(STORED / f"{name}.parquet")


if __name__ == "__main__":
    rewrite()
