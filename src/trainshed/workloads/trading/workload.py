"""The trading workload: one fit, then a backtest of the test split beside the baselines."""

import logging

from trainshed.contract.result import Result
from trainshed.contract.workload import Job, Stage
from trainshed.engine.fit import Fit
from trainshed.market.panel import Panel, dates_of
from trainshed.workloads.trading import results
from trainshed.workloads.trading.agent import Agent, AgentConfig
from trainshed.workloads.trading.environment import Observer, require_prices
from trainshed.workloads.trading.task import AgentTask
from trainshed.workloads.trading.trained import save_agent

logger = logging.getLogger(__name__)


class Trading:
    pool = staticmethod(results.pool)
    monitors = dict.fromkeys(AgentTask.monitors, "max")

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
        return results.evaluate(
            job.run,
            job.config.model.name,
            self.panel,
            task.backtest("val"),
            task.backtest("test"),
            task.environment.tape,
            self.fit.training,
            task.state.best_loss,
        )
