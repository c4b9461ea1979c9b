"""The stage that trains a `Task` with Lightning, from wherever its run left off."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar

from lightning.pytorch import Callback
from lightning.pytorch.plugins import TorchCheckpointIO

from trainshed.config.schema import RunConfig
from trainshed.contract.result import Training
from trainshed.contract.workload import Job
from trainshed.engine import checkpoints, phases
from trainshed.engine.allocation import build_within_memory
from trainshed.engine.checkpointing import Checkpointing
from trainshed.engine.compiling import accelerated
from trainshed.engine.position import EpochLoop
from trainshed.engine.randomness import reseed
from trainshed.engine.reporting import MetricsFile, Reporting
from trainshed.engine.rounds import CheckpointingInRounds, Rounds
from trainshed.engine.schedule import Schedule, has_work_left
from trainshed.engine.state import State
from trainshed.engine.task import Task
from trainshed.engine.trainer import DEFAULTS, build_trainer, refusals_of
from trainshed.engine.tuning import tune
from trainshed.errors import UserError
from trainshed.runs import lineage
from trainshed.runs.lineage import Dates
from trainshed.runs.pulse import fitting

logger = logging.getLogger(__name__)

SomeTask = TypeVar("SomeTask", bound=Task)


class Fit(Generic[SomeTask]):
    """After `run`, `task` holds the best weights, on the job's device and in eval mode."""

    task: SomeTask

    def __init__(self, build: Callable[[Job], SomeTask], dates: Dates | None = None) -> None:
        self.build, self.dates = build, dates
        self.callbacks: list[Callback] = []

    @fitting()
    def run(self, job: Job) -> None:
        reseed(job.config.seed, "weights")
        task = self.task = build_within_memory(self.build, job)
        if cluster := job.ranks.cluster:
            phases.require_samples(task)
        if checkpoint := _hand_out_checkpoint(task, self.dates):
            task.state = State(**checkpoint["trainshed"])
        rounds = Rounds(task, cluster) if cluster else None
        checkpointing = CheckpointingInRounds(rounds) if rounds else Checkpointing(job, task.state)
        if checkpoint and job.ranks.is_head:
            checkpointing.write_derived_files()
        tune(task)
        if cluster:
            phases.divide(task, cluster)
        if has_work_left(task.state, job.config):
            with accelerated(task):
                _fit(task, checkpoint, [*self.callbacks, *filter(None, [rounds])], checkpointing)
        task.load_state_dict(task.state.best_weights)
        task.to(job.device).eval()
        if cluster:
            phases.conclude(task, cluster)

    @property
    def training(self) -> Training:
        state = self.task.state
        assert state.ended_by is not None
        return Training(
            state.step,
            len(state.history),
            state.best_step,
            state.best_epoch,
            state.ended_by,
            state.skipped,
        )


def _hand_out_checkpoint(task: Task, dates: Dates | None) -> checkpoints.Checkpoint | None:
    """Only the head reads the files. Every rank learns of a refusal, so that none waits."""
    job, checkpoint, refusal = task.job, None, None
    if job.ranks.is_head:
        try:
            checkpoint = checkpoints.newest(job.run)
            parent = None
            if not checkpoint and job.config.init_from:  # the fit starts from the head's weights
                parent = checkpoints.warm_start(task, Path(job.config.init_from))
            if dates and not checkpoint:
                task.state.seen = _lineage(job.config, parent, dates)
            elif dates and checkpoint and not checkpoints.seen_by(checkpoint):
                checkpoint["trainshed"]["seen"] = _lineage(job.config, None, dates)
        except UserError as error:
            refusal = str(error)
    checkpoint, refusal = job.ranks.from_head((checkpoint, refusal))
    if refusal:
        raise UserError(refusal)
    return checkpoint


def _lineage(config: RunConfig, parent: checkpoints.Checkpoint | None, dates: Dates) -> list[Any]:
    """Refuses weights that have learnt from the dates to be scored."""
    ancestors: lineage.Lineage = []
    if source := config.init_from:
        weights, carried = checkpoints.weights_of(Path(source)), checkpoints.seen_by(parent or {})
        ancestors = lineage.inherited(config, weights, carried, dates)
        # A stopped run of format 1 goes on even if its parent is gone.
        dates.refuse_overlap(ancestors if parent else dates.comparable(ancestors), source)
    return lineage.dumped([*ancestors, dates.learnt])


class _AlreadyRead(TorchCheckpointIO):
    def __init__(self, checkpoint: checkpoints.Checkpoint | None) -> None:
        super().__init__()
        self.checkpoint = checkpoint

    def load_checkpoint(self, *_: Any, **__: Any) -> Any:
        return self.checkpoint


def _fit(
    task: Task,
    checkpoint: checkpoints.Checkpoint | None,
    own: list[Callback],
    saving: Checkpointing,
) -> None:
    job, state = task.job, task.state
    trainer = build_trainer(
        job.config,
        job.ranks.device,
        job.ranks,
        _AlreadyRead(checkpoint),
        logger=MetricsFile(task),
        default_root_dir=job.run.path,
    )
    loop = EpochLoop(trainer, task)
    log_every = (DEFAULTS | job.config.trainer)["log_every_n_steps"]
    # Ours are `Checkpoint`s, which Lightning calls last: after a user's EarlyStopping too.
    trainer.callbacks += [*own, Schedule(task, loop), Reporting(task, loop, log_every), saving]  # type: ignore[attr-defined]
    if state.step:
        logger.info("Continuing from step %d, in epoch %d.", state.step, state.epoch + 1)
    else:
        logger.info("Training %s parameters.", f"{sum(p.numel() for p in task.parameters()):,}")
    with refusals_of(job.config.trainer):  # some are only checked against the data's size
        trainer.fit(task, ckpt_path=job.run.checkpoints / checkpoints.LAST if checkpoint else None)
