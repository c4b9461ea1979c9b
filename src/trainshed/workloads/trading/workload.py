"""The trading workload: one fit, then a backtest of the test split beside the baselines."""

import logging

from trainshed.contract.result import Result
from trainshed.contract.workload import Stage
from trainshed.engine.fit import Fit
from trainshed.engine.job import Job
from trainshed.market.backtest.performance import sharpe_of
from trainshed.market.dates import dates_of
from trainshed.market.panel import Panel
from trainshed.report.backtest.verdict import Backtest
from trainshed.report.evidence import Returns
from trainshed.runs.directory import RunDir
from trainshed.workloads.trading import results
from trainshed.workloads.trading.agent import Agent, AgentConfig
from trainshed.workloads.trading.observations import Observer, require_prices
from trainshed.workloads.trading.task import AgentTask
from trainshed.workloads.trading.trained import save_agent

logger = logging.getLogger(__name__)


class Trading:
    def __init__(self, agent: type[Agent], config: AgentConfig, panel: Panel, job: Job) -> None:
        agent.check(job.config)
        require_prices(panel)
        self.panel, self.job, observer = panel, job, Observer(panel, job.device)

        def build(job: Job) -> AgentTask:
            return agent.task(job, agent(config, observer.size), panel, observer)

        self.fit = Fit(build, dates_of(panel))

    def stages(self) -> list[Stage]:
        return [self.fit]

    def evaluate(self) -> Result:
        job, task = self.job, self.fit.task
        assert job.config.model and task.state.best_loss is not None
        save_agent(job, task.network, self.panel, task.observer.names, task.state.seen)
        logger.info("Backtesting the best epoch, %d, beside the baselines.", task.state.best_epoch)
        val = task.backtest("val")
        validation = {
            "val/loss": task.state.best_loss,
            "val/net_return": val.total(val.net),
            "val/sharpe": sharpe_of(val),
        }
        (kept := Returns.of(val, self.panel)).write(job.run)
        test = Backtest(job.config.model.name, task.backtest("test"), task.environment.tape)
        return results.conclude(job.run, test, validation, kept.traded_on, self.fit.training, [])

    @staticmethod
    def pool(folds: list[RunDir], parent: RunDir) -> Result:
        """One result from the finished folds of a walk forward; its files go into `parent`."""
        return results.pool(folds, parent)
