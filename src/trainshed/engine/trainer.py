"""Assemble Lightning's Trainer from the config and the user's own arguments and callbacks."""

import inspect
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import torch
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.fabric.plugins.environments.torchelastic import TorchElasticEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins import CheckpointIO
from lightning.pytorch.strategies import DDPStrategy

from trainshed.config.instantiating import instantiate_part
from trainshed.config.schema import RunConfig
from trainshed.config.validation import locate, refuse
from trainshed.engine.epoch_loop import ResumableTrainer
from trainshed.engine.monitor import callback_trees
from trainshed.engine.ranks import TorchRanks
from trainshed.errors import UserError, suggest
from trainshed.runs.directory import RunDir

# Trainer arguments whose job the engine does, and the keys that steer it.
REPLACED = {
    "accelerator": "hardware",
    "accumulate_grad_batches": "batch_size and micro_batch_size",
    "barebones": "mlflow.enabled=false",
    "callbacks": "callbacks.NAME._target_",
    "default_root_dir": "run_dir",
    "devices": "hardware.devices",
    "enable_checkpointing": "checkpoint.every_steps",
    "fast_dev_run": "debug=fast",
    "gradient_clip_algorithm": "grad_clip",
    "gradient_clip_val": "grad_clip",
    "logger": "the logger group",
    "max_epochs": "epochs",
    "max_steps": "max_steps",
    "min_epochs": "early_stopping.patience",
    "min_steps": "early_stopping.patience",
    "num_nodes": "launcher",
    "plugins": "hardware",
    "precision": "hardware.precision",
    "reload_dataloaders_every_n_epochs": "seed",
    "strategy": "hardware.devices",
}
DEFAULTS: dict[str, Any] = {
    "enable_model_summary": False,
    "enable_progress_bar": False,  # the supervisor draws it
    "logger": False,
    "num_sanity_val_steps": 0,
    "log_every_n_steps": 20,
    "use_distributed_sampler": False,
}
REFUSALS = (MisconfigurationException, TypeError, ValueError)
NOISE = (
    ".*is smaller than the logging interval",
    ".*available but not used",
    ".*It is recommended to use `self.log",  # val/loss is summed over the ranks already
    ".*The `srun` command is available",
    "Checkpoint directory .* exists and is not empty",  # as in any resumed run
    "train_dataloader yielded None",  # see epoch_loop.py
    ".*`isinstance.treespec, LeafSpec.` is deprecated",
)


class SummedGradients(DDPStrategy):
    """Lightning's view of the ranks, without the wrapper: update.py sums the gradients."""

    def __init__(self, ranks: TorchRanks) -> None:
        super().__init__()
        self._ranks = ranks

    def configure_ddp(self) -> None:
        assert self.model is not None
        self._ranks.copy_from_head(self.model.state_dict().values())

    def barrier(self, *args: Any, **kwargs: Any) -> None:
        assert self.lightning_module is not None
        if not cast(ResumableTrainer, self.lightning_module.trainer).head_is_saving:
            super().barrier(*args, **kwargs)

    def broadcast(self, obj: Any, src: int = 0) -> Any:
        return self._ranks.from_rank(src, obj)  # Lightning's own would pickle

    @property
    def distributed_sampler_kwargs(self) -> dict[str, Any]:
        return {"num_replicas": self._ranks.size, "rank": self._ranks.rank}


class UnequalNodes(TorchElasticEnvironment):
    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        """Lightning would insist that all nodes have the same number of processes."""


def build_trainer(
    config: RunConfig,
    device: torch.device,
    ranks: TorchRanks | None = None,
    checkpoint_io: CheckpointIO | None = None,
    trainer_class: Callable[..., Trainer] = Trainer,
    run: RunDir | None = None,
    **more: Any,
) -> Trainer:
    """Also the check of `trainer.*` and `callbacks.*`: it raises `UserError`."""
    quieten()
    refuse(_unusable_arguments(config.trainer))
    callbacks = [_callback(name, tree, run) for name, tree in callback_trees(config).items()]
    # Named, because Lightning would take a Slurm or MPI job around us for its own.
    several = ranks if ranks and ranks.size > 1 else None
    environment = UnequalNodes() if several else LightningEnvironment()
    arguments = DEFAULTS | config.trainer | more
    arguments.pop("overfit_batches", None)  # `Batches` does that
    try:
        return trainer_class(
            **arguments,
            accelerator=device.type,
            devices=int(os.environ["LOCAL_WORLD_SIZE"]) if several else 1,
            strategy=SummedGradients(several) if several else "auto",
            plugins=[environment, checkpoint_io] if checkpoint_io else [environment],
            max_epochs=-1,  # epoch_loop.py ends the fit
            callbacks=callbacks,
            enable_checkpointing=any(hasattr(each, "dirpath") for each in callbacks),
        )
    except REFUSALS as error:
        raise UserError(f"Lightning refuses the trainer.* keys: {error}") from None


@contextmanager
def refusals_of(arguments: dict[str, Any]) -> Iterator[None]:
    """An error of Lightning's that names one of the user's arguments is the user's to mend."""
    try:
        yield
    except (MisconfigurationException, ValueError) as error:
        if named := [name for name in arguments if f"`{name}" in str(error)]:
            raise UserError(f"Lightning refuses trainer.{named[0]}: {error}") from None
        raise


def _unusable_arguments(arguments: dict[str, Any]) -> list[str]:
    known = set(inspect.signature(Trainer.__init__).parameters) - {"self"}
    problems = []
    for name, value in arguments.items():
        if name in REPLACED:
            problems.append(f"trainer.{name} is set by trainshed. Use {REPLACED[name]} instead.")
        elif name not in known:
            hint = suggest(name, known - set(REPLACED))
            problems.append(f"trainer.{name} is not an argument of Lightning's Trainer. {hint}")
        elif name in ("limit_train_batches", "limit_val_batches", "log_every_n_steps"):
            if value is not None and not (isinstance(value, int | float) and value > 0):
                problems.append(f"trainer.{name}={value}: must be a number above 0.")
        elif name == "overfit_batches" and not (isinstance(value, int | float) and value >= 0):
            problems.append(f"trainer.{name}={value}: must be a number of batches.")
    return problems


def _callback(name: str, tree: dict[str, Any], run: RunDir | None) -> Callback:
    callback_class = locate(tree["_target_"], f"callbacks.{name}._target_")
    if not (isinstance(callback_class, type) and issubclass(callback_class, Callback)):
        raise UserError(f"callbacks.{name}._target_={tree['_target_']} is no Lightning Callback.")
    return instantiated(tree, f"callbacks.{name}", run)


def instantiated(tree: dict[str, Any], key: str, run: RunDir | None) -> Any:
    try:
        return instantiate_part(tree, key, run.path if run else Path(), _convert_="all")
    except UserError:
        raise
    except (*REFUSALS, ImportError) as error:
        raise UserError(f"{key} cannot be built: {error}") from None


def quieten() -> None:
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in NOISE:
        warnings.filterwarnings("ignore", message)
