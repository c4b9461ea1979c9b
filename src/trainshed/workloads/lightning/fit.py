"""The stage that fits and tests the user's module, from wherever its run left off."""

import copyreg
import logging
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from lightning.pytorch import seed_everything
from torch.distributed import HashStore  # type: ignore[attr-defined]
from torch.nn.parameter import is_lazy

from trainshed.contract.result import Training
from trainshed.contract.workload import Job
from trainshed.engine.checkpoint_files import BEST
from trainshed.errors import RunError, UserError
from trainshed.hardware.memory import is_out_of_memory
from trainshed.hardware.network import LOOPBACK, listening_only_on
from trainshed.runs.processes import setting_variables
from trainshed.runs.pulse import beat, heartbeat
from trainshed.runs.stopping import Shrink, Stopped
from trainshed.workloads.lightning import checkpoints
from trainshed.workloads.lightning.building import also_derived, build, package_of
from trainshed.workloads.lightning.callbacks import Checkpointing, Keeping, Watching, ending_of
from trainshed.workloads.lightning.checkpoints import Checkpoints
from trainshed.workloads.lightning.evaluating import without_padding
from trainshed.workloads.lightning.monitoring import Monitor, numbers_in
from trainshed.workloads.lightning.reporting import MetricsFile, Reporter
from trainshed.workloads.lightning.resuming import Position
from trainshed.workloads.lightning.state import Best, State
from trainshed.workloads.lightning.trainer import Additions, Sizes, build_trainer, drop_noise
from trainshed.workloads.lightning.warm_start import starting_weights

logger = logging.getLogger(__name__)


class _SharesItself(Exception):
    """The datamodule divides `batch_size` among the ranks, as lightning-hydra-template's does."""


class LightningFit:
    """After `run`, these attributes say what came of it."""

    module: Any
    keeping: Keeping
    best: Best
    training: Training
    tested: dict[str, float]

    def run(self, job: Job) -> None:
        drop_noise()
        torch.backends.cudnn.allow_tf32 = True  # torch's default, which our own networks turn off
        sizes = Sizes.of(job)
        try:
            self._fit_and_test(job, sizes)
        except _SharesItself:
            self._fit_and_test(job, replace(sizes, shared_by=job.ranks.size))
        beat("finishing")
        heartbeat.flush()

    def _fit_and_test(self, job: Job, sizes: Sizes) -> None:
        assert job.config.model
        seed_everything(job.config.seed, workers=True, verbose=False)
        module, data = build(
            job.config, sizes.batch and sizes.batch * sizes.shared_by, job.run.path
        )
        self.module, package = module, package_of(module)
        if sizes.parts > 1 and not module.automatic_optimization:
            raise UserError("micro_batch_size needs automatic optimisation. Leave it out.")
        with checkpoints.allowing_plain_objects(job.config.model.class_path), refusals(package):
            path, trainer = self._assemble(job, package, sizes)
            with _process_group(trainer, package), _shrinking(sizes, module):
                self.keeping.position.repeat_setup(data)
                trainer.fit(module, datamodule=data, ckpt_path=path, weights_only=True)
                if not self.keeping.state.step:
                    raise UserError("The module took no training step. Has its loader any batches?")
                if not _is_sharded(trainer, package):
                    self._keep_final_weights(job, trainer, data)
                self._conclude(job, trainer)
                self.tested = self._test(job, trainer, package, data)

    def _assemble(self, job: Job, package: ModuleType, sizes: Sizes) -> tuple[Path | None, Any]:
        path, saved, best = job.ranks.from_head(job.ranks.is_head and checkpoints.resumed(job.run))  # type: ignore[misc]
        state = State(**saved)
        files = also_derived(Checkpoints, package.plugins.CheckpointIO)(job, state)
        monitor = Monitor(job, state, files, best and Best(**best))  # type: ignore[arg-type]
        position = Position(state, job.ranks, sizes.batch)
        keeping = self.keeping = Keeping(job, state, position, files, monitor, Reporter(job, state))
        if job.config.init_from and not path:
            keeping.starting_weights = partial(_start_from, Path(job.config.init_from))
        first = also_derived(Checkpointing, package.Callback)(keeping)
        last = also_derived(Watching, package.callbacks.Checkpoint)(keeping)
        self._metrics = also_derived(MetricsFile, package.loggers.Logger)(job, state)
        trainer = build_trainer(
            job, self.module, sizes, Additions(first, last, self._metrics, files)
        )
        strategy, process = trainer.strategy, trainer.strategy.process_dataloader

        def process_dataloader(loader: Any) -> Any:
            """Lightning calls it with every loader, once that has its distributed sampler."""
            if trainer.training:
                if sizes.is_shared_again_by(loader, job):
                    raise _SharesItself
                return position.wrap(trainer, process(loader), partial(first.before_fetch, trainer))
            return process(without_padding(loader))

        strategy.process_dataloader = process_dataloader
        copyreg.pickle(type(trainer), _only_its_position)
        if sizes.parts > 1:
            logger.info("Each update accumulates %d batches of %d.", sizes.parts, sizes.batch)
        if state.step and not state.ended_by:
            logger.info("Continuing from step %d, in epoch %d.", state.step, state.epoch + 1)
        return path, trainer

    def _keep_final_weights(self, job: Job, trainer: Any, data: Any) -> None:
        """SWA and a module's last hooks change the weights after the last validation."""
        keeping, state = self.keeping, self.keeping.state
        if job.ranks.from_head(job.ranks.is_head and keeping.checkpoints.lags_behind(self.module)):
            state.is_judged = False
            keeping.checkpoints.save_last(trainer)
        if not state.is_judged:
            if trainer.enable_validation:
                keeping.position.repeat_setup(data)
                trainer.validate(self.module, datamodule=data, verbose=False)
            if not state.monitored:
                keeping.monitor.keep_last(trainer)

    def _conclude(self, job: Job, trainer: Any) -> None:
        state = self.keeping.state
        best = self.best = self.keeping.monitor.keep_last_unless_best(trainer)
        ended_by = state.ended_by or ending_of(trainer, self.keeping)
        epochs = len(state.history)
        chosen, size = (best.step, min(best.epoch, epochs)), _parameters_of(self.module, trainer)
        self.training = Training(state.step, epochs, *chosen, ended_by, parameters=size)
        if job.ranks.sum(job.stop.signum)[0]:  # it came in the last step
            raise Stopped(job.stop.signum or signal.SIGTERM)

    def _test(self, job: Job, trainer: Any, package: ModuleType, data: Any) -> dict[str, float]:
        has_own = data is not None and defines(data, package.LightningDataModule, "test_dataloader")
        source = data if has_own else self.module
        has_loader = has_own or defines(source, package.LightningModule, "test_dataloader")
        has_step = defines(self.module, package.LightningModule, "test_step")
        if not (has_loader and has_step and trainer.limit_test_batches):
            return {}
        beat("preparing")
        self._metrics.is_open = False
        self.keeping.position.repeat_setup(data)
        allow_no_loader(source)
        best = job.run.checkpoints / BEST
        trainer.optimizers = []  # or a sharding strategy would load theirs too
        try:
            trainer.test(
                self.module, datamodule=data, ckpt_path=best, verbose=False, weights_only=True
            )
        except Exception:
            logger.warning("To finish without the test, resume with trainer.limit_test_batches=0.")
            raise
        return numbers_in(trainer.callback_metrics)


