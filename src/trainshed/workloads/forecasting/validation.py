"""A forecaster's validation figures, and what it keeps of them for comparisons."""

from collections.abc import Callable

import numpy as np
import polars as pl

from trainshed.market.backtest.performance import sharpe_of
from trainshed.market.backtest.tape import decision_rows, tape_of
from trainshed.market.panel import Panel
from trainshed.market.timeline import Floats, Ints
from trainshed.report.evidence import Losses, Returns, held_out
from trainshed.runs.directory import RunDir
from trainshed.workloads.forecasting.baselines import NAMES
from trainshed.workloads.forecasting.baselines.suite import Baselines, validation_rows
from trainshed.workloads.forecasting.forecasts import MEDIAN
from trainshed.workloads.forecasting.rule import traded
from trainshed.workloads.forecasting.scores import pinball


def validate(
    run: RunDir, panel: Panel, forecast: Callable[[Ints], Floats], theirs: Baselines
) -> dict[str, float]:
    """The loss is that of a sample of the windows, but the trading rule needs every bar."""
    scored = validation_rows(panel)
    rows = decision_rows(panel, "val") if panel.prices else scored
    quantiles = forecast(rows)
    losses = pinball(panel.actual(scored), quantiles[np.searchsorted(rows, scored)]).mean(axis=1)
    _losses(panel, scored, losses, theirs).write(run)
    metrics = {"val/pinball": float(losses.mean())}
    if panel.prices:
        ledger = traded(tape_of(panel, "val"), quantiles[:, -1, MEDIAN])
        Returns.of(ledger, panel).write(run)
        metrics |= {"val/net_return": ledger.total(ledger.net), "val/sharpe": sharpe_of(ledger)}
    return metrics


def scored_on(panel: Panel) -> str:
    """A return's label is a sum over the horizon, and any other is the value itself."""
    return held_out(panel, [panel.values], "pinball", panel.horizon, panel.target == "return")


def _losses(panel: Panel, rows: Ints, losses: Floats, theirs: Baselines) -> Losses:
    time = panel.time[rows]
    held_out_series = np.unique(panel.symbol[panel.time >= panel.boundaries.val])
    series = np.searchsorted(held_out_series, panel.symbol[rows])  # whichever others it trained on
    table = {"series": series, "time": time, "loss": losses}
    times = np.unique(time)
    spans = np.searchsorted(times, panel.time[rows + panel.horizon]) - np.searchsorted(times, time)
    return Losses(
        pl.DataFrame(table | {"baseline": theirs.best_losses}),
        NAMES[min(theirs.validation, key=theirs.validation.__getitem__)],
        max(1, int(np.median(spans))),
    )
