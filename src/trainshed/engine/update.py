"""The one update: micro-batches, the sum over ranks, the finite check, the clip and the step."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from trainshed.config.errors import WHAT_TO_SHRINK, RunError
from trainshed.engine.job import Job
from trainshed.engine.randomness import reseed
from trainshed.engine.state import State
from trainshed.runs.events import HardwareChanged

logger = logging.getLogger(__name__)

T = TypeVar("T")
AUTOCAST = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}
MOST_SKIPS = 10
STEPS_BEFORE_SCALING_UP = 2000


class Loss(NamedTuple):
    """A sum and what it counts, so that parts of any size add up to the mean of the whole."""

    total: Tensor
    weight: float


class Outcome(NamedTuple):
    loss_sum: float
    weight: float
    grad_norm: float


@dataclass
class Updater:
    job: Job
    state: State
    module: nn.Module
    micro_batch_size: int
    backward: Callable[[Tensor], None] = Tensor.backward

    def __post_init__(self) -> None:
        ranks = self.job.ranks
        self._peers = ranks.island or ranks  # those who take each step together
        others = [member.precision for member in ranks.cluster.members] if ranks.cluster else []
        # Gradients that are summed must have one scale, so one node in fp16 makes all scale.
        self._scales = "16-mixed" in (self.job.hardware.precision, *others)
        self.samples = 0  # that this rank has learnt from
        self.calling = self.called = False  # this rank, and any rank, asks for a meeting
        norms = [m for m in self.module.modules() if getattr(m, "track_running_stats", False)]
        self._statistics = [buffer for norm in norms for buffer in norm.buffers()]

    def update(
        self, loss_of: Callable[[Tensor], Loss], indices: Tensor, optimizer: Optimizer
    ) -> Outcome | None:
        """One optimiser step on the mean loss of a global batch; None if that was not finite."""
        parameters = [p for group in optimizer.param_groups for p in group["params"]]
        statistics = [buffer.clone() for buffer in self._statistics]
        first_scale, mine = self.state.loss_scale, self.job.ranks.share(indices)
        while True:
            # The loss is a sum, which the batch size has scaled up already.
            scale = self.state.loss_scale / len(indices) if self._scales else 1.0
            *sums, short_here = self._accumulate(loss_of, mine, parameters, scale)
            gradients = _gradients(parameters)
            loss_sum, weight, short, calls = self._peers.sum_in_place(
                gradients, *sums, short_here, self.calling
            )
            self.called = bool(calls)
            if short:
                self._make_room(len(indices), len(mine) if short_here else 0)
            elif not weight and self.job.ranks.island:  # no sample of this batch is this node's
                return Outcome(0, 0, 0)
            else:
                norm = nn.utils.get_total_norm(gradients).item() / (scale * (weight or 1))
                if math.isfinite(norm) or not math.isfinite(loss_sum) or not self._scale_down():
                    break
            self._restore(statistics)
        if not math.isfinite(loss_sum + norm):
            self._restore(statistics)
            self.state.loss_scale = first_scale  # no scale helped, so the scale was not at fault
            self._skip()
            return None
        clip = min(1.0, (self.job.config.grad_clip or math.inf) / (norm + 1e-6))
        torch._foreach_mul_(gradients, clip / (scale * (weight or 1)))
        optimizer.step()
        self._count_good_step()
        self.samples += len(mine)
        return Outcome(loss_sum, weight, norm)

    def rehearse(self, loss_of: Callable[[Tensor], Loss], indices: Tensor) -> int:
        """The work of an update without its step, alone. Returns how many samples it got done."""
        parameters = list(self.module.parameters())
        if self._accumulate(loss_of, indices, parameters, 1)[2]:
            self.micro_batch_size = _halved(self.micro_batch_size)
            return 0
        return len(indices)

    def agree_on_statistics(self) -> None:
        """Batch norms see different samples on each rank, and the head's are the ones saved."""
        self.job.ranks.copy_from_head(self._statistics)

    def each_part(self, function: Callable[[Tensor], T], indices: Tensor) -> Iterator[T]:
        """Apply a function without gradients, in parts that fit in memory."""
        size, start = self.micro_batch_size, 0
        while start < len(indices):
            part = indices[start : start + size]
            with _catching_out_of_memory() as caught, torch.no_grad(), self._autocast():
                value = function(part)
            if caught:
                size = _halved(len(part))
            else:
                start += len(part)
                yield value

    def _accumulate(
        self,
        loss_of: Callable[[Tensor], Loss],
        mine: Tensor,
        parameters: list[nn.Parameter],
        scale: float,
    ) -> tuple[float, float, float]:
        """This rank's loss, its weight, and 1 if memory ran out."""
        for parameter in parameters:
            parameter.grad = None
        totals, weight = [], 0.0
        with _catching_out_of_memory() as caught:
            for part in mine.split(self.micro_batch_size) if len(mine) else ():
                with self._autocast():
                    loss = loss_of(part)
                self.backward(loss.total if scale == 1 else loss.total * scale)
                totals.append(loss.total.detach())
                weight += loss.weight
        return sum(total.item() for total in totals), weight, float(bool(caught))

    def _autocast(self) -> AbstractContextManager[object]:
        dtype = AUTOCAST.get(self.job.hardware.precision)
        return torch.autocast(self.job.device.type, dtype, enabled=dtype is not None)

    def _restore(self, statistics: list[Tensor]) -> None:
        for buffer, saved in zip(self._statistics, statistics, strict=True):
            buffer.copy_(saved)

    def _make_room(self, batch: int, too_many: int) -> None:
        """The ranks of one machine keep one micro-batch size; in a cluster each has its own."""
        if not self.job.ranks.cluster:
            self._halve(math.ceil(batch / self.job.ranks.size))
        elif too_many:
            self._halve(too_many)

    def _halve(self, share: int) -> None:
        self.micro_batch_size = _halved(min(self.micro_batch_size, share))
        self.job.emit(HardwareChanged({"micro_batch_size": self.micro_batch_size}))
        logger.warning(
            "Out of memory at step %d. Redoing it in micro-batches of %d; the batch stays %d.",
            self.state.step + 1,
            self.micro_batch_size,
            self.job.hardware.batch_size,
        )
        # As a resumed run would, which starts this step with the smaller size.
        reseed(self.job.config.seed, self.state.step, self.job.ranks.rank)

    def _scale_down(self) -> bool:
        """After gradients overflowed in fp16: whether a smaller scale is left to try."""
        if not self._scales or self.state.loss_scale <= 1:
            return False
        self.state.loss_scale, self.state.steps_at_scale = self.state.loss_scale / 2, 0
        return True

    def _skip(self) -> None:
        self.state.skipped += 1
        self.state.skipped_in_a_row += 1
        step, skipped = self.state.step + 1, self.state.skipped_in_a_row
        if skipped >= MOST_SKIPS:
            raise not_finite(f"from step {max(1, step - skipped + 1)} to step {step}")
        if self.state.skipped >= MOST_SKIPS and self.state.skipped > self.state.updates:
            raise not_finite(f"in most updates up to step {step}")
        logger.warning("The loss or its gradient is not finite at step %d; skipping it.", step)

    def _count_good_step(self) -> None:
        self.state.updates += 1
        self.state.skipped_in_a_row = 0
        if self._scales:
            self.state.steps_at_scale += 1
            if self.state.steps_at_scale >= STEPS_BEFORE_SCALING_UP:
                self.state.loss_scale, self.state.steps_at_scale = self.state.loss_scale * 2, 0


def _gradients(parameters: list[nn.Parameter]) -> list[Tensor]:
    """An unused parameter gets zeros, so that all ranks step alike."""
    gradients = []
    for parameter in parameters:
        if parameter.grad is None:
            parameter.grad = torch.zeros_like(parameter)
        gradients.append(parameter.grad)
    return gradients


def not_finite(when: str) -> RunError:
    return RunError(
        f"The loss was NaN or infinite {when}. No such value reached a checkpoint. "
        "Start a new run with a lower lr or hardware.precision=32-true, or look at the data."
    )


def _halved(size: int) -> int:
    if size == 1:
        raise RunError(f"Out of memory with a micro-batch of one sample. {WHAT_TO_SHRINK}")
    return math.ceil(size / 2)


@contextmanager
def _catching_out_of_memory() -> Iterator[list[bool]]:
    """Yields a list that is true afterwards if memory ran out."""
    caught: list[bool] = []
    try:
        yield caught
    except RuntimeError as error:
        signs = ("out of memory", "can't allocate memory", "_ALLOC_FAILED")
        if not (isinstance(error, torch.OutOfMemoryError) or any(s in str(error) for s in signs)):
            raise
        caught.append(True)
