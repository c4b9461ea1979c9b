import sys

import numpy as np
import polars as pl
import pytest

from tests.support.panels import assert_same_inputs, prepared, two_symbols
from trainshed.errors import UserError
from trainshed.market.source import BarsSource
from trainshed.worker.checks import describe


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
    manifests = [each.read_text() for each in tmp_path.rglob("manifest.json")]
    assert manifests
    assert "sesame" not in "".join(manifests)


@pytest.fixture
def prepare(tmp_path, monkeypatch):
    """Writes the files that it is given, and prepares `mine.move` as a new process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    two_symbols().write_parquet(path := tmp_path / "bars.parquet")
    source = BarsSource(BarsSource.Config(path=str(path), features=[{"_target_": "mine.move"}]))

    def prepare(files):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        try:
            return source.prepare(tmp_path / "cache")
        finally:
            for name in ("mine", "helper"):
                sys.modules.pop(name, None)

    return prepare


THROUGH_A_HELPER = {
    "mine.py": "import helper\ndef move(bars): return helper.lagged(bars['close'].diff())",
    "helper.py": "def lagged(x): return x.shift(1)",
}


def test_an_edit_to_an_imported_module_is_checked_for_look_ahead(prepare):
    prepare(THROUGH_A_HELPER)
    with pytest.raises(UserError, match="looks ahead"):
        prepare({"helper.py": "def lagged(x): return x.shift(-1)"})


def test_an_edit_to_a_file_that_is_read_gives_new_values_and_refuses_a_resume(prepare, tmp_path):
    code = f"def move(bars): return bars['close'].diff(int(open('{tmp_path}/lag').read()))"
    before, after = prepare({"mine.py": code, "lag": "1"}), prepare({"lag": "2"})
    assert not np.allclose(
        *(last_values(each, "move", each.rows("val")) for each in (before, after))
    )
    with pytest.raises(UserError, match="other values than this run trained on"):
        describe(None, after, describe(None, before, None))


def test_an_edit_that_changes_no_value_keeps_the_cache_and_the_fingerprint(prepare, tmp_path):
    before, entries = prepare(THROUGH_A_HELPER), set(tmp_path.glob("cache/*/"))
    after = prepare({"mine.py": THROUGH_A_HELPER["mine.py"] + "  # a comment"})
    assert (after.fingerprint, set(tmp_path.glob("cache/*/"))) == (before.fingerprint, entries)


def test_new_bars_warn_of_an_edit_to_an_imported_module(prepare, tmp_path):
    saved, said = prepare(THROUGH_A_HELPER).preprocessing, []
    for text in (THROUGH_A_HELPER["helper.py"], "def lagged(x): return x.shift(2)"):
        (tmp_path / "helper.py").write_text(text)
        said.append(BarsSource.restore(saved, tmp_path / "bars.parquet").warnings)
        del sys.modules["mine"], sys.modules["helper"]
    assert said == [[], ["A module that mine.move imports has changed since training."]]
