"""From forecasts to a run's result and files.

`evaluate` needs only a function that forecasts, and `pool` only the files of finished runs.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import polars as pl

from trainshed.config.strategy import StrategyPart
from trainshed.contract.result import Details, Result, Training
from trainshed.evaluation.results import Metrics, StoredResult, pooled_training, under
from trainshed.market.backtest.portfolio import Strategy
from trainshed.market.backtest.tape import decision_rows, tape_of
from trainshed.market.labels import is_return
from trainshed.market.panel import Panel
from trainshed.market.quantiles import QUANTILES
from trainshed.report.content import Section, write_sections
from trainshed.report.evidence import Losses, Returns, copy_validation, held_out_digest
from trainshed.runs.directory import RunDir
from trainshed.runs.paths import cache_folder
from trainshed.tables.arrays import Floats, Ints
from trainshed.tables.frames import write_parquet
from trainshed.tables.timeline import iso
from trainshed.workloads.forecasting import sections
from trainshed.workloads.forecasting.baselines import NAMES, suite
from trainshed.workloads.forecasting.baselines.common import sample
from trainshed.workloads.forecasting.forecasts import Forecasts, origins_of
from trainshed.workloads.forecasting.ranking import Ranking
from trainshed.workloads.forecasting.rule import Signals, medians, validation_figures, with_backtest
from trainshed.workloads.forecasting.verdict import ForecastComparison, Reach, notes, sentence

WINDOWS_TO_EXPLAIN = 1000


class ForecastDetails(Details):
    target: str
    dated: bool
    reach: dict[str, Sequence[str]]  # a Reach
    gains: dict[str, dict[str, float]]  # an Estimate against each baseline
    validation: dict[str, float]  # each baseline's pinball loss
    splits: list[dict[str, str]]  # for each fit: when each split starts, and when the last ends


def evaluate(
    run: RunDir,
    model: str,
    panel: Panel,
    forecast: Callable[[Ints], Floats],
    training: Training | None = None,
    val_loss: float | None = None,
    explain: Callable[[Ints], dict[str, Floats]] | None = None,
) -> Result:
    """`forecast` maps rows to quantiles [rows, horizon, quantiles] in the target's units."""
    theirs = suite.baselines(panel, cache_folder())
    validation = {} if val_loss is None else {"val/loss": val_loss}
    validation |= _validate(run, panel, forecast, theirs)
    judged_on = scored_on(panel)  # before the test's forecasts fill memory
    rows, scored, signals = suite.forecast_rows(panel), panel.rows("test"), None
    ours, rivals = forecast(rows), theirs.test
    if panel.prices:  # every bar is traded, but only those with a whole label are scored
        table = medians(origins_of(panel, rows), ours, rivals, panel.quantiles.median)
        signals = Signals(tape_of(panel, "test"), table)
        places = np.searchsorted(rows, scored)
        ours, rivals = ours[places], {name: each[places] for name, each in rivals.items()}
    forecasts = Forecasts.of(panel, scored, ours, rivals)
    test = ForecastComparison(
        model, panel.target, forecasts, theirs.validation, panel.dated, Reach.of(panel)
    )
    weights = explain(sample(scored, WINDOWS_TO_EXPLAIN)) if explain else {}
    splits, more = [split_times(panel)], sections.explanation(panel, weights)
    return conclude(run, test, validation, judged_on, training, splits, more, signals)


def pool(folds: list[RunDir], parent: RunDir) -> Result:
    """Later folds validate on earlier folds' test data, so the first fold's validation alone
    gives the objective and the opponent: otherwise the test split would steer a sweep.
    """
    found = StoredResult.of_folds(folds)
    details = [cast(ForecastDetails, result.details) for result in found]
    starts = [sections.local_time(each["splits"][0]["test"]) for each in details]
    order = sorted(range(len(folds)), key=starts.__getitem__)
    results, splits = [found[i] for i in order], [details[i]["splits"][0] for i in order]
    first, known = results[0], details[order[0]]
    copy_validation(parent, folds[order[0]])
    test = comparison(first.model, known, Forecasts.read(folds))
    training, scored_on = pooled_training(results), known.get("scored_on")
    more = [sections.folds(results, [fit["test"] for fit in splits], test)]
    signals = Signals.read(folds) if "backtest" in known else None
    return conclude(parent, test, first.on("val"), scored_on, training, splits, more, signals)


def comparison(model: str, known: ForecastDetails, forecasts: Forecasts) -> ForecastComparison:
    """Of stored forecasts, against the opponent that a stored result chose on validation."""
    reach = Reach(**known.get("reach", {}))
    reach = reach._replace(untested=sorted(set(reach.untested) - set(forecasts.symbols)))
    return ForecastComparison(
        model, known["target"], forecasts, known["validation"], known["dated"], reach
    )


