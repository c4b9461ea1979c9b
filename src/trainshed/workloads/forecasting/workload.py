"""The forecasting workload: one fit, then the test split beside the baselines."""

import logging

import numpy as np

from trainshed.config.parts import Settings
from trainshed.contract.result import Result
from trainshed.contract.workload import Stage
from trainshed.engine.fit import Fit
from trainshed.engine.job import Job
from trainshed.engine.refit import Refit
from trainshed.market.backtest.tape import tape_of
from trainshed.market.dates import dates_of
from trainshed.market.panel import Panel
from trainshed.runs.directory import RunDir
from trainshed.runs.paths import cache_folder
from trainshed.tables.arrays import Floats
from trainshed.tables.timeline import iso
from trainshed.workloads.forecasting import results
from trainshed.workloads.forecasting.baselines.spread import sample
from trainshed.workloads.forecasting.baselines.suite import baselines, forecast_rows
from trainshed.workloads.forecasting.explanation import explanation
from trainshed.workloads.forecasting.forecasts import QUANTILES, Forecasts, origins_of
from trainshed.workloads.forecasting.network import Forecaster, Sizes
from trainshed.workloads.forecasting.rule import Signals
from trainshed.workloads.forecasting.saved import save_model
from trainshed.workloads.forecasting.task import ForecastTask
from trainshed.workloads.forecasting.validation import scored_on, validate
from trainshed.workloads.forecasting.verdict import Contest, Reach

logger = logging.getLogger(__name__)

WINDOWS_TO_EXPLAIN = 1000


class Forecasting:
    def __init__(self, network: type[Forecaster], config: Settings, panel: Panel, job: Job) -> None:
        self.panel, self.job = panel, job
        self.sizes = Sizes(
            context=panel.context,
            horizon=panel.horizon,
            observed=len(panel.observed_names),
            known=len(panel.known_names),
            categories=panel.categories,
            static_reals=panel.static_reals,
            quantiles=len(QUANTILES),
        )
        self.fit = Fit(
            lambda job: ForecastTask(job, network(config, self.sizes), panel), dates_of(panel)
        )
        self.refit = Refit(
            lambda job: ForecastTask(job, network(config, self.sizes), panel, learn_from="all"),
            scored=self.fit,
            dates=dates_of(panel, refit=True),
        )

    def stages(self) -> list[Stage]:
        return [self.fit, self.refit] if self.job.config.refit else [self.fit]

    def evaluate(self) -> Result:
        job, panel, task = self.job, self.panel, self.fit.task
        assert job.config.model and task.state.best_loss is not None
        task.average.adopt()
        kept = self.refit.task if job.config.refit else task
        kept.average.adopt()
        save_model(job, kept.network, self.sizes, panel, kept.state.seen)
        logger.info("Scoring the best epoch, %d, beside the baselines.", task.state.best_epoch)
        theirs = baselines(panel, cache_folder())
        forecasts, signals = _tested(panel, task.forecast(forecast_rows(panel)), theirs.test)
        validation = {"val/loss": task.state.best_loss}
        validation |= validate(job.run, panel, task.forecast, theirs)
        contest = Contest(
            job.config.model.name,
            panel.target,
            forecasts,
            theirs.validation,
            panel.dated,
            Reach.of(panel),
        )
        return results.conclude(
            job.run,
            contest,
            validation,
            scored_on(panel),
            self.fit.training,
            [_splits(panel)],
            explanation(panel, task.explain(sample(panel.rows("test"), WINDOWS_TO_EXPLAIN))),
            signals,
        )

    @staticmethod
    def pool(folds: list[RunDir], parent: RunDir) -> Result:
        """One result from the finished folds of a walk forward; its files go into `parent`."""
        return results.pool(folds, parent)


def _tested(
    panel: Panel, ours: Floats, theirs: dict[str, Floats]
) -> tuple[Forecasts, Signals | None]:
    """Quantiles for `forecast_rows`, as the windows to score and the signals to trade."""
    rows, scored, signals = forecast_rows(panel), panel.rows("test"), None
    if panel.prices:
        signals = Signals.of(tape_of(panel, "test"), origins_of(panel, rows), ours, theirs)
        places = np.searchsorted(rows, scored)
        ours, theirs = ours[places], {name: each[places] for name, each in theirs.items()}
    return Forecasts(origins_of(panel, scored), panel.actual(scored), ours, theirs), signals


def _splits(panel: Panel) -> dict[str, str]:
    """When each split starts, and when the last one ends."""
    times = {"train": int(panel.time.min())} | panel.boundaries._asdict()
    times["end"] = min(times["end"], int(panel.time.max()))
    return {name: iso(time, panel.time_zone) for name, time in times.items()}
