import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import yaml

from tests.support.panels import assert_same_inputs, hours, prepared, random_bars, two_symbols
from trainshed.errors import UserError
from trainshed.market.source import BarsSource


def saved(panel):
    return json.loads(json.dumps(panel.preprocessing, allow_nan=False))


def test_the_yaml_lists_every_key_with_its_default():
    keys = yaml.safe_load((Path(__file__).parents[2] / "conf/data/bars.yaml").read_text())
    del keys["_target_"], keys["kind"]
    assert set(keys) == set(BarsSource.Config.model_fields)
    assert BarsSource.Config(**keys) == BarsSource.Config()


def test_windows_have_the_stated_shapes_and_are_the_callers_own(tmp_path):
    panel = BarsSource(BarsSource.Config(context=20, horizon=3)).prepare(tmp_path)
    assert panel.symbols == ["NASDAQ", "SP500"]
    assert panel.summary["rows"] == 2 * 5031
    windows = panel.windows(panel.rows("train")[[0, -1]])
    observed, known = len(panel.observed_names), len(panel.known_names)
    shapes = [(2, 20, observed), (2, 23, known), (2, 1), (2, 0), (2, 20), (2, 3)]
    assert [part.shape for part in windows] == shapes
    assert [part.dtype.name for part in windows] == ["float32"] * 2 + ["int64"] + ["float32"] * 3
    assert all(part.flags.writeable and part.flags.c_contiguous for part in windows)
    assert windows.categories.tolist() == [[0], [1]]


def test_a_copy_of_a_panel_does_not_spell_out_its_windows(tmp_path):
    panel = prepared(two_symbols(), tmp_path)
    size, windows = len(pickle.dumps(panel)), panel.windows(panel.rows("val"))
    assert len(pickle.dumps(panel)) < 1.5 * size
    assert_same_inputs(windows, pickle.loads(pickle.dumps(panel)).windows(panel.rows("val")))


def test_the_sample_needs_neither_arch_nor_torch_imported(tmp_path):
    script = (
        "import sys, pathlib; from trainshed.market.source import BarsSource as S;"
        "S(S.Config()).prepare(pathlib.Path(sys.argv[1]));"
        "print({'arch', 'torch', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "set()\n"


def test_the_cache_follows_content_and_settings_but_not_the_folder_or_window(tmp_path):
    def prepare(path, **settings):
        panel = BarsSource(BarsSource.Config(path=str(path), **settings)).prepare(
            tmp_path / "cache"
        )
        return panel.fingerprint, len(list(tmp_path.glob("cache/*/")))

    (tmp_path / "moved").mkdir()
    two_symbols().write_parquet(path := tmp_path / "bars.parquet")
    fingerprint, _ = prepare(path)
    assert prepare(shutil.copy(path, tmp_path / "moved"), context=8, horizon=2) == (fingerprint, 1)
    assert prepare(path, split=[0.5, 0.25, 0.25]) == (fingerprint, 2)
    two_symbols().with_columns(pl.col("volume") + 1).write_parquet(path)
    changed, entries = prepare(path)
    assert (changed != fingerprint, entries) == (True, 3)


def test_dropped_rows_are_reported(tmp_path):
    bars = two_symbols()
    panel = prepared(pl.concat([bars, bars.head(3)]), tmp_path)
    assert any("3 duplicate" in warning for warning in panel.warnings)


@pytest.mark.parametrize("target", ["return", "volume", "close"])
@pytest.mark.parametrize("form", ["path", "polars", "pandas"])
def test_restoring_on_the_training_data_gives_the_training_windows(tmp_path, target, form):
    bars = two_symbols()
    bars.write_parquet(path := tmp_path / "bars.parquet")
    panel = prepared(bars, tmp_path, target=target)
    data = {"path": path, "polars": bars, "pandas": bars.to_pandas().set_index("time")}[form]
    restored, rows = BarsSource.restore(saved(panel), data), panel.rows("all")
    assert_same_inputs(panel.windows(rows), restored.windows(rows))
    labels = panel.windows(rows).target[..., None]
    np.testing.assert_array_equal(panel.unscale(rows, labels), restored.unscale(rows, labels))
    assert str(tmp_path) not in json.dumps(panel.preprocessing)


def test_the_stated_history_is_enough_to_forecast_from_the_newest_bar(tmp_path):
    bars = two_symbols()
    panel = prepared(bars, tmp_path)
    newest = panel.rows("live")[-1:]
    assert newest == len(bars) - 1
    assert np.isnan(panel.actual(newest)).all()
    recent = BarsSource.restore(saved(panel), bars.tail(panel.history))
    assert_same_inputs(panel.windows(newest), recent.windows(recent.rows("live")[-1:]), 1e-5)
    assert not recent.warnings
    shortest = BarsSource.restore(saved(panel), bars.tail(32))
    assert shortest.rows("live").tolist() == [31]
    assert f"from {panel.history} rows on" in shortest.warnings[-1]
    with pytest.raises(UserError, match=r"needs 32 rows.*has 31"):
        BarsSource.restore(saved(panel), bars.tail(31))


def test_new_symbols_are_refused_unless_the_model_knows_only_one(tmp_path):
    other = random_bars(hours(100), "BBC")
    with pytest.raises(UserError, match=r"not trained on the series BBC.*Did you mean BBB"):
        BarsSource.restore(saved(prepared(two_symbols(), tmp_path)), other)
    single = saved(prepared(two_symbols(), tmp_path, symbols=["BBB"]))
    assert BarsSource.restore(single, other).symbols == ["BBC"]
    assert BarsSource.restore(single, two_symbols()).symbols == ["BBB"]


def test_new_times_are_put_on_the_training_clock(tmp_path):
    bars = random_bars(hours(100).dt.replace_time_zone("UTC"))
    panel, time = prepared(bars, tmp_path), pl.col("time").dt
    tokyo = BarsSource.restore(
        saved(panel), bars.with_columns(time.convert_time_zone("Asia/Tokyo"))
    )
    assert_same_inputs(panel.windows(panel.rows("all")), tokyo.windows(panel.rows("all")))
    with pytest.raises(UserError, match="have no zone"):
        BarsSource.restore(saved(panel), bars.with_columns(time.replace_time_zone(None)))


@pytest.mark.parametrize(
    ("name", "clock"), [("USA500IDXUSD_H1.csv", "America/New_York"), ("stocknet_daily", None)]
)
def test_real_bars_give_well_scaled_labels(real_data, tmp_path, name, clock):
    panel = BarsSource(BarsSource.Config(path=str(real_data / "bars" / name))).prepare(tmp_path)
    windows = panel.windows(panel.rows("val"))
    assert all(np.isfinite(part).all() for part in windows)
    np.testing.assert_allclose(windows.target.std(axis=0), 1, atol=0.2)
    assert panel.preprocessing["learnt"]["schedules"][0]["clock"] == clock


def test_an_unknown_target_is_reported_as_such(tmp_path):
    with pytest.raises(
        UserError, match=r"data\.target: .* no column 'retrun'\. Did you mean return"
    ):
        prepared(two_symbols(), tmp_path, target="retrun")
