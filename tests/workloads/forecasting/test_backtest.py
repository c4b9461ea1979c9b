"""`trainshed backtest`, and sweeps over the keys that do not change training."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from tests.support.evaluating import evaluate
from tests.support.markets import planted
from tests.support.training import HERE, TINY, result, run, status, without_charts
from trainshed.config.compose import Composer
from trainshed.evaluation.estimates import LEVEL
from trainshed.market.backtest.verdict import Backtest
from trainshed.sweeps.sharing import trainers_of
from trainshed.sweeps.sweep import make_sweep

pytestmark = pytest.mark.usefixtures("undrawn")


def train(bars, folder, *words):
    fixed = ["model=cfc", "model.width=8", f"data.path={bars}", "max_steps=2", *HERE, *TINY]
    return run(["train", *fixed, f"run_dir={folder}", *words])


@pytest.fixture(scope="module")
def bars(tmp_path_factory):
    path = tmp_path_factory.mktemp("bars") / "bars.parquet"
    planted(0, days=440, symbols=10).write_parquet(path)
    return path


@pytest.fixture(scope="module")
def swept(bars):
    """One trial trains, at the lower cost and with top_k, and three trade its forecasts."""
    words = ["-m", "strategy=top_k,long_short", "data.costs=2,20", "strategy.borrow=30"]
    with pytest.MonkeyPatch.context() as patch, without_charts():
        patch.setenv("TRAINSHED_OUTPUTS", str(bars.parent))
        assert train(bars, bars.parent / "sweep", *words) == 0
    return bars.parent / "sweep", words


@pytest.fixture
def source(swept, outputs):
    (model,) = swept[0].glob("*/model")
    return shutil.copytree(model.parent, outputs / "runs" / "cfc")


def backtest(source, name, *words):
    assert run(["backtest", str(source), f"run_dir={source.parent / name}", *words]) == 0
    return source.parent / name


def record(folder):
    return json.loads((folder / "sweep.json").read_text())


def test_a_sweep_of_trading_keys_trains_once_and_chooses_no_cost(bars, swept, capsys):
    folder, words = swept
    assert len(list(folder.glob("*/result.json"))) == 4
    assert len(list(folder.glob("*/checkpoints"))) == 1
    board = pl.read_csv(folder / "leaderboard.csv")
    assert board.group_by("board").agg(pl.col("data.costs").unique())[
        "data.costs"
    ].list.len().to_list() == [1, 1]
    assert set(board["ranked_by"]) == {"val/sharpe"}
    assert record(folder)["winner"] is None

    before = {path: path.read_bytes() for path in folder.glob("*/status.json")}
    assert train(bars, folder, *words) == 0
    assert "4 already done" in (said := capsys.readouterr().out)
    assert "one for each level of costs" in said
    assert before == {path: path.read_bytes() for path in before}


def test_its_trials_trade_again_when_their_model_has_trained_on(bars, swept, tmp_path):
    folder = shutil.copytree(swept[0], tmp_path / "sweep")
    assert train(bars, folder, *swept[1], "max_steps=4") == 0
    for file in folder.glob("*/result.json"):
        before = result(swept[0] / file.parent.name)
        assert result(file.parent)["metrics"]["test/rank_ic"] != before["metrics"]["test/rank_ic"]


def test_the_same_terms_give_the_same_backtest_and_others_their_own(source):
    same, dearer = backtest(source, "same"), backtest(source, "dearer", "data.costs=4")
    first, again, other = (pl.read_parquet(x / "backtest.parquet") for x in (source, same, dearer))
    assert again.equals(first)
    for key in ("val/sharpe", "test/sharpe", "test/excess_return", "test/icir"):
        assert result(same)["metrics"][key] == result(source)["metrics"][key]
    assert other["cost"].sum() == pytest.approx(2 * first["cost"].sum())

    short = backtest(same, "short", "strategy=long_short")  # the source's forecasts, and its fee
    assert result(short)["sources"] == [
        {"id": status(source)["id"], "name": status(source)["name"]}
    ]
    assert "Borrowing at 30 bp" in " ".join(result(short)["details"]["notes"])
    page = (short / "report.html").read_text()
    for title in ("Information coefficient", "Returns by quantile", "Excess return over"):
        assert title in page


def test_deleting_a_run_names_the_backtests_that_need_it(source, capsys):
    backtest(source, "needy")
    capsys.readouterr()
    assert run(["delete", str(source)]) == 2  # there is no terminal to agree on
    assert re.search("lose their model and forecasts: .*needy", capsys.readouterr().out)


def test_the_correlations_are_those_of_pandas(source):
    table = pl.read_parquet(source / "predictions.parquet").to_pandas()
    for name, method in {"ic": "pearson", "rank_ic": "spearman"}.items():
        by_step = table.groupby(["time", "horizon"])[["q0.5", "actual"]].corr(method)
        ic = by_step["actual"].xs("q0.5", level=-1).groupby("time").mean()
        assert result(source)["metrics"][f"test/{name}"] == pytest.approx(ic.mean(), abs=1e-6)
        assert result(source)["metrics"][f"test/{name}ir"] == pytest.approx(
            ic.mean() / ic.std(), abs=1e-5
        )
    last = table[table["horizon"] == 2].assign(gain=lambda each: np.exp(each["actual"]))
    by_time = last.groupby("time")
    gain, best = last["gain"] - by_time["gain"].transform("mean"), by_time["q0.5"].rank() > 8
    sections = json.loads((source / "plots" / "sections.json").read_text())
    (chart,) = next(each["charts"] for each in sections if each["name"] == "quantiles")
    assert chart["values"][0] == pytest.approx(gain[best].mean(), abs=1e-6)


def test_a_sweep_chooses_on_validation_and_pays_for_earlier_backtests(source, capsys):
    backtest(source, "earlier", "strategy=vol_target")
    folder = backtest(source, "grid", "-m", "strategy.k=2,3,4")
    trials = {file.parent.name: result(file.parent) for file in folder.glob("*/result.json")}
    best = max(trials, key=lambda name: trials[name]["metrics"]["val/sharpe"])
    assert (len(trials), record(folder)["winner"]) == (3, best)
    assert "the best of 5 trials" in record(folder)["verdict"]
    assert "deflated Sharpe ratio" in " ".join(capsys.readouterr().out.split())


def test_an_edge_pays_for_each_look_at_the_test_split(source, monkeypatch):
    steps, signals = (pl.read_parquet(source / f"{name}.parquet") for name in ("tape", "signals"))
    signals.with_columns(model=steps["move"]).write_parquet(source / "signals.parquet")
    monkeypatch.setattr(Backtest, "weakest_p_value", LEVEL / 2.5)

    def outcome(name, *words):
        return result(backtest(source, name, "strategy=long_short", *words))["details"]["outcome"]

    assert outcome("second") == outcome("dearer", "data.costs=3") == "better"
    assert outcome("third", "strategy.fraction=0.3") == "unconfirmed"


def test_an_unconfirmed_strategy_is_not_confirmed_by_its_own_test(source, monkeypatch):
    monkeypatch.setattr(Backtest, "outcome", "better")
    monkeypatch.setattr(Backtest, "weakest_p_value", LEVEL / 1.5)
    made = backtest(source, "second", "strategy=long_short")
    again = result(evaluate(made))["details"]
    assert again["backtest"]["outcome"] == result(made)["details"]["outcome"] == "unconfirmed"
    assert result(made)["verdict"] in again["notes"]


def test_each_edit_of_a_strategy_is_another_look(source, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for name, size in {"first": "0.1", "edited": "0.05"}.items():
        (tmp_path / "edited.py").write_text(f"def held(market):\n    return market.fee * {size}\n")
        backtest(source, name, "strategy=threshold", "strategy._target_=edited.held")
    tries = [result(source.parent / name)["details"]["tries"] for name in ("first", "edited")]
    assert [each["trials"] for each in tries] == [2, 3]
    words = ["strategy=threshold", "strategy._target_=edited.held"]
    assert run(["backtest", str(source), *words, f"run_dir={source.parent}/first"]) == 2


def test_a_backtest_is_not_registered_with_the_strategy_of_its_source(source, capsys):
    other = backtest(source, "other", "strategy=long_short")
    assert run(["register", str(other), "desk"]) == 2
    assert "would give that run's positions" in capsys.readouterr().err


@pytest.mark.parametrize(("words", "backtests"), [([], 1), (["mlflow.register=desk"], 0)])
def test_every_trial_trains_if_the_winner_will_be_registered(words, backtests):
    sweep = make_sweep(Composer(), ["model=cfc", "strategy=threshold,vol_target", *words])
    assert len(trainers_of(sweep)) == backtests


def test_a_strategy_of_the_user_is_a_function_and_a_yaml_and_needs_no_torch(source, tmp_path):
    (tmp_path / "conf" / "strategy").mkdir(parents=True)
    (tmp_path / "conf/strategy/mine.yaml").write_text("_target_: desk.rising\nsize: 0.01\n")
    (tmp_path / "desk.py").write_text(
        "import atexit, sys\n"
        "atexit.register(lambda: print('torch' in sys.modules))\n"
        "def rising(market, size):\n    return size * (market.forecast > -1)\n"
    )
    words = ["--config-dir", "conf", "strategy=mine", "strategy.size=0.02", "run_dir=mine"]
    command = [sys.executable, "-m", "trainshed", "backtest", source, *words]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.endswith("False\n")
    assert pl.read_parquet(tmp_path / "mine/backtest.parquet")["weight"].round(
        9
    ).unique().to_list() == [0.02]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["lr=0.1"], "trains nothing, so lr would have no effect"),
        (["mlflow.register=desk"], "A backtest has no model"),
        (["data.costs=-1"], "basis points (0 to 1000)"),
        (["strategy=topk"], "Did you mean top_k?"),
        (["strategy.k=1,2"], "Add -m"),
        (["-m", "strategy.k=1,0"], "strategy.k=0"),
    ],
)
def test_a_mistake_is_refused_and_leaves_nothing(source, words, message, capsys):
    assert run(["backtest", str(source), *words]) == 2
    assert message in capsys.readouterr().err
    assert [each.name for each in source.parents[1].glob("[rs]*/*")] == ["cfc"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["strategy=ddp"], "trainer.strategy=ddp"),
        (["strategy=top_k", "model=ppo"], "makes none"),
        (["-m", "search=optuna", "strategy=top_k", "strategy.k=1,2"], "trainshed backtest RUN -m"),
    ],
)
def test_training_refuses_a_strategy_that_would_do_nothing(words, message, capsys):
    assert run(["train", *words]) == 2
    assert message in capsys.readouterr().err
