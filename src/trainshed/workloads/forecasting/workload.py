"""The forecasting workload: one fit, then the test split beside the baselines."""

import logging

from trainshed.config.parts import Settings
from trainshed.engine.fit import Fit
from trainshed.engine.job import Job, Result, Stage
from trainshed.engine.refit import Refit
from trainshed.market.backtest.tape import tape_of
from trainshed.market.panel import Panel
from trainshed.market.timeline import iso
from trainshed.runs.directory import RunDir
from trainshed.runs.outputs import cache_folder
from trainshed.workloads.forecasting import results
from trainshed.workloads.forecasting.baselines.spread import sample
from trainshed.workloads.forecasting.baselines.suite import baselines
from trainshed.workloads.forecasting.explanation import explanation
from trainshed.workloads.forecasting.forecasts import QUANTILES, Forecasts, origins_of
from trainshed.workloads.forecasting.network import Forecaster, Sizes
from trainshed.workloads.forecasting.saved import save_model
from trainshed.workloads.forecasting.task import ForecastTask
from trainshed.workloads.forecasting.validation import scored_on, validate
from trainshed.workloads.forecasting.verdict import Contest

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
        self.fit = Fit(lambda job: ForecastTask(job, network(config, self.sizes), panel))
        self.refit = Refit(
            lambda job: ForecastTask(job, network(config, self.sizes), panel, learn_from="all"),
            scored=self.fit,
        )

    def stages(self) -> list[Stage]:
        return [self.fit, self.refit] if self.job.config.refit else [self.fit]

    def evaluate(self) -> Result:
        job, panel, task = self.job, self.panel, self.fit.task
        assert job.config.model and task.state.best_loss is not None
        task.average.adopt()
        kept = self.refit.task if job.config.refit else task
        kept.average.adopt()
        save_model(job, kept.network, self.sizes, panel)
        logger.info("Scoring the best epoch, %d, beside the baselines.", task.state.best_epoch)
        test, theirs = panel.rows("test"), baselines(panel, cache_folder())
        origins = origins_of(panel, test)
        forecasts = Forecasts(origins, panel.actual(test), task.forecast(test), theirs.test)
        validation = {"val/loss": task.state.best_loss}
        validation |= validate(job.run, panel, task.forecast, theirs)
        return results.conclude(
            job.run,
            Contest(job.config.model.name, panel.target, forecasts, theirs.validation, panel.dated),
            validation,
            scored_on(panel),
            self.fit.training,
            [_splits(panel)],
            explanation(panel, task.explain(sample(test, WINDOWS_TO_EXPLAIN))),
            tape_of(panel, "test") if panel.prices else None,
        )

    @staticmethod
    def pool(folds: list[RunDir], parent: RunDir) -> Result:
        """One result from the finished folds of a walk forward; its files go into `parent`."""
        return results.pool(folds, parent)


def _splits(panel: Panel) -> dict[str, str]:
    """When each split starts, and when the last one ends."""
    times = {"train": int(panel.time.min())} | panel.boundaries._asdict()
    times["end"] = min(times["end"], int(panel.time.max()))
    return {name: iso(time, panel.time_zone) for name, time in times.items()}
