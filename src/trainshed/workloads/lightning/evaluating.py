"""Validate and test on several ranks with the result of one: each sample counts once.

Lightning pads the ranks' shares with repeats, and reports the head's share alone unless the module
logs with `sync_dist=True`.
"""

import copy
import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from lightning.pytorch.utilities.data import extract_batch_size
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler
from torchmetrics import Metric

logger = logging.getLogger(__name__)


@dataclass
class Share:
    """One rank's batches: every `ranks`-th of `count` nearly equal runs of the samples."""

    padded: DistributedSampler[Any]
    samples: int
    count: int

    def __len__(self) -> int:
        return len(range(self.padded.rank, self.count, self.padded.num_replicas))

    def __iter__(self) -> Iterator[list[int]]:
        whole = copy.copy(self.padded)  # it may wrap the user's own sampler
        whole.rank, whole.num_replicas = 0, 1
        whole.num_samples = whole.total_size = len(whole.dataset)  # type: ignore[arg-type]
        order = list(whole)
        for batch in range(self.padded.rank, self.count, self.padded.num_replicas):
            start, end = (self.samples * edge // self.count for edge in (batch, batch + 1))
            yield order[start:end]


def without_repeats(loader: Any, *, is_sharded: bool) -> Any:
    """The ranks get equally many batches where they can, since a step may exchange values."""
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
    if count < ranks or (is_sharded and count % ranks):
        logger.warning(
            "%d samples in batches of %d cannot be shared out over %d ranks, so Lightning repeats "
            "or drops some in validation.",
            *(len(padded.dataset), size, ranks),  # type: ignore[arg-type]
        )
        return loader
    loader = copy.copy(loader)
    vars(loader)["batch_sampler"] = Share(padded, samples, count)  # it refuses plain assignment
    return loader


def log_over_ranks(module: Any, batch: Any, ranks: int) -> None:
    """Until `log_as_written`, what the module logs is reduced over all ranks."""
    log = module.log

    def synced(name: str, value: Any, *args: Any, **options: Any) -> None:
        if not (options.get("rank_zero_only") or isinstance(value, Metric)):
            options["sync_dist"] = True
            if options.get("reduce_fx", "mean") in ("mean", torch.mean):
                # Lightning rounds the ranks' mean count down. A multiple leaves no remainder.
                size = options.get("batch_size") or extract_batch_size(batch)
                options["batch_size"] = size * ranks
        log(name, value, *args, **options)

    module.log = synced


def log_as_written(module: Any) -> None:
    vars(module).pop("log", None)