def conclude(
    run: RunDir,
    test: ForecastComparison,
    validation: Metrics,
    scored_on: str | None,
    training: Training | None,
    splits: list[dict[str, str]],
    more: list[Section],
    signals: Signals | None,
) -> Result:
    """Write the forecasts, the scores and the report's sections, and trade on any signals."""
    test.forecasts.write(run)
    write_parquet(run.scores, _score_table(test))
    ranking = Ranking.of(test.forecasts) if test.of_returns else None
    ranked = ranking.sections() if ranking else []
    write_sections(run, [*sections.of_test(test, splits), *ranked, *more])
    result = Result(
        objective=validation["val/pinball"],
        metrics=validation | test.metrics(test.ours),
        baselines={name: test.metrics(scores) for name, scores in test.theirs.items()},
        verdict=sentence(test),
        training=training,
        details=ForecastDetails(
            outcome=test.outcome,
            opponent=test.opponent,
            notes=notes(test),
            legend=sections.legend(test),
            target=test.target,
            dated=test.dated,
            reach=test.reach._asdict(),
            gains={name: gain._asdict() for name, gain in test.gains.items()},
            validation=test.validation,
            splits=splits,
            scored_on=scored_on,
        ),
    )
    result = with_backtest(result, run, test.model, signals) if signals else result
    correlations = under("test", ranking.figures()) if ranking else {}
    return replace(result, metrics=result.metrics | correlations)


def split_times(panel: Panel) -> dict[str, str]:
    times = {"train": panel.bounds.train_start} | panel.boundaries._asdict()
    times["end"] = min(times["end"], int(panel.time.max()))
    return {name: iso(time, panel.time_zone) for name, time in times.items()}


def _score_table(test: ForecastComparison) -> pl.DataFrame:
    symbols, horizon = test.forecasts.symbols, test.forecasts.horizon
    cells = pl.DataFrame({"symbol": symbols, "windows": test.ours.windows.astype(np.int64)})
    cells = cells[np.arange(len(symbols)).repeat(horizon)]
    return pl.concat(
        cells.select(
            pl.lit(name).alias("forecaster"),
            "symbol",
            pl.Series("horizon", np.tile(np.arange(1, horizon + 1), len(symbols))),
            "windows",
            **{key: pl.Series(sums.ravel()) / cells["windows"] for key, sums in s.by_cell.items()},
        )
        for name, s in [(test.model, test.ours), *test.theirs.items()]
    )


def _validate(
    run: RunDir, panel: Panel, forecast: Callable[[Ints], Floats], theirs: suite.Baselines
) -> Metrics:
    """Also keeps what `compare`, `backtest` and `ensemble` need."""
    forecasts, signals = _forecast_validation(panel, forecast)
    forecasts.write(RunDir(run.validation))
    _losses(panel, suite.validation_rows(panel), forecasts.losses, theirs).write(run)
    metrics = {"val/pinball": float(forecasts.losses.mean())}
    if signals:
        signals.write(RunDir(run.validation))
        Returns.of(ledger := signals.traded(Strategy.of(run)), panel).write(run)
        metrics |= validation_figures(ledger)
    return metrics


def score_validation(
    panel: Panel, forecast: Callable[[Ints], Floats], strategy: StrategyPart | None
) -> Metrics:
    """As the result will have them."""
    forecasts, signals = _forecast_validation(panel, forecast)
    metrics = {"val/pinball": float(forecasts.losses.mean())}
    return metrics | (validation_figures(signals.traded(Strategy(strategy))) if signals else {})


def _forecast_validation(
    panel: Panel, forecast: Callable[[Ints], Floats]
) -> tuple[Forecasts, Signals | None]:
    """The forecasts are of a sample, but a strategy trades every bar."""
    scored, signals = suite.validation_rows(panel), None
    rows = decision_rows(panel, "val") if panel.prices else scored
    quantiles = forecast(rows)
    labelled = quantiles[np.searchsorted(rows, scored)]
    if panel.prices:
        table = medians(origins_of(panel, rows), quantiles, {}, panel.quantiles.median)
        signals = Signals(tape_of(panel, "val"), table)
    return Forecasts.of(panel, scored, labelled, {}), signals


def scored_on(panel: Panel) -> str:
    """A return's label is a sum over the horizon, and any other is the value itself."""
    terms: list[Any] = ["pinball", panel.reach, is_return(panel.target)]
    # Only where they are set, so that runs without these keys compare with stored ones.
    terms += [panel.quantiles] if panel.quantiles != QUANTILES else []
    terms += [panel.bounds.val_end] if panel.bounds.val_end != panel.boundaries.test else []
    return held_out_digest(panel, [panel.values], *terms)


def _losses(panel: Panel, rows: Ints, losses: Floats, theirs: suite.Baselines) -> Losses:
    time = panel.time[rows]
    held_out_series = np.unique(panel.symbol[panel.time >= panel.boundaries.val])
    series = np.searchsorted(held_out_series, panel.symbol[rows])  # whichever others it trained on
    table = {"series": series, "time": time, "loss": losses, "baseline": theirs.best_losses}
    times = np.unique(time)
    spans = np.searchsorted(times, panel.time[rows + panel.reach]) - np.searchsorted(times, time)
    best = min(theirs.validation, key=theirs.validation.__getitem__)
    return Losses(pl.DataFrame(table), NAMES[best], overlap=max(1, int(np.median(spans))))
