"""From forecasts to a run's result and files, for one run and for the folds of a walk forward."""

import dataclasses
import math
from datetime import UTC, datetime
from typing import Any

import numpy as np
import polars as pl

from trainshed.contract.result import Result, Training
from trainshed.report.content import Section, Span, Spans, Table, write_sections
from trainshed.report.evidence import inherit
from trainshed.report.numbers import figure
from trainshed.runs.directory import RunDir
from trainshed.workloads.forecasting.baselines import NAMES
from trainshed.workloads.forecasting.forecasts import Forecasts, write_table
from trainshed.workloads.forecasting.notes import notes
from trainshed.workloads.forecasting.rule import Signals, with_backtest
from trainshed.workloads.forecasting.scores import NOMINAL_COVERAGE, skill
from trainshed.workloads.forecasting.sections import sections
from trainshed.workloads.forecasting.verdict import Contest, Reach, sentence

_LEGEND = (
    "Skill is the pinball loss saved against the best on validation. MSE and MAE are the "
    f"median's; coverage and width are the {NOMINAL_COVERAGE:.0%} interval's."
)


def conclude(
    run: RunDir,
    contest: Contest,
    validation: dict[str, float],
    scored_on: str | None,
    training: Training,
    splits: list[dict[str, str]],
    more: list[Section],
    signals: Signals | None = None,
) -> Result:
    """Write the forecasts, the scores and the report's sections. `splits` has one entry a fit."""
    contest.forecasts.write(run)
    write_table(_score_table(contest), run.scores)
    write_sections(run, [*sections(contest), _splits(splits, contest.dated), *more])
    result = Result(
        objective=validation["val/pinball"],
        metrics=validation | contest.metrics(contest.ours),
        baselines={name: contest.metrics(scores) for name, scores in contest.theirs.items()},
        verdict=sentence(contest),
        training=training,
        details={
            "outcome": contest.outcome,
            "opponent": contest.opponent,
            "notes": notes(contest),
            "legend": _LEGEND,
            "target": contest.target,
            "dated": contest.dated,
            "reach": contest.reach._asdict(),
            "gains": {name: gain._asdict() for name, gain in contest.gains.items()},
            "validation": contest.validation,
            "splits": splits,
            "scored_on": scored_on,
        },
    )
    return with_backtest(result, run, contest.model, signals) if signals else result


def pool(folds: list[RunDir], parent: RunDir) -> Result:
    """Later folds validate on earlier folds' test data, so the first fold's validation alone
    gives the objective and the opponent: otherwise the test split would steer a sweep.
    """
    results = [result for fold in folds if (result := fold.result())]
    assert len(results) == len(folds), "every fold must be finished"
    given = results.copy()
    results.sort(key=lambda result: _time(result["details"]["splits"][0]["test"]))
    first, details, earliest = results[0], results[0]["details"], folds[given.index(results[0])]
    forecasts, reach = Forecasts.read(folds), Reach(**details.get("reach", {}))
    contest = Contest(
        first["model"],
        details["target"],
        forecasts,
        details["validation"],
        details["dated"],
        reach._replace(untested=sorted(set(reach.untested) - set(forecasts.symbols))),
    )
    validation = {key: value for key, value in first["metrics"].items() if key.startswith("val/")}
    fits = [Training(**result["training"]) for result in results]
    training = dataclasses.replace(
        fits[-1], steps=sum(fit.steps for fit in fits), epochs=sum(fit.epochs for fit in fits)
    )
    splits = [result["details"]["splits"][0] for result in results]
    signals = Signals.read(folds) if "backtest" in details else None
    inherit(parent, earliest)
    scored_on, more = details.get("scored_on"), [_folds(results, contest)]
    return conclude(parent, contest, validation, scored_on, training, splits, more, signals)


def _score_table(contest: Contest) -> pl.DataFrame:
    symbols, horizon = contest.forecasts.symbols, contest.forecasts.horizon
    cells = pl.DataFrame({"symbol": symbols, "windows": contest.ours.windows.astype(np.int64)})
    cells = cells[np.arange(len(symbols)).repeat(horizon)]
    return pl.concat(
        cells.select(
            pl.lit(name).alias("forecaster"),
            "symbol",
            pl.Series("horizon", np.tile(np.arange(1, horizon + 1), len(symbols))),
            "windows",
            **{key: pl.Series(sums.ravel()) / cells["windows"] for key, sums in s.by_cell.items()},
        )
        for name, s in [(contest.model, contest.ours), *contest.theirs.items()]
    )


def _splits(fits: list[dict[str, str]], dated: bool) -> Section:
    parts = {"training": ("train", "val"), "validation": ("val", "test"), "test": ("test", "end")}
    place = _time if dated else _step
    spans = [
        Span(
            row=f"fold {index}" if len(fits) > 1 else "",
            label=label,
            start=place(fit[start]),
            end=place(fit[end]),
        )
        for index, fit in enumerate(fits)
        for label, (start, end) in parts.items()
    ]
    val, test = (_shown(fits[0][name], dated) for name in ("val", "test"))
    text = f"Validation starts on {val} and the test on {test}, for every series."
    return Section(name="splits", title="Splits", text=text, charts=[Spans(spans=spans)])


def _folds(results: list[dict[str, Any]], contest: Contest) -> Section:
    rows = []
    for index, result in enumerate(results):
        ours, theirs = result["metrics"], result["baselines"][contest.opponent]
        rows.append(
            [
                str(index),
                _shown(result["details"]["splits"][0]["test"], contest.dated),
                f"{result['training']['best_epoch']} of {result['training']['epochs']}",
                figure(ours["test/pinball"]),
                figure(skill(ours["test/pinball"], theirs["test/pinball"]), "skill"),
                figure(ours["test/coverage"], "coverage"),
            ]
        )
    table = Table(columns=["fold", "from", "best epoch", "pinball", "skill", "coverage"], rows=rows)
    text = f"Model and baselines are refitted for each. Skill is against {NAMES[contest.opponent]}."
    return Section(name="folds", title="Folds", text=text, table=table)


def _shown(text: str, dated: bool) -> str:
    if not dated:
        return f"step {_step(text):,}"
    return f"{_time(text):%Y-%m-%d %H:%M}".removesuffix(" 00:00")


def _step(text: str) -> int:
    """Steps stand as seconds from 1970."""
    return math.ceil(_time(text).replace(tzinfo=UTC).timestamp())


def _time(text: str) -> datetime:
    """On the data's own clock."""
    return datetime.fromisoformat(text).replace(tzinfo=None)