def allow_no_loader(source: Any) -> None:
    """Where the test split is optional, `test_dataloader` gives None or is not implemented."""

    def test_dataloader() -> Any:
        del source.test_dataloader
        with suppress(NotImplementedError):
            if (loaders := source.test_dataloader()) is not None:
                return loaders
        return []

    source.test_dataloader = test_dataloader


def _only_its_position(trainer: Any) -> Any:
    """A spawned loader worker may get the datamodule, and so its Trainer, which holds the run."""
    names = ("current_epoch", "global_step", "global_rank", "local_rank", "world_size", "training")
    return SimpleNamespace, (), {name: getattr(trainer, name) for name in names}


def defines(instance: object, base: type, method: str) -> bool:
    return method in vars(instance) or getattr(type(instance), method) is not getattr(base, method)


def _parameters_of(module: Any, trainer: Any) -> int | None:
    """A lazy layer that never ran has none. FSDP and DeepSpeed leave each rank only its share."""
    kinds = package_of(module).strategies
    if isinstance(trainer.strategy, kinds.FSDPStrategy | kinds.DeepSpeedStrategy):
        return None
    return sum(each.numel() for each in module.parameters() if not is_lazy(each))


def _is_sharded(trainer: Any, package: ModuleType) -> bool:
    kinds = package.strategies.FSDPStrategy, package.strategies.ModelParallelStrategy
    return isinstance(trainer.strategy, kinds)


def _start_from(source: Path, module: Any) -> None:
    """By now `setup` and `configure_model` have made the layers, and may have sharded them."""
    weights = starting_weights(module, source)
    if _is_sharded(module.trainer, package_of(module)):
        from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict

        options = StateDictOptions(full_state_dict=True, strict=False)
        set_model_state_dict(module.trainer.model, weights, options=options)  # type: ignore[arg-type]
    else:
        module.load_state_dict(weights, strict=False)


@contextmanager
def _process_group(trainer: Any, package: ModuleType) -> Iterator[None]:
    """For a sharding strategy on one rank. Lightning's own group would open a port to all."""
    if dist.is_initialized() or not isinstance(
        trainer.strategy, package.strategies.ParallelStrategy
    ):
        yield
        return
    started = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}  # or Lightning would set them
    with setting_variables(started | listening_only_on(LOOPBACK)):
        backend = "nccl" if trainer.strategy.root_device.type == "cuda" else "gloo"
        dist.init_process_group(backend, store=HashStore(), rank=0, world_size=1)
        try:
            yield
        finally:
            dist.destroy_process_group()


@contextmanager
def refusals(package: ModuleType) -> Iterator[None]:
    exceptions = import_module(f"{package.__name__}.utilities.exceptions")
    try:
        yield
    except exceptions.MisconfigurationException as error:
        raise UserError(f"Lightning refuses this run: {error}") from None


@contextmanager
def _shrinking(sizes: Sizes, module: Any) -> Iterator[None]:
    """The other ranks wait for the one that ran out, so all start again, from the checkpoint."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error) or heartbeat.phase == "preparing":
            raise
        if sizes.batch and sizes.batch > 1 and module.automatic_optimization:
            raise Shrink(sizes.batch // 2) from None
        cause = (
            "The batch cannot be made smaller, since the data's YAML has no batch_size"
            if sizes.batch is None
            else "A batch has one sample"
            if sizes.batch == 1
            else "Lightning cannot accumulate smaller batches under manual optimisation"
        )
        raise RunError(
            f"Out of memory. {cause}. Start a new run with a smaller batch or model, or train on a "
            "device with more free memory."
        ) from None
