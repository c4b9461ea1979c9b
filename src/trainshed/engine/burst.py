"""The update of update.py, for many tiny batches in a row.

On a small network, autograd and the optimiser's loop over parameters cost several times the
arithmetic. So the task writes the gradient itself, and AdamW steps on one flat copy of the weights.
The optimiser holds the state between bursts, so checkpoints and schedules see no difference.

The task writes in what NumPy and torch have in common. A CPU runs that as NumPy, whose calls cost a
third of torch's, on the same memory.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from trainshed.contract.workload import Job
from trainshed.engine.graphs import Replayed, uses_graphs
from trainshed.engine.step_stats import Tally, failed
from trainshed.engine.update import queues_work

Array = Any  # of `Burst.xp`: an ndarray or a Tensor


class Burst:
    """`differentiate(*batch)` reads `weights`, overwrites `gradients`, and returns the summed loss.

    It works in full precision, takes each batch whole, and must not make the host wait.
    """

    def __init__(
        self, job: Job, parameters: list[nn.Parameter], differentiate: Callable[..., Array]
    ) -> None:
        self.job, self._differentiate = job, differentiate
        self.xp: Any = torch if queues_work(torch.device(job.device)) else np
        # The optimiser's two groups, with and without decay, are each one stretch.
        self._parameters: list[Tensor] = sorted(parameters, key=lambda each: each.ndim <= 1)
        sizes = [each.numel() for each in self._parameters]
        flat = torch.empty(4, sum(sizes), device=job.device)
        if not parameters[0].is_meta:  # then the model is only being measured; see allocation.py
            flat.zero_()
        self._weights, gradients, self._means, self._squares = (
            dict(
                zip(self._parameters, map(_shaped, row.split(sizes), self._parameters), strict=True)
            )
            for row in flat
        )
        self.weights, self.gradients = (
            {p: self.array(part) for p, part in each.items()} for each in (self._weights, gradients)
        )
        decayed = sum(each.numel() for each in parameters if each.ndim > 1)
        self._stretches = [[[row] for row in part] for part in flat.tensor_split([decayed], 1)]
        self._gradient = flat[1]
        self._steps, self._divisor, *self._rates = torch.ones(4, device=job.device)
        self._update = Replayed(self._on_device) if uses_graphs(job) else self._on_device

    def array(self, tensor: Tensor) -> Array:
        return tensor.numpy() if self.xp is np else tensor

    @contextmanager
    def open(self, optimizer: Optimizer) -> Iterator[None]:
        """Inside, `weights` are current and `run` moves them. The parameters follow at the end."""
        with torch.no_grad(), np.errstate(all="ignore"):  # the tally reports what is not finite
            self._take_from(optimizer)
            with torch.inference_mode() if self.xp is np else nullcontext():  # calls cost less
                yield
            ours, theirs = self._ours_and_theirs(optimizer)
            torch._foreach_copy_(theirs, ours)

    def run(self, columns: Sequence[Tensor], tally: Tally) -> None:
        """One update for each `batch_size` rows of the columns."""
        size, arrays = self.job.hardware.batch_size, list(map(self.array, columns))
        batches = [[x[at : at + size] for x in arrays] for at in range(0, len(arrays[0]), size)]
        if self.xp is np:
            figures = torch.tensor([self._on_host(*batch) for batch in batches])
        else:
            figures = torch.stack([x for batch in batches for x in self._update(*batch)])
        tally.add(figures.view(-1, 2), [len(batch[0]) for batch in batches])

    def _on_host(self, *batch: Array) -> tuple[float, float]:
        """The loss and its gradient's norm."""
        count, ranks, gradient = len(batch[0]), self.job.ranks, self._gradient.numpy()
        if ranks.size > 1:
            batch = tuple(ranks.share(torch.from_numpy(x)).numpy() for x in batch)
        (loss,) = ranks.sum_in_place([self._gradient], float(self._differentiate(*batch)))
        if math.isfinite(loss + (norm := math.sqrt(gradient @ gradient))):
            self._divisor.numpy()[()] = max(norm / (self.job.config.grad_clip or math.inf), count)
            self._steps.numpy()[()] += 1
            self._adamw(self._divisor, None)
        return loss, norm

    def _on_device(self, *batch: Tensor) -> tuple[Tensor, Tensor]:
        """The same, without reading a value."""
        count, ranks = len(batch[0]), self.job.ranks
        loss = self._differentiate(*map(ranks.share, batch))
        ranks.sum_in_place([self._gradient, loss])
        norm = torch.linalg.vector_norm(self._gradient)
        self._steps += 1 - (skip := failed(loss + norm))
        self._adamw((norm / (self.job.config.grad_clip or math.inf)).clamp_(min=count), skip)
        return loss, norm

    def _adamw(self, divisor: Tensor, skip: Tensor | None) -> None:
        for stretch, rate, group in zip(self._stretches, self._rates, self._groups, strict=True):
            weights, gradients, means, squares = stretch
            torch._fused_adamw_(
                weights,
                gradients,
                means,
                squares,
                [],
                [self._steps],
                lr=rate,
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                weight_decay=group["weight_decay"],
                eps=group["eps"],
                amsgrad=False,
                maximize=False,
                grad_scale=divisor,
                found_inf=skip,
            )

    def _take_from(self, optimizer: Optimizer) -> None:
        self._groups = optimizer.param_groups
        for rate, group in zip(self._rates, self._groups, strict=True):
            rate.fill_(group["lr"])  # a tensor, so that a CUDA graph sees it change
        for each in self._parameters:
            if not optimizer.state[each]:
                zeros = {name: torch.zeros_like(each) for name in ("exp_avg", "exp_avg_sq")}
                optimizer.state[each] = {"step": each.new_zeros(())} | zeros
        torch._foreach_copy_(*self._ours_and_theirs(optimizer))

    def _ours_and_theirs(self, optimizer: Optimizer) -> tuple[list[Tensor], list[Tensor]]:
        ours, theirs = [], []
        for each in self._parameters:
            state = optimizer.state[each]
            ours += [self._weights[each], self._means[each], self._squares[each], self._steps]
            theirs += [each, state["exp_avg"], state["exp_avg_sq"], state["step"]]
        return ours, theirs


def _shaped(part: Tensor, like: Tensor) -> Tensor:
    """A matrix is stored by columns, which makes the product of a linear layer faster."""
    return part.view(like.shape[::-1]).t()
