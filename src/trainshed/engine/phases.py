"""What a fit on several nodes does before and after it trains, and the record of all of it."""

import logging
import math
import time
import warnings
from typing import Any

import torch

from trainshed.engine.randomness import reseed
from trainshed.engine.ranks import Cluster
from trainshed.engine.task import Task
from trainshed.engine.update import Updater
from trainshed.errors import UserError
from trainshed.report import phases

logger = logging.getLogger(__name__)

SECONDS_TO_MEASURE = 1.0
COUNTERS = {"samples": 0, "seconds": 0.0, "waiting_seconds": 0.0, "bytes_sent": 0}


def require_samples(task: Task) -> None:
    if type(task).samples is Task.samples:
        raise UserError(
            "This model makes its own experience and has no samples to share among nodes. "
            "Train it on one machine, with launcher=local or launcher=ssh."
        )


def divide(task: Task, cluster: Cluster) -> None:
    """Measure each rank on the real model, and give it its share."""
    speeds = [speed for (speed,) in task.job.ranks.gather(_speed(task, cluster))]
    weights = [m.weight and m.weight / len(cluster.nodes[m.node]) for m in cluster.members]
    cluster.shares = [weight or speed for weight, speed in zip(weights, speeds, strict=True)]
    state = task.state
    state.cluster = state.cluster or {"rounds": 0, "seconds": 0.0, "exchanges": 0}
    nodes, groups = state.cluster.setdefault("nodes", {}), state.cluster.setdefault("groups", [])
    for name, ranks in cluster.nodes.items():
        first = cluster.members[ranks[0]]
        totals = {key: nodes.get(name, COUNTERS)[key] for key in COUNTERS}
        nodes[name] = totals | cluster.checks.get(name, {})
        nodes[name] |= {
            "device": first.device,
            "processes": len(ranks),
            "precision": first.precision,
            "speed": sum(speeds[rank] for rank in ranks),
        }
    if groups and (gone := [name for name in groups[-1]["shares"] if name not in cluster.nodes]):
        logger.warning("Going on without %s; the others take over its data.", ", ".join(gone))
    total = sum(cluster.shares)
    shares = {
        n: sum(cluster.shares[r] for r in ranks) / total for n, ranks in cluster.nodes.items()
    }
    groups.append({"step": state.step, "shares": shares})
    logger.info("%s", phases.beginning(_record(task, cluster)))


def _speed(task: Task, cluster: Cluster) -> float:
    """Samples a second, forwards and backwards, on an equal share of a batch."""
    job = task.job
    size = math.ceil(job.hardware.batch_size / len(cluster.members))
    indices = torch.arange(min(size, job.hardware.micro_batch_size, task.samples("train")))
    updater = Updater(job, task.state, task.to(job.device), len(indices))
    buffers = [buffer.clone() for buffer in task.buffers()]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*`self.log")  # there is no Trainer yet
        updater.rehearse(lambda part: task.loss("train", part), indices)  # the first is slow
        began, done = time.perf_counter(), 0
        while (seconds := time.perf_counter() - began) < SECONDS_TO_MEASURE:
            done += updater.rehearse(lambda part: task.loss("train", part), indices)
    for buffer, saved in zip(task.buffers(), buffers, strict=True):
        buffer.copy_(saved)
    return done / seconds


def conclude(task: Task, cluster: Cluster) -> None:
    """Every node scores the final model on its own part of the validation split."""
    record = _record(task, cluster)
    logger.info("%s", phases.training(record))
    table = task.job.ranks.gather(*_score(task))
    nodes: dict[str, dict[str, Any]] = {}
    for name, ranks in cluster.nodes.items():
        samples, total, weight = (sum(table[rank][i] for rank in ranks) for i in range(3))
        nodes[name] = {"samples": int(samples), "loss": total / weight if weight else None}
    losses = [node["loss"] for node in nodes.values() if node["loss"] is not None]
    mean = sum(row[1] for row in table) / sum(row[2] for row in table)
    record["validate"] = {"nodes": nodes, "min": min(losses), "max": max(losses), "mean": mean}
    logger.info("%s", phases.validation(record))
    cluster.records.append(record)


def _score(task: Task) -> tuple[int, float, float]:
    job = task.job
    reseed(job.config.seed, "validation", job.ranks.rank)
    mine = job.ranks.share(torch.arange(_held_out(task)))
    updater = Updater(job, task.state, task, job.hardware.micro_batch_size)
    losses = list(updater.each_part(lambda part: task.loss("val", part), mine))
    return len(mine), sum(loss.total.item() for loss in losses), sum(loss.weight for loss in losses)


def _held_out(task: Task) -> int:
    """As many samples as each validation of the fit has used."""
    samples, size = task.samples("val"), task.job.hardware.batch_size
    limit = task.job.config.trainer.get("limit_val_batches") or 1.0
    batches = limit if isinstance(limit, int) else int(limit * math.ceil(samples / size))
    return min(samples, batches * size)


def _record(task: Task, cluster: Cluster) -> dict[str, Any]:
    """The first three phases so far, as result.json holds them."""
    totals = task.state.cluster
    nodes, seconds = totals.get("nodes", {}), totals.get("seconds", 0.0)
    facts = {n: {k: v for k, v in node.items() if k not in COUNTERS} for n, node in nodes.items()}
    return {
        "distribute": {"nodes": facts},
        "train": {
            "backend": cluster.backend,
            "divided_by": "speed" if cluster.members[0].weight is None else "weight",
            "seconds": seconds,
            "samples_per_second": sum(node["samples"] for node in nodes.values()) / (seconds or 1),
            "groups": totals.get("groups", []),
            "nodes": {name: _work_of(node) for name, node in nodes.items()},
        },
        "aggregate": cluster.sync.model_dump()
        | {key: totals.get(key, 0) for key in ("rounds", "exchanges")}
        | {"bytes_sent": sum(node["bytes_sent"] for node in nodes.values())},
    }


def _work_of(node: dict[str, Any]) -> dict[str, Any]:
    seconds = node["seconds"]
    return {key: node[key] for key in COUNTERS} | {
        "samples_per_second": node["samples"] / seconds if seconds else None,
        "utilisation": 1 - node["waiting_seconds"] / seconds if seconds else None,
    }
