"""The one update: micro-batches, the sum over ranks, the finite check, the clip and the step."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from trainshed.contract.workload import Job
from trainshed.engine.memory import catching_out_of_memory, halved
from trainshed.engine.randomness import reseed
from trainshed.engine.state import State
from trainshed.engine.step_stats import STEPS_TO_TRUST_A_SCALE, Tally, failed
from trainshed.runs.events import HardwareChanged

logger = logging.getLogger(__name__)

T = TypeVar("T")
AUTOCAST = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}
STEPS_BEFORE_SCALING_UP = 2000


class Loss(NamedTuple):
    """A sum and what it counts, so that parts of any size add up to the mean of the whole."""

    total: Tensor
    weight: float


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
        self.tally = Tally(self.state)
        self.samples = 0  # that this rank has learnt from
        self.calling = self.called = False  # this rank, and any rank, asks for a meeting
        norms = [m for m in self.module.modules() if getattr(m, "track_running_stats", False)]
        self._statistics = [buffer for norm in norms for buffer in norm.buffers()]

    @property
    def runs_ahead(self) -> bool:
        """Whether the host may queue the next step without reading this one's figures.

        Ranks must agree on memory at each step, and an overflow at a new loss scale is redone.
        """
        proven = not self._scales or self.state.steps_at_scale >= STEPS_TO_TRUST_A_SCALE
        return queues_work(torch.device(self.job.device)) and self.job.ranks.size == 1 and proven

    def update(
        self, loss_of: Callable[[Tensor], Loss], indices: Tensor, optimizer: Optimizer
    ) -> None:
        """One optimiser step on the mean loss of a global batch, unless that is not finite."""
        parameters = [p for group in optimizer.param_groups for p in group["params"]]
        statistics = [buffer.clone() for buffer in self._statistics]
        self._scale_up()
        first_scale, mine = self.state.loss_scale, self.job.ranks.share(indices)
        ahead = self.runs_ahead and getattr(optimizer, "_step_supports_amp_scaling", False)
        while True:
            scale = self._scale(len(indices))
            here = self._accumulate(loss_of, mine, parameters, scale)
            gradients = _gradients(parameters)
            total, weight, short = self._sum_over_peers(gradients, *here)
            if short:
                self._make_room(len(indices), len(mine) if here[2] else 0)
            elif not weight and self.job.ranks.island:  # no sample of this batch is this node's
                return
            else:
                norm = nn.utils.get_total_norm(gradients) / scale
                if ahead or norm.isfinite() or not total.isfinite() or not self._scale_down():
                    break
            self._restore(statistics)
        self.tally.add(torch.stack([total, norm])[None], [weight])
        skip = failed(total + norm)
        if not ahead and skip:
            self._restore(statistics)
            self.state.loss_scale = first_scale  # no scale helped, so the scale was not at fault
            return
        if ahead and self._scales:
            self._back_off(skip - failed(total))
        # One division makes the sum a mean, and clips it.
        divisor = (norm / (self.job.config.grad_clip or math.inf)).clamp(min=weight or 1)
        torch._foreach_mul_(gradients, 1 / (scale * divisor))
        self._step(optimizer, skip if ahead else None, statistics)
        self.samples += len(mine)

    def rehearse(self, loss_of: Callable[[Tensor], Loss], indices: Tensor) -> int:
        """The work of an update without its step, alone. Returns how many samples it got done."""
        parameters = list(self.module.parameters())
        total, _, short = self._accumulate(loss_of, indices, parameters, 1.0)
        if short:
            self.micro_batch_size = halved(self.micro_batch_size)
            return 0
        total.item()  # callers time this, so a GPU must have finished
        return len(indices)

    def agree_on_statistics(self) -> None:
        """Batch norms see different samples on each rank, and the head's are the ones saved."""
        self.job.ranks.copy_from_head(self._statistics)

    def each_part(self, function: Callable[[Tensor], T], indices: Tensor) -> Iterator[T]:
        """Apply a function without gradients, in parts that fit in memory."""
        size, start = self.micro_batch_size, 0
        while start < len(indices):
            part = indices[start : start + size]
            with catching_out_of_memory() as caught, torch.no_grad(), self._autocast():
                value = function(part)
            if caught:
                size = halved(len(part))
            else:
                start += len(part)
                yield value

    def _accumulate(
        self,
        loss_of: Callable[[Tensor], Loss],
        mine: Tensor,
        parameters: list[nn.Parameter],
        scale: Tensor | float,
    ) -> tuple[Tensor, float, bool]:
        """This rank's loss, its weight, and whether memory ran out."""
        for parameter in parameters:
            parameter.grad = None
        total, weight = torch.zeros((), device=self.job.device), 0.0
        with catching_out_of_memory() as caught:
            for part in mine.split(self.micro_batch_size) if len(mine) else ():
                with self._autocast():
                    loss = loss_of(part)
                self.backward(loss.total * scale if self._scales else loss.total)
                total += loss.total.detach()
                weight += loss.weight
        return total, weight, bool(caught)

    def _sum_over_peers(
        self, gradients: list[Tensor], total: Tensor, weight: float, short: bool
    ) -> tuple[Tensor, float, bool]:
        if self._peers.size == 1:
            self.called = self.calling
            return total, weight, short
        loss, weight, shorts, calls = self._peers.sum_in_place(
            gradients, total.item(), weight, short, self.calling
        )
        self.called = bool(calls)
        return total.new_tensor(loss), weight, bool(shorts)

    def _step(self, optimizer: Optimizer, skip: Tensor | None, statistics: list[Tensor]) -> None:
        """With `skip`, the device decides whether the step counts."""
        plain = getattr(optimizer, "optimizer", optimizer)  # inside Lightning's wrapper
        plain.found_inf = skip  # type: ignore[union-attr]
        optimizer.step()
        if skip is not None:
            pairs = zip(statistics, self._statistics, strict=True)
            self._restore([torch.where(skip.bool(), old, new) for old, new in pairs])

    def _autocast(self) -> AbstractContextManager[object]:
        dtype = AUTOCAST.get(self.job.hardware.precision)
        return torch.autocast(torch.device(self.job.device).type, dtype, dtype is not None)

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
        self.micro_batch_size = halved(min(self.micro_batch_size, share))
        self.job.emit(HardwareChanged({"micro_batch_size": self.micro_batch_size}))
        logger.warning(
            "Out of memory at step %d. Redoing it in micro-batches of %d; the batch stays %d.",
            self.state.step + 1,
            self.micro_batch_size,
            self.job.hardware.batch_size,
        )
        # As a resumed run would, which starts this step with the smaller size.
        reseed(self.job.config.seed, self.state.step, self.job.ranks.rank)

    def _scale(self, samples: int) -> Tensor | float:
        """The loss is a sum, which the number of samples has scaled up already."""
        if not self._scales:
            return 1.0
        if self.tally.backoff is None:
            self.tally.backoff = torch.ones((), device=self.job.device)
        return self.tally.backoff * (self.state.loss_scale / samples)

    def _back_off(self, overflowed: Tensor) -> None:
        """The device halves the scale itself, or each step until the next reading might be lost."""
        assert self.tally.backoff is not None
        self.tally.backoff.div_(1 + overflowed).clamp_(min=1 / self.state.loss_scale)

    def _scale_down(self) -> bool:
        """After gradients overflowed in fp16: whether a smaller scale is left to try."""
        if not self._scales or self.state.loss_scale <= 1:
            return False
        self.state.loss_scale, self.state.steps_at_scale = self.state.loss_scale / 2, 0
        return True

    def _scale_up(self) -> None:
        state = self.state
        if self._scales and state.steps_at_scale + self.tally.unread >= STEPS_BEFORE_SCALING_UP:
            self.tally.settle()  # the step must not depend on when a checkpoint last read them
            if state.steps_at_scale >= STEPS_BEFORE_SCALING_UP:
                state.loss_scale, state.steps_at_scale = state.loss_scale * 2, 0


def queues_work(device: torch.device) -> bool:
    """Whether reading a tensor makes the host wait."""
    return device.type != "cpu"


def _gradients(parameters: list[nn.Parameter]) -> list[Tensor]:
    """An unused parameter gets zeros, so that all ranks step alike."""
    gradients = []
    for parameter in parameters:
        if parameter.grad is None:
            parameter.grad = torch.zeros_like(parameter)
        gradients.append(parameter.grad)
    return gradients
