"""The one update: micro-batches, the sum over ranks, the finite check, the clip and the step."""

import logging
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.amp import GradScaler
from torch.optim import Optimizer

from trainshed.contract.workload import Job
from trainshed.engine.memory import catching_out_of_memory, halved
from trainshed.engine.randomness import reseed
from trainshed.engine.ranks import Backward, torch_ranks
from trainshed.engine.state import State
from trainshed.engine.step_stats import STEPS_TO_TRUST_A_SCALE, StepStats, is_not_finite
from trainshed.runs.events import HardwareChanged

logger = logging.getLogger(__name__)

AUTOCAST = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}
STEPS_BEFORE_SCALING_UP = 2000
NEVER = 2**31 - 1


class Loss(NamedTuple):
    """A sum and what it counts, so that parts of any size add up to the mean of the whole."""

    total: Tensor
    weight: float


def sum_of(losses: list[Loss]) -> tuple[float, float]:
    return sum(loss.total.item() for loss in losses), sum(loss.weight for loss in losses)


class SkippingOptimizer(Optimizer):
    """It can refuse a step on the device. Of torch's own, GradScaler has the fused ones do so."""

    skip: Tensor | None = None  # 1.0: the next step must change nothing


class Updater:
    def __init__(
        self,
        job: Job,
        state: State,
        module: nn.Module,
        backward: Callable[[Tensor], None] = Tensor.backward,
        before_step: Callable[[Optimizer], None] = lambda _: None,
    ) -> None:
        self.job, self.state, self.ranks = job, state, torch_ranks(job)
        self.backward, self.before_step = backward, before_step
        self.micro_batch_size = job.hardware.micro_batch_size
        self.stats = StepStats(state)
        self.samples = 0  # that this rank has learnt from
        norms = [m for m in module.modules() if getattr(m, "track_running_stats", False)]
        self._statistics = [buffer for norm in norms for buffer in norm.buffers()]

        kind, self._one = self.ranks.device.type, torch.ones((), device=self.ranks.device)
        # GradScaler refuses 16-bit gradients, so such weights are stepped plainly, with no scale.
        self._plain = any(p.requires_grad and p.element_size() < 4 for p in module.parameters())
        in_fp16 = job.hardware.precision == "16-mixed" or self.ranks.peer_in_fp16
        self._scales = in_fp16 and not self._plain
        # `_scale_up` raises the scale, since the host must know of it to redo an overflow.
        self._scaler = GradScaler(kind, state.loss_scale, 2, 0.5, NEVER, enabled=self._scales)
        # This one divides all gradients at once, and has the device skip a step that is not finite.
        self._stepper = GradScaler(kind)
        for scaler in (self._scaler, self._stepper):
            scaler.scale(self._one)  # `update` may only follow a call of `scale`

    @property
    def runs_ahead(self) -> bool:
        """Whether the host may queue the next step without reading this one's figures.

        Ranks must agree on memory at each step, and an overflow at a new loss scale is redone.
        """
        proven = not self._scales or self.state.steps_at_scale >= STEPS_TO_TRUST_A_SCALE
        return (
            queues_work(self.ranks.device) and self.ranks.size == 1 and proven and not self._plain
        )

    def update(
        self, loss_of: Callable[[Tensor], Loss], indices: Tensor, optimizer: Optimizer
    ) -> None:
        """One optimiser step on the mean loss of a global batch, unless that is not finite."""
        parameters = [p for group in optimizer.param_groups for p in group["params"]]
        statistics = [buffer.clone() for buffer in self._statistics]
        self._scale_up()
        ahead, first_scale, mine = self.runs_ahead, self._scale(), self.ranks.share(indices)
        # The loss is a sum, which would overflow fp16 sooner than the mean.
        shrink = len(indices) if self._scales else 1
        while True:
            own = self.accumulate(loss_of, mine, parameters, shrink)
            gradients = _gradients(parameters)
            if not (summed := self.ranks.sum_gradients(gradients, own)):
                return
            if summed.out_of_memory:
                self._halve_micro_batch(self.ranks.samples_that_did_not_fit(indices, own))
            else:
                scale_fell = self._unscale(optimizer, summed.loss)
                if ahead or not scale_fell:
                    break
                self.state.steps_at_scale = 0
            self._restore(statistics)
        norm = nn.utils.get_total_norm(gradients) * shrink
        self.stats.add(torch.stack([summed.loss, norm])[None], [summed.weight])
        skip = is_not_finite(summed.loss + norm)
        if not ahead and skip:
            self._restore(statistics)
            self._scaler.update(first_scale)  # no scale helped, so the scale was not at fault
            return
        # One division makes the sum a mean, and clips it.
        divisor = (norm / (self.job.config.grad_clip or math.inf)).clamp(min=summed.weight or 1)
        if ahead:
            gradients[0].masked_fill_(skip.bool(), math.nan)  # GradScaler sees only the gradients
            pairs = zip(statistics, self._statistics, strict=True)
            self._restore([torch.where(skip.bool(), old, new) for old, new in pairs])
        self._step(optimizer, gradients, divisor / shrink, skip if ahead else None)
        self.samples += len(mine)

    def accumulate(
        self,
        loss_of: Callable[[Tensor], Loss],
        mine: Tensor,
        parameters: list[nn.Parameter],
        shrink: int = 1,
    ) -> Backward:
        """Set the gradients to those of this rank's samples, a micro-batch at a time."""
        for parameter in parameters:
            parameter.grad = None
        total, weight = torch.zeros_like(self._one), 0.0
        with catching_out_of_memory() as caught:
            for part in mine.split(self.micro_batch_size) if len(mine) else ():
                with autocast(self.job):
                    loss = loss_of(part)
                self.backward(
                    self._scaler.scale(loss.total / shrink) if self._scales else loss.total
                )
                total += loss.total.detach()
                weight += loss.weight
        return Backward(total, weight, bool(caught))

    def flush(self) -> None:
        """Bring the state up to date. On a GPU this waits for all the work that was queued."""
        self.stats.flush()
        if self._scales:
            self.state.loss_scale = self._scaler.get_scale()

    def agree_on_statistics(self) -> None:
        """Batch norms see different samples on each rank, and the head's are the ones saved."""
        self.ranks.copy_from_head(self._statistics)

    def _step(
        self, optimizer: Optimizer, gradients: list[Tensor], divisor: Tensor, skip: Tensor | None
    ) -> None:
        if self._plain:
            for gradient in gradients:
                gradient.mul_(1 / divisor)
        else:
            self._stepper.update(divisor)
            self._stepper.unscale_(optimizer)
        self.before_step(optimizer)
        if isinstance(optimizer, SkippingOptimizer):
            optimizer.skip = skip
            optimizer.step()
        elif skip is None:
            optimizer.step()
        else:
            self._stepper.step(optimizer)

    def _restore(self, statistics: list[Tensor]) -> None:
        for buffer, saved in zip(self._statistics, statistics, strict=True):
            buffer.copy_(saved)

    def _halve_micro_batch(self, too_many: int) -> None:
        if not too_many:
            return
        self.micro_batch_size = halved(min(self.micro_batch_size, too_many))
        self.job.emit(HardwareChanged({"micro_batch_size": self.micro_batch_size}))
        logger.warning(
            "Out of memory at step %d. Redoing it in micro-batches of %d; the batch stays %d.",
            self.state.step + 1,
            self.micro_batch_size,
            self.job.hardware.batch_size,
        )
        # As a resumed run would, which starts this step with the smaller size.
        reseed(self.job.config.seed, self.state.step, self.ranks.rank)

    def _scale(self) -> Tensor:
        """`get_scale` would wait for the device."""
        return self._scaler.scale(self._one)

    def _unscale(self, optimizer: Optimizer, loss: Tensor) -> Tensor | bool:
        """Take the loss scale off the gradients. Returns whether an overflow has lowered it."""
        if not self._scales:
            return False
        before = self._scale()
        self._scaler.unscale_(optimizer)
        self._scaler.update()
        # A loss that is NaN itself is no fault of the scale's.
        after = torch.where(loss.isfinite(), self._scale().clamp(min=1), before)
        self._scaler.update(after)
        return after < before

    def _scale_up(self) -> None:
        state = self.state
        if self._scales and state.steps_at_scale + self.stats.unread >= STEPS_BEFORE_SCALING_UP:
            self.flush()  # the step must not depend on when a checkpoint last read the figures
            if state.steps_at_scale >= STEPS_BEFORE_SCALING_UP:
                self._scaler.update(2 * self._scale())
                state.steps_at_scale = 0


def autocast(job: Job) -> torch.autocast:
    dtype = AUTOCAST.get(job.hardware.precision)
    return torch.autocast(torch_ranks(job).device.type, dtype, dtype is not None)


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
