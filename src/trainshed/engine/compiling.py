"""What makes training faster but scoring less exact or slower to start: TF32 and compilation."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn
from torch.backends import cudnn

from trainshed.contract.workload import Job
from trainshed.engine.graphs import graphed, uses_graphs
from trainshed.engine.task import Task

logger = logging.getLogger(__name__)


@contextmanager
def accelerated(task: Task) -> Iterator[None]:
    """Only inside the block, so that the test split is scored as the saved model would score it."""
    hardware = task.job.hardware
    with ExitStack() as undo:
        has_tf32 = hardware.gpus and all(gpu.capability >= (8, 0) for gpu in hardware.gpus)
        if has_tf32 and hardware.precision != "32-true":
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            undo.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
            torch.set_float32_matmul_precision("high")
            cudnn.allow_tf32 = True
        if task.job.config.hardware.compile:
            for network in task.children():
                if any(each.requires_grad for each in network.parameters()):
                    network.forward = _Compiled(network, task.job)
                    undo.callback(delattr, network, "forward")
        yield


class _Compiled:
    """A network's forward: compiled when it trains, and as written otherwise."""

    def __init__(self, network: nn.Module, job: Job) -> None:
        self._network, self._plain = network, network.forward
        self._fast: Callable[..., Any] = self._plain
        if not getattr(network, "launch_bound", False):
            self._fast = torch.compile(self._plain)
        elif uses_graphs(job):  # the compiler would unroll its loop, for minutes
            self._fast = graphed(network, job.hardware.micro_batch_size)

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        if not (self._network.training and torch.is_grad_enabled()):
            return self._plain(*inputs, **named)
        try:
            return self._fast(*inputs, **named)
        except torch._dynamo.exc.TorchDynamoException as error:
            cause = str(getattr(error, "inner_exception", error)).strip().partition("\n")[0]
            logger.warning("hardware.compile failed (%s). Training on without it.", cause)
            self._fast = self._plain
            return self._plain(*inputs, **named)
