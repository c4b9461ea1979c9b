"""The workload of a user's own LightningModule."""

from collections.abc import Sequence

from trainshed.config.parts import Settings
from trainshed.config.schema import RunConfig
from trainshed.config.validation import refuse
from trainshed.contract.result import Result
from trainshed.contract.workload import Job, Stage
from trainshed.engine.loggers import check_loggers
from trainshed.workloads.lightning.building import find_target, mistakes_in, package_of, tree_of
from trainshed.workloads.lightning.fit import LightningFit
from trainshed.workloads.lightning.results import result_of
from trainshed.workloads.lightning.trained import save_model
from trainshed.workloads.lightning.trainer import unknown_arguments


class Project:
    """It stands in for the model's class, which knows nothing of us."""

    Config = Settings
    workload = f"{__name__}.Project"

    @staticmethod
    def check(config: RunConfig) -> None:
        assert config.model
        trees = {"model": tree_of(config.model), "trainer": config.trainer}
        trees |= {"data": tree_of(config.data)} if config.data.class_path else {}
        trees |= {f"callbacks.{k}": tree_of(part) for k, part in config.callbacks.items() if part}
        problems = [line for key, tree in trees.items() for line in mistakes_in(tree, key)]
        refuse([*problems, *unknown_arguments(config)])
        if isinstance(target := find_target(config.model.class_path, "model._target_"), type):
            check_loggers(config, package_of(target).__name__)

    def __init__(self, _kind: type, _config: Settings, _inputs: object, job: Job) -> None:
        self.job, self.fit = job, LightningFit()

    def stages(self) -> Sequence[Stage]:
        return [self.fit]

    def evaluate(self) -> Result:
        fit = self.fit
        save_model(self.job, fit.module, fit.keeping.first_batch)
        monitored = fit.keeping.state.monitored
        return result_of(self.job.config, fit.training, monitored, fit.best.metrics, fit.tested)
