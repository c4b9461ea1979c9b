"""What `auto` means on a CPU, once the network is known: its micro-batch and its precision."""

import json
import logging
import math
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

import torch
from filelock import FileLock
from torch import Tensor

from trainshed.engine.memory import catching_out_of_memory
from trainshed.engine.randomness import derive, reseed
from trainshed.engine.task import Task
from trainshed.engine.update import Updater
from trainshed.files.atomic import write_json
from trainshed.runs.events import HardwareChanged
from trainshed.runs.outputs import cache_folder

logger = logging.getLogger(__name__)

# Of activations, for each thread. Above it a layer's tensors outgrow the cache; far below it the
# cost of each call shows. It is a constant, so that the bits of a run do not depend on a timing.
BYTES_AT_ONCE = 96 << 20
LEAST_PARTS = 4  # a batch that would make fewer is faster whole
BYTES_WORTH_A_TRIAL = 48 << 20  # a smaller step has no large products for bf16 to speed up
LEAST_GAIN, MOST_ERROR = 1.25, 0.02


def tune(task: Task) -> None:
    """Change the task's hardware where `auto` leaves the choice open, and record the change."""
    job = task.job
    if torch.device(job.device).type != "cpu" or not task.uniform:
        return
    hardware, sample = job.hardware, _bytes_a_sample(task)
    size, precision = hardware.micro_batch_size, hardware.precision
    if job.config.asked_sizes[1] == "auto":
        # In equal parts. A resumed run's size fits already, and stays.
        parts = math.ceil(size / max(1, BYTES_AT_ONCE * hardware.threads // sample))
        size = math.ceil(size / parts) if parts >= LEAST_PARTS else size
    if job.config.hardware.precision == "auto":
        if job.ranks.size > 1 or not has_bf16():
            precision = "32-true"
        elif not task.state.step and size * sample >= BYTES_WORTH_A_TRIAL:
            precision = "bf16-mixed" if _bf16_pays(task, size, sample) else "32-true"
    changes: dict[str, Any] = {"micro_batch_size": size, "precision": precision}
    if (tuned := hardware.model_copy(update=changes)) != hardware:
        logger.info("For speed on this CPU: micro-batches of %d, in %s.", size, precision)
        task.job = replace(job, hardware=tuned)
        job.emit(HardwareChanged(changes))


def has_bf16() -> bool:
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


def _bytes_a_sample(task: Task) -> int:
    """What autograd keeps for one more sample."""
    with _leaving_no_trace(task), catching_out_of_memory():
        return max(1, (_bytes_kept(task, 4) - _bytes_kept(task, 2)) // 2)
    return sys.maxsize


def _bytes_kept(task: Task, samples: int) -> int:
    kept: dict[int, torch.UntypedStorage] = {}

    def keep(tensor: Tensor) -> None:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda nothing: nothing):
        task.loss("train", torch.zeros(samples, dtype=torch.long))
    return sum(storage.nbytes() for storage in kept.values())


@contextmanager
def _leaving_no_trace(task: Task) -> Iterator[None]:
    """A forward pass may move batch statistics."""
    buffers = [each.clone() for each in task.buffers()]
    yield
    for buffer, saved in zip(task.buffers(), buffers, strict=True):
        buffer.copy_(saved)


def _bf16_pays(task: Task, size: int, sample: int) -> bool:
    """The answer is kept, so that runs of one shape on one machine agree."""
    job = task.job
    shapes = [tuple(each.shape) for each in task.parameters()]
    model = job.config.model and job.config.model.class_path
    key = derive(model, shapes, sample, size, job.hardware.threads, _processor())
    path = cache_folder() / "precision" / f"{key:08x}.json"
    with ExitStack() as held:
        with suppress(OSError):  # a cache that fails must not cost the run
            path.parent.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(path.with_suffix(".lock")))
        with suppress(OSError, ValueError, KeyError, TypeError):  # missing or damaged
            return _pays(json.loads(path.read_text()))
        found = _compare(task, size)
        with suppress(OSError):
            write_json(path, found)
        return _pays(found)


def _pays(found: dict[str, float]) -> bool:
    return found["gain"] >= LEAST_GAIN and found["error"] <= MOST_ERROR


def _compare(task: Task, size: int) -> dict[str, float]:
    """How many times as fast bf16 is, and how far its gradient is from the true one."""
    with _leaving_no_trace(task):
        slow, true = _rehearse(task, size, "32-true")
        fast, rounded = _rehearse(task, size, "bf16-mixed")
    error = ((rounded - true).norm() / true.norm()).nan_to_num(1, 1).item()
    return {"gain": slow / fast, "error": error}


def _rehearse(task: Task, size: int, precision: str) -> tuple[float, Tensor]:
    job = replace(task.job, hardware=task.job.hardware.model_copy(update={"precision": precision}))
    updater, seconds = Updater(job, task.state, task, size), []
    indices = torch.linspace(0, task.samples("train") - 1, size).long()
    for _ in range(3):
        reseed("trial")  # the same dropout
        began = time.process_time()  # another program on the core must not decide
        updater.rehearse(lambda part: task.loss("train", part), indices)
        seconds.append(time.process_time() - began)
    gradients = [each.grad.flatten() for each in task.parameters() if each.grad is not None]
    return statistics.median(seconds), torch.cat(gradients or [torch.zeros(1)])


def _processor() -> str:
    return f"{torch.__version__} {torch.cpu.get_capabilities().get('cpu_name')}"
