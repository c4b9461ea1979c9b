"""Validate and test on several ranks with the result of one: each sample counts once.

Lightning pads the ranks' shares with repeats, and reports the head's share alone unless the module
logs with `sync_dist=True`.
"""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from lightning.pytorch.utilities import CombinedLoader
from lightning.pytorch.utilities.data import extract_batch_size
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler
from torchmetrics import Metric


@dataclass
class Share:
    """One rank's batches: every `ranks`-th of `count` nearly equal runs of the samples.

    A step may exchange values, so all ranks take equally many. Where `count` does not allow that,
    as with batches of one, a rank ends with a repeat, which does not count.
    """

    padded: DistributedSampler[Any]
    samples: int
    count: int

    def __len__(self) -> int:
        return math.ceil(self.count / self.padded.num_replicas)

    def is_repeat(self, index: int) -> bool:
        return self.padded.rank + index * self.padded.num_replicas >= self.count

    def __iter__(self) -> Iterator[list[int]]:
        whole = copy.copy(self.padded)  # it may wrap the user's own sampler
        whole.rank, whole.num_replicas = 0, 1
        whole.num_samples = whole.total_size = len(whole.dataset)  # type: ignore[arg-type]
        order = list(whole)
        for index in range(len(self)):
            batch = (self.padded.rank + index * self.padded.num_replicas) % self.count
            start, end = (self.samples * edge // self.count for edge in (batch, batch + 1))
            yield order[start:end]


def without_padding(loader: Any) -> Any:
    if not (isinstance(loader, DataLoader) and type(loader.batch_sampler) is BatchSampler):
        return loader
    batches = loader.batch_sampler
    if not isinstance(padded := batches.sampler, DistributedSampler):
        return loader
    samples, size, ranks = len(padded.dataset), batches.batch_size, padded.num_replicas  # type: ignore[arg-type]
    if batches.drop_last:  # the module may rely on whole batches
        count = samples // size
        samples = count * size
    else:
        count = min(samples, ranks * math.ceil(samples / (ranks * size)))
    loader = copy.copy(loader)
    vars(loader)["batch_sampler"] = Share(padded, samples, count)  # it refuses plain assignment
    return loader


@contextmanager
def counting_once(
    trainer: Any, module: Any, batch: Any, index: int, loader: int = 0
) -> Iterator[None]:
    """Around a step: what it logs is reduced over all ranks, and a repeat changes no metric."""
    loaders = trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders
    share = getattr(CombinedLoader(loaders).flattened[loader], "batch_sampler", None)
    is_repeat = isinstance(share, Share) and share.is_repeat(index)
    metrics = [each for each in module.modules() if isinstance(each, Metric)] if is_repeat else []
    states = [copy.deepcopy(metric.metric_state) for metric in metrics]
    log = module.log

    def synced(name: str, value: Any, *args: Any, **options: Any) -> None:
        if not (options.get("rank_zero_only") or isinstance(value, Metric)):
            options["sync_dist"] = True
            reduction = options.get("reduce_fx", "mean")
            if reduction in ("mean", torch.mean):
                # Lightning rounds the ranks' mean count down. A multiple leaves no remainder.
                size = options.get("batch_size") or extract_batch_size(batch)
                options["batch_size"] = 0 if is_repeat else size * trainer.world_size
            elif is_repeat and reduction in ("sum", torch.sum):
                value = 0.0
        log(name, value, *args, **options)

    module.log = synced
    yield
    del module.log
    for metric, state in zip(metrics, states, strict=True):
        for name, value in state.items():
            setattr(metric, name, value)
