import sys

import numpy as np
import polars as pl
import pytest

from tests.support.panels import assert_same_inputs, prepared, two_symbols
from trainshed.config.errors import UserError
from trainshed.market.source import BarsSource


def function(name, **arguments):
    return {"_target_": f"tests.support.own_features.{name}", **arguments}


def last_values(panel, name, rows):
    return panel.windows(rows).observed[:, -1, panel.observed_names.index(f"features/{name}")]


def test_a_column_is_scaled_on_training_rows_and_filled_from_the_past(tmp_path):
    signal = np.random.default_rng(0).normal(5, 2, len(bars := two_symbols()))
    signal[100] = np.nan
    panel = prepared(bars.with_columns(signal=signal), tmp_path, features=["signal"])
    signal[100] = signal[99]
    trained, rows = signal[panel.time < panel.boundaries.val], panel.rows("all")
    expected = (signal[rows] - trained.mean()) / trained.std()
    np.testing.assert_allclose(last_values(panel, "signal", rows), expected, atol=1e-5)


def test_functions_add_inputs_that_new_data_gets_too(tmp_path):
    bars = two_symbols()
    features = [function("momentum", window=3), function("several"), function("with_pandas")]
    panel = prepared(bars, tmp_path, features=features)
    names = [name.removeprefix("features/") for name in panel.observed_names[-4:]]
    assert names == ["momentum(window=3)", "body", "up", "close"]
    rows = panel.rows("all")
    moves = np.log(panel.close[rows] / panel.close[rows - 3])
    assert np.corrcoef(last_values(panel, names[0], rows), moves)[0, 1] == pytest.approx(1)
    restored = BarsSource.restore(panel.preprocessing, bars)
    assert_same_inputs(panel.windows(rows), restored.windows(rows))


@pytest.mark.parametrize("name", ["tomorrow", "centred", "z_score", "peaks"])
def test_a_function_that_looks_ahead_is_refused_by_name(tmp_path, name):
    with pytest.raises(UserError, match=f"own_features.{name} looks ahead"):
        prepared(two_symbols(), tmp_path, features=[function(name)])


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ([function("too_short")], r"too_short returned \d+ rows for"),
        ([function("broken")], "broken failed.*missing"),
        ([function("absent")], "cannot load.*absent"),
        ([function("momentum"), function("momentum")], "momentum twice"),
        (["note"], "note"),
        (["nowhere"], "nowhere"),
    ],
)
def test_unusable_features_are_refused(tmp_path, features, message):
    with pytest.raises(UserError, match=message):
        prepared(two_symbols().with_columns(note=pl.lit("text")), tmp_path, features=features)


def test_an_edited_function_is_computed_afresh_and_reported(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    two_symbols().write_parquet(path := tmp_path / "bars.parquet")
    source = BarsSource(BarsSource.Config(path=str(path), features=[{"_target_": "mine.move"}]))
    panels = []
    for lag in (1, 2):
        (tmp_path / "mine.py").write_text(f"def move(bars): return bars['close'].diff({lag})")
        panels.append(source.prepare(tmp_path / "cache"))
        del sys.modules["mine"]
    assert not np.allclose(*(last_values(panel, "move", panel.rows("val")) for panel in panels))
    warnings = BarsSource.restore(panels[0].preprocessing, path).warnings
    del sys.modules["mine"]
    assert "The file that defines mine.move has changed since training." in warnings


@pytest.mark.parametrize(
    "account",
    [
        {"api_key": "sesame"},
        {"login": {"password": "sesame"}},
        {"url": "postgres://me:sesame@localhost/bars"},
        {"pin": "open-sesame"},
    ],
)
def test_a_secret_argument_is_in_no_name_and_not_in_the_cache(tmp_path, monkeypatch, account):
    monkeypatch.setenv("VENDOR_TOKEN", "open-sesame")
    two_symbols().write_parquet(path := tmp_path / "bars.parquet")
    config = BarsSource.Config(path=str(path), features=[function("from_vendor", **account)])
    panel = BarsSource(config).prepare(tmp_path)
    assert '"***"' in panel.observed_names[-1]
    (manifest,) = tmp_path.rglob("manifest.json")
    assert "sesame" not in manifest.read_text()
