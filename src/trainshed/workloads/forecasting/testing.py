"""`trainshed evaluate` for a forecaster: training's own scoring, on later times."""

from collections.abc import Iterator
from functools import partial
from typing import cast

from trainshed.contract.evaluation import PreparedTest, Request
from trainshed.contract.result import Result
from trainshed.evaluation.estimates import Estimate, mean_of
from trainshed.report.change import Change
from trainshed.runs.directory import RunDir
from trainshed.workloads.forecasting import results
from trainshed.workloads.forecasting.baselines import NAMES
from trainshed.workloads.forecasting.forecasts import Forecasts, overlap, rank_ic
from trainshed.workloads.forecasting.model import ForecastModel, checked_forecast
from trainshed.workloads.unseen import Unseen, sharpe_change


def prepare_test(unseen: Unseen, model: ForecastModel) -> PreparedTest:
    request, panel = unseen.request, unseen.panel

    def score(run: RunDir) -> Result:
        forecast, explain = partial(checked_forecast, model, panel), partial(model.explain, panel)
        result = results.evaluate(run, request.name, panel, forecast, explain=explain)
        return unseen.concluded(result, run, _changes(request, result, run))

    return PreparedTest(unseen.data, score)


def _changes(request: Request, result: Result, run: RunDir) -> Iterator[Change]:
    """Pinball loss itself follows the market's volatility, so its share of a baseline's stands."""
    then, now = (cast(results.ForecastDetails, each.details) for each in (request.tested, result))
    if (name := now["opponent"]) in then["gains"]:
        gains = (Estimate.from_stored(each["gains"][name].values()) for each in (then, now))
        yield Change("skill", f"its lead over {NAMES[name]}", *gains)
    if all("test/rank_ic" in each.metrics for each in (request.tested, result)):
        yield Change("rank_ic", "its rank IC", _rank_ic(request.source), _rank_ic(run))
    if "backtest" in then and "costs" not in request.changed:
        yield sharpe_change(then["backtest"]["metrics"], now["backtest"]["metrics"])


def _rank_ic(run: RunDir) -> Estimate:
    forecasts = Forecasts.read([run])
    by_time = rank_ic(forecasts, forecasts.model[..., forecasts.quantiles.median])
    assert by_time is not None
    return mean_of(by_time, overlap(forecasts))
