import shutil
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import trainshed
from tests.support.evaluating import evaluate
from tests.support.serving import packaged, post, post_example
from tests.support.training import result
from tests.support.transactions import QUICK, random_transactions, train
from trainshed.cli.main import run
from trainshed.errors import UserError

pytestmark = pytest.mark.usefixtures("composed_once")

FRAME = random_transactions().with_row_index("transaction_id").with_columns(status=pl.lit("ok"))
FRAME = pl.concat([FRAME, FRAME.tail(60).head(3)])  # cards that were charged twice


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fraud") / "run"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRAINSHED_OUTPUTS", str(folder.parent))
        words = ["data.features=distance", "data.categories=channel", "data.where.status=ok"]
        assert train(FRAME, folder, *QUICK, *words) == 0
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return trainshed.load(shutil.copytree(folder / "model", folder.with_name("moved")))


def test_mlflow_serves_its_example_and_a_csv_file(folder, model, tmp_path):
    served = packaged(folder, tmp_path / "model")
    assert len(post_example(served, tmp_path / "model")) == 1
    scores = [row["score"] for row in post(served, FRAME.tail(9).write_csv(), "text/csv")]
    assert scores == pytest.approx(list(model.predict(FRAME.tail(9))["score"]))


def later(frame, days):
    return frame.with_columns(time=pl.lit(FRAME["time"].max() + timedelta(days)))


def test_predict_repeats_the_test_split_in_any_company(folder, model):
    tested = pl.read_parquet(folder / "predictions.parquet")
    assert len(model.history) < 0.75 * len(FRAME)
    assert (
        model.predict(FRAME)[tested["row"]]
        .select(tested.drop("label").columns)
        .equals(tested.drop("label"))
    )
    for some in (tested, tested.sample(20, shuffle=True, seed=0), tested.head(1), tested.tail(1)):
        found = model.predict(FRAME[some["row"]].drop("fraud"))
        assert found.select("id", "score", "flagged").equals(some.select("id", "score", "flagged"))


def test_data_where_applies_again_if_its_column_is_there(model):
    new = FRAME.tail(6).with_columns(status=pl.Series(["ok", "declined"] * 3))
    assert model.predict(new).select("row", "id").rows() == [(i, str(new[i, 0])) for i in (0, 2, 4)]
    assert len(model.predict(new.drop("status"))) == 6


def test_other_spellings_of_the_same_rows_score_the_same(model, tmp_path):
    new = FRAME.tail(40)
    padded = new.with_columns(pl.col("user").cast(pl.String).str.zfill(4), pl.col("merchant") * 1.0)
    padded.write_csv(tmp_path / "new.csv")
    as_served = new.with_columns(pl.col("time").cast(pl.String)).to_pandas()
    for data in (tmp_path / "new.csv", as_served):
        assert model.predict(data)["score"].equals(model.predict(new)["score"])


def test_a_days_file_is_told_which_way_its_dates_go(model, tmp_path):
    new, file = later(FRAME.tail(5), 3), tmp_path / "day.csv"
    new.write_csv(file, datetime_format="%d/%m/%Y %H:%M")
    with pytest.raises(UserError, match="Add dayfirst=true"):
        model.predict(file)
    assert model.predict(file, dayfirst="true").equals(model.predict(new))


def test_a_days_file_is_told_its_code_page(model, tmp_path):
    new = FRAME.tail(5).with_columns(merchant=pl.lit("Магнит"))
    (file := tmp_path / "day.csv").write_bytes(new.write_csv().encode("cp1251"))
    with pytest.raises(UserError, match=" encoding=cp1251"):
        model.predict(file)
    assert model.predict(file, encoding="cp1251").equals(model.predict(new))


