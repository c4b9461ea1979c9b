"""A stock Trainer, from the profile, the root keys and the user's `trainer.*`, which win."""

import inspect
import logging
import math
import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, Self

from lightning.pytorch import Trainer

from trainshed.config.instantiating import instantiate_part
from trainshed.config.schema import NO_LIMIT, RunConfig
from trainshed.contract.workload import Job
from trainshed.engine.loggers import build_loggers
from trainshed.engine.monitor import callback_trees
from trainshed.engine.trainer import quieten
from trainshed.errors import UserError, suggest
from trainshed.workloads.lightning.building import PACKAGES, package_of

# These count a loader's batches, of which an update takes more once they are made smaller.
_IN_BATCHES = (
    "limit_train_batches",
    "limit_val_batches",
    "limit_test_batches",
    "overfit_batches",
    "val_check_interval",
)
# A run's checkpoint is one file, so that it is replaced at once and resumes on any ranks.
_ONE_FILE: dict[str, dict[str, object]] = {
    "ModelParallelStrategy": {"save_distributed_checkpoint": False},
    "FSDPStrategy": {"state_dict_type": "full"},
}
_NOISE = (
    ".*does not have many workers",
    ".*is an instance of `nn.Module` and is already saved",  # ours leave it out
    ".*Using `DistributedSampler` with the dataloaders",  # see evaluating.py
)


@dataclass(frozen=True)
class Sizes:
    """How one device's share of an update is loaded."""

    batch: int | None  # None: the user's code does not say
    parts: int = 1  # batches that are accumulated
    shared_by: int = 1  # the ranks, if the user's code divides the size that it is given by them

    @classmethod
    def of(cls, job: Job) -> Self:
        own, hardware = job.config.loader_batch_size, job.hardware
        if own is None:
            return cls(None)
        total, most = job.ranks.from_head((hardware.batch_size, hardware.micro_batch_size))
        share = math.ceil(total / job.ranks.size) if own == "auto" else own
        batch = max(size for size in range(1, min(share, most) + 1) if share % size == 0)
        return cls(batch, share // batch)

    def is_shared_again_by(self, loader: Any, job: Job) -> bool:
        """Whether `auto` has come to less than this rank's share."""
        is_ours = job.config.loader_batch_size == "auto" and self.shared_by == 1
        size = getattr(loader, "batch_size", None)
        return is_ours and job.ranks.size > 1 and size == (self.batch or 0) // job.ranks.size


def drop_noise() -> None:
    quieten()
    logging.getLogger("pytorch_lightning").setLevel(logging.WARNING)
    for message in _NOISE:
        warnings.filterwarnings("ignore", message)


def unknown_arguments(config: RunConfig) -> Iterator[str]:
    known = set(inspect.signature(Trainer.__init__).parameters) - {"self"}
    for name in sorted(config.trainer.keys() - known):
        yield f"trainer.{name} is not an argument of Lightning's Trainer. {suggest(name, known)}"
    if "deepspeed" in str(config.trainer.get("strategy")).lower():
        yield "A run cannot keep DeepSpeed's folders as checkpoints. Use trainer.strategy=fsdp."


class Additions(NamedTuple):
    """What we add to the user's own callbacks, loggers and plugins."""

    first_callback: Any
    last_callback: Any
    logger: Any
    checkpoint_io: Any


def build_trainer(job: Job, module: Any, sizes: Sizes, ours: Additions) -> Any:
    config, package = job.config, package_of(module)
    given = _instantiated(config, package, job.run.path)
    local = int(os.environ["LOCAL_WORLD_SIZE"]) if job.ranks.size > 1 else 1
    if given.setdefault("num_nodes", job.ranks.size // local) != job.ranks.size // local:
        raise UserError(
            f"trainer.num_nodes={given['num_nodes']}, but the launcher has started "
            f"{job.ranks.size // local}. Use launcher=slurm launcher.nodes={given['num_nodes']}."
        )
    callbacks = _listed(given.pop("callbacks"))
    loggers = _listed(given.pop("logger", None))
    loggers += build_loggers(config, job.run, package.__name__)
    # Named, because Lightning would take a Slurm or MPI job around us for its own.
    kind = "TorchElasticEnvironment" if job.ranks.size > 1 else "LightningEnvironment"
    defaults = {
        "accelerator": job.device.partition(":")[0],
        "devices": local,
        "precision": job.hardware.precision,
        "max_epochs": -1 if config.epochs == NO_LIMIT else config.epochs,
        "max_steps": config.max_steps or -1,
        "gradient_clip_val": config.grad_clip,
        "default_root_dir": job.run.logs,
        "enable_model_summary": False,
        "enable_progress_bar": any(isinstance(c, package.callbacks.ProgressBar) for c in callbacks),
    }
    environment = getattr(import_module(f"{package.__name__}.plugins.environments"), kind)()
    added = {
        "strategy": _strategy(given.pop("strategy", "auto"), job.ranks.size, module),
        "callbacks": [ours.first_callback, *callbacks, ours.last_callback],
        "enable_checkpointing": True,  # with ours among the callbacks, Lightning adds none
        "logger": [*loggers, ours.logger],  # `self.logger` is the first
        "plugins": [*_listed(given.get("plugins")), environment, ours.checkpoint_io],
    }
    try:
        return package.Trainer(**defaults | _accumulating(given, sizes.parts) | added)
    except Exception as error:  # it has many kinds, and none of the user's code has run
        raise UserError(f"Lightning refuses the trainer.* keys: {error}") from None


def _instantiated(config: RunConfig, package: ModuleType, run: Path) -> dict[str, Any]:
    given = dict(config.trainer)
    if isinstance(strategy := given.get("strategy"), dict):
        name = str(strategy.get("_target_")).rpartition(".")[2]
        given["strategy"] = strategy | _ONE_FILE.get(name, {})
    named = callback_trees(config).values()
    given["callbacks"] = [*_listed(given.get("callbacks")), *named]
    return instantiate_part(_from(package, given), "trainer", run, _convert_="all")


def _from(package: ModuleType, node: Any) -> Any:
    """Lightning's own classes are taken from the module's package, however the YAML spells it."""
    if isinstance(node, list):
        return [_from(package, each) for each in node]
    if not isinstance(node, dict):
        return node
    node = {key: _from(package, each) for key, each in node.items()}
    for name in PACKAGES:
        if str(node.get("_target_")).startswith(f"{name}."):
            node["_target_"] = package.__name__ + node["_target_"].removeprefix(name)
    return node


def _listed(value: Any) -> list[Any]:
    if isinstance(value, dict) and "_target_" not in value:
        value = list(value.values())
    values = value if isinstance(value, list) else [value]
    return [each for each in values if not isinstance(each, bool | None)]


def _strategy(asked: Any, ranks: int, module: Any) -> Any:
    """The ranks have been started, so no strategy may spawn its own."""
    if not (isinstance(asked, str) and asked.startswith(("auto", "ddp"))):
        return asked
    if ranks == 1:
        return "auto"
    # With several optimisers, each backward pass reaches only some of the weights.
    is_partial = asked.endswith("_true") or not (module.automatic_optimization or "_false" in asked)
    return "ddp_find_unused_parameters_true" if is_partial else "ddp"


def _accumulating(given: dict[str, Any], parts: int) -> dict[str, Any]:
    if parts == 1:
        return given
    counts = {key: given[key] for key in _IN_BATCHES if type(given.get(key)) is int}
    counts["accumulate_grad_batches"] = given.get("accumulate_grad_batches", 1)
    return given | {key: count * parts for key, count in counts.items()}
