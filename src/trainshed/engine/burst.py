"""The update of update.py, for many tiny batches in a row.

On a small network, autograd and the optimiser's loop over parameters cost several times the
arithmetic. So the task writes the gradient itself, and AdamW steps on one flat copy of the weights.
The optimiser holds the state between bursts, so checkpoints and schedules see no difference.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from trainshed.engine.graphs import Replayed, uses_graphs
from trainshed.engine.job import Job
from trainshed.engine.tally import Tally, failed
from trainshed.engine.update import queues_work


class Burst:
    """`differentiate(*batch)` reads `weights`, overwrites `gradients`, and returns the summed loss.

    It works in full precision, takes each batch whole, and must not make the host wait.
    """

    def __init__(
        self, job: Job, parameters: list[nn.Parameter], differentiate: Callable[..., Tensor]
    ) -> None:
        self.job, self._differentiate = job, differentiate
        # The optimiser's two groups, with and without decay, are each one stretch.
        self._parameters = sorted(parameters, key=lambda each: each.ndim <= 1)
        sizes = [each.numel() for each in self._parameters]
        flat = torch.zeros(4, sum(sizes), device=job.device)
        self.weights, self.gradients, self._means, self._squares = (
            {p: part.view_as(p) for p, part in zip(self._parameters, row.split(sizes), strict=True)}
            for row in flat
        )
        decayed = sum(each.numel() for each in parameters if each.ndim > 1)
        self._stretches = [[[row] for row in part] for part in flat.tensor_split([decayed], 1)]
        self._gradient = flat[1]
        self._steps, self._one, self._divisor, *self._rates = torch.ones(5, device=job.device)
        self._on_device = queues_work(job.device)
        self._update = Replayed(self._step) if uses_graphs(job) else self._step

    def run(self, columns: Sequence[Tensor], optimizer: Optimizer, tally: Tally) -> None:
        """One update for each `batch_size` rows of the columns."""
        self._take_from(optimizer)
        size, figures = self.job.hardware.batch_size, list[Tensor]()
        with torch.inference_mode(self.job.device.type == "cpu"):  # each call costs less
            batches = list(zip(*(column.split(size) for column in columns), strict=True))
            for batch in batches:
                figures += self._update(*batch)
        tally.add(torch.stack(figures).view(-1, 2), [len(batch[0]) for batch in batches])
        self._give_to(optimizer)

    def _step(self, *batch: Tensor) -> tuple[Tensor, Tensor]:
        count, ranks = batch[0].shape[0], self.job.ranks
        loss = self._differentiate(*map(ranks.share, batch))
        ranks.sum_in_place([self._gradient, loss])
        norm, clip = torch.linalg.vector_norm(self._gradient), self.job.config.grad_clip or math.inf
        if self._on_device:
            skip = failed(loss + norm)
            self._adamw((norm / clip).clamp_(min=count), skip)
        elif math.isfinite(loss.item() + (size := norm.item())):  # numbers are much cheaper
            self._adamw(self._divisor.fill_(max(size / clip, count)), None)
        return loss, norm

    def _adamw(self, divisor: Tensor, skip: Tensor | None) -> None:
        self._steps.add_(self._one if skip is None else 1 - skip)
        for stretch, rate, group in zip(self._stretches, self._rates, self._groups, strict=True):
            torch._fused_adamw_(
                *stretch,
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

    @torch.no_grad()
    def _take_from(self, optimizer: Optimizer) -> None:
        self._groups = optimizer.param_groups
        for rate, group in zip(self._rates, self._groups, strict=True):
            rate.fill_(group["lr"])  # a tensor, so that a CUDA graph sees it change
        for each in self._parameters:
            if not optimizer.state[each]:
                zeros = {name: torch.zeros_like(each) for name in ("exp_avg", "exp_avg_sq")}
                optimizer.state[each] = {"step": each.new_zeros(())} | zeros
        torch._foreach_copy_(*self._ours_and_theirs(optimizer))

    @torch.no_grad()
    def _give_to(self, optimizer: Optimizer) -> None:
        ours, theirs = self._ours_and_theirs(optimizer)
        torch._foreach_copy_(theirs, ours)

    def _ours_and_theirs(self, optimizer: Optimizer) -> tuple[list[Tensor], list[Tensor]]:
        ours, theirs = [], []
        for each in self._parameters:
            state = optimizer.state[each]
            ours += [self.weights[each], self._means[each], self._squares[each], self._steps]
            theirs += [each, state["exp_avg"], state["exp_avg_sq"], state["step"]]
        return ours, theirs