def test_card_numbers_reach_no_file_of_the_run(tmp_path, capsys):
    # In pieces, since a run records the diff of its checkout.
    cards = [
        "4111" + " 1111" * 3,
        "5" * 12 + "4444",
        "4012" + "8" * 8 + "1881",
        "378282" + "246310005",
    ]
    folder = tmp_path / "run"
    frame = FRAME.with_columns((pl.col("user") % 4).replace_strict(dict(enumerate(cards))))
    assert train(frame, folder, *QUICK) == 0
    assert "holds card numbers" in "".join(capsys.readouterr())
    for file in filter(Path.is_file, folder.rglob("*")):
        text = pl.read_parquet(file).write_csv() if file.suffix == ".parquet" else file.read_bytes()
        assert not [card for card in cards if card.replace(" ", "") in str(text).replace(" ", "")]

    tested = pl.read_parquet(folder / "predictions.parquet")
    new = frame[tested["row"]].with_columns(pl.col("user").str.replace_all(" ", "-"))
    found = trainshed.load(folder).predict(new)
    assert found["score"].equals(tested["score"]) and found["user"].equals(new["user"])


def test_strangers_are_scored_and_new_labels_count_once_they_are_old_enough(model):
    row = FRAME.tail(1).with_columns(user=999, merchant=999, channel=pl.lit("new"), distance=None)
    reported = later(pl.concat([row] * 5).with_columns(user=pl.int_range(5, dtype=pl.Int32)), 1)

    def score(label, days):
        both = pl.concat([reported, later(row, 1 + days)]).with_columns(fraud=label)
        return model.predict(both)["score"][-1]

    assert 0 < score(0, 7) == score(1, 7) < 1
    assert score(1, 7.1) > score(0, 7.1) + 0.1
    both = pl.concat([reported, later(row, 9)]).with_columns(fraud=1)
    reason = model.predict(both).row(-1, named=True)
    assert reason["feature_1"].startswith(("merchant_", "graph")) and reason["contribution_1"] > 0


def test_contributions_are_the_largest_first(model):
    sizes = (
        model.predict(FRAME.tail(50)).select(pl.selectors.starts_with("contribution")).to_numpy()
    )
    assert (np.diff(np.abs(sizes)) <= 0).all() and sizes[:, 0].all()


def test_stale_history_is_warned_of(model, caplog):
    model.predict(later(FRAME.tail(1), 0.5).drop("fraud"))
    assert not caplog.text
    model.predict(pl.concat([FRAME.tail(1), later(FRAME.tail(1), 20)]).drop("fraud"))
    assert "history ends 20 days before" in caplog.text and "label is 20 days older" in caplog.text


def test_data_that_does_not_fit_is_refused(model):
    with pytest.raises(UserError, match="there is no column distance"):
        model.predict(FRAME.drop("distance"))
    with pytest.raises(UserError, match="had no offset from UTC"):
        model.predict(FRAME.with_columns(pl.col("time").dt.replace_time_zone("UTC")))


def test_the_command_writes_what_the_manifest_promises(folder, model, tmp_path):
    data, out = folder.with_suffix(".parquet"), tmp_path / "alerts.csv"
    assert run(["predict", str(folder), str(data), "only_flagged=true", "--out", str(out)]) == 0
    alerts, manifest = pl.read_csv(out), model.folder.manifest
    assert alerts.columns == [column.name for column in manifest.outputs]
    assert 0 < len(alerts) < len(FRAME) and alerts["score"].min() >= model.threshold
    assert manifest.files.keys() == {"weights.pt", "trees.ubj", "history.parquet"}


def test_evaluate_repeats_the_test_or_scores_only_later_days(folder, model, tmp_path):
    then, again = result(folder), result(evaluate(folder))
    assert (again["metrics"], again["baselines"]) == (then["metrics"], then["baselines"])

    new = random_transactions(400, seed=1, days=40).with_row_index("transaction_id", 2000)
    new = new.with_columns(pl.col("time") + timedelta(151), pl.col("fraud").shuffle(0))
    pl.concat([FRAME.drop("status"), new]).write_parquet(path := tmp_path / "grown.parquet")
    scored = evaluate(folder, path)
    found = pl.read_parquet(scored / "predictions.parquet")
    assert found.sort("row")["score"].equals(model.predict(new)["score"])
    change = result(scored)["details"]["change"]["pr_auc"]
    assert change["then"] == pytest.approx(then["metrics"]["test/pr_auc"])
    assert change["high"] < 0  # the shuffled labels have no pattern
    assert not evaluate(folder, path, "--since", "2024-02-01")
