"""From a ledger to a run's result and files, for one run and for the folds of a walk forward."""

import dataclasses
from typing import Any

from trainshed.contract.result import Result, Training
from trainshed.market.backtest.ledger import Ledger
from trainshed.report.backtest.notes import notes
from trainshed.report.backtest.sections import LEGEND, sections
from trainshed.report.backtest.verdict import Backtest, sentence
from trainshed.report.content import Section, Table, write_sections
from trainshed.report.evidence import inherit
from trainshed.report.numbers import figure, heading
from trainshed.runs.directory import RunDir

_FOLD_FIGURES = ("test/sharpe", "test/net_return", "test/drawdown", "test/exposure")


def conclude(
    run: RunDir,
    test: Backtest,
    validation: dict[str, float],
    scored_on: str | None,
    training: Training,
    more: list[Section],
) -> Result:
    test.ledger.write(run.path)
    write_sections(run, [*sections(test), *more])
    return Result(
        objective=validation["val/loss"],
        metrics=validation | _of_test(test.ours),
        baselines={name: _of_test(figures) for name, figures in test.theirs.items()},
        verdict=sentence(test),
        training=training,
        details={
            "outcome": test.outcome,
            "notes": notes(test),
            "legend": LEGEND,
            "test_days": test.days,
            "first_test_day": str(test.ledger.tape.days[0]),
            "daily_profit": test.profit._asdict(),
            "daily_timing": test.timing._asdict(),
            "scored_on": scored_on,
        },
    )


def pool(folds: list[RunDir], parent: RunDir) -> Result:
    """`folds` are in order. Later ones validate on the test data of earlier ones, so the first
    fold's validation alone gives the objective: otherwise the test split would steer a sweep.
    """
    results = [result for fold in folds if (result := fold.result())]
    assert len(results) == len(folds), "every fold must be finished"
    test = Backtest(results[0]["model"], Ledger.read([fold.path for fold in folds]))
    validation = {k: v for k, v in results[0]["metrics"].items() if k.startswith("val/")}
    fits = [Training(**result["training"]) for result in results]
    training = dataclasses.replace(
        fits[-1], steps=sum(fit.steps for fit in fits), epochs=sum(fit.epochs for fit in fits)
    )
    inherit(parent, folds[0])
    scored_on = results[0]["details"].get("scored_on")
    return conclude(parent, test, validation, scored_on, training, [_folds(results)])


def _of_test(figures: dict[str, float]) -> dict[str, float]:
    return {f"test/{name}": value for name, value in figures.items()}


def _folds(results: list[dict[str, Any]]) -> Section:
    rows = [
        [
            str(index),
            result["details"]["first_test_day"],
            f"{result['training']['best_epoch']} of {result['training']['epochs']}",
            *(figure(result["metrics"][key], key) for key in _FOLD_FIGURES),
        ]
        for index, result in enumerate(results)
    ]
    table = Table(columns=["fold", "from", "best epoch", *map(heading, _FOLD_FIGURES)], rows=rows)
    text = "The agent is trained afresh for each, and starts and ends it flat."
    return Section(name="folds", title="Folds", text=text, table=table)
