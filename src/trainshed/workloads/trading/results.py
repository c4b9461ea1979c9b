"""From a ledger to a run's result and files, for one run and for the folds of a walk forward."""

from typing import cast

from trainshed.contract.result import Details, Result, Training
from trainshed.evaluation.results import Metrics, StoredResult, pooled_training, under
from trainshed.market.backtest.ledger import Ledger
from trainshed.market.backtest.tape import Tape
from trainshed.market.backtest.verdict import Backtest, notes, sentence
from trainshed.market.panel import Panel
from trainshed.report.backtest import LEGEND, sections
from trainshed.report.content import Section, write_sections
from trainshed.report.evidence import Returns, copy_validation
from trainshed.report.text import folds_section
from trainshed.runs.directory import RunDir

_FOLD_FIGURES = ("test/sharpe", "test/net_return", "test/drawdown", "test/exposure")


class TradingDetails(Details):
    test_days: int
    first_test_day: str
    daily_profit: dict[str, float]  # an Estimate, like the next
    daily_timing: dict[str, float]


def evaluate(
    run: RunDir,
    model: str,
    panel: Panel,
    val: Ledger,
    test: Ledger,
    trained_on: Tape,
    training: Training | None,
    val_loss: float,
) -> Result:
    """Judge an agent by its positions on both splits, and write the backtest's files."""
    (returns := Returns.of(val, panel)).write(run)
    validation = {"val/loss": val_loss, "val/net_return": val.net_return, "val/sharpe": val.sharpe}
    backtest = Backtest(model, test, trained_on)
    return _conclude(run, backtest, validation, returns.traded_on, training, [])


def pool(folds: list[RunDir], parent: RunDir) -> Result:
    """`folds` are in order. Later ones validate on the test data of earlier ones, so the first
    fold's validation alone gives the objective: otherwise the test split would steer a sweep.
    """
    results = StoredResult.of_folds(folds)
    first, training = results[0], pooled_training(results)
    copy_validation(parent, folds[0])
    test = Backtest(first.model, Ledger.read([fold.path for fold in folds]))
    scored_on = first.details.get("scored_on")
    return _conclude(parent, test, first.on("val"), scored_on, training, [_folds(results)])


def _conclude(
    run: RunDir,
    test: Backtest,
    validation: Metrics,
    scored_on: str | None,
    training: Training | None,
    more: list[Section],
) -> Result:
    test.ledger.write(run.path)
    write_sections(run, [*sections(test), *more])
    return Result(
        objective=validation["val/loss"],
        metrics=validation | under("test", test.ours),
        baselines={name: under("test", figures) for name, figures in test.theirs.items()},
        verdict=sentence(test),
        training=training,
        details=TradingDetails(
            outcome=test.outcome,
            notes=notes(test),
            legend=LEGEND,
            test_days=test.days,
            first_test_day=str(test.ledger.tape.days[0]),
            daily_profit=test.profit._asdict(),
            daily_timing=test.timing._asdict(),
            scored_on=scored_on,
        ),
    )


def _folds(results: list[StoredResult]) -> Section:
    rows = []
    for result in results:
        start = cast(TradingDetails, result.details)["first_test_day"]
        rows.append((result, start, {key: result.metrics[key] for key in _FOLD_FIGURES}))
    return folds_section("The agent is trained afresh for each, and starts and ends it flat.", rows)
