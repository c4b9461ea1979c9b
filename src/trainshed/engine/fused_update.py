"""The update of update.py, for many tiny batches in a row.

On a small network, autograd and the optimiser's loop over parameters cost several times the
arithmetic. So the task writes the gradient itself, and AdamW steps on one flat copy of the weights.
The optimiser holds the state between those runs, so checkpoints and schedules see no difference.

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
from torch.optim.adam import adam

from trainshed.contract.workload import Job
from trainshed.engine.compiling import Replayed, uses_graphs
from trainshed.engine.ranks import torch_ranks
from trainshed.engine.step_stats import StepStats, is_not_finite
from trainshed.engine.update import queues_work

Array = Any  # of `FusedUpdate.xp`: an ndarray or a Tensor


class FusedUpdate:
    """`differentiate(*batch)` reads `weights`, overwrites `gradients`, and returns the summed loss.

    It works in full precision, takes each batch whole, and must not make the host wait.
    """

    def __init__(
        self, job: Job, parameters: list[nn.Parameter], differentiate: Callable[..., Array]
    ) -> None:
        self.job, self._ranks, self._differentiate = job, torch_ranks(job), differentiate
        self.xp: Any = torch if queues_work(self._ranks.device) else np
        # The matrices come first: weight decay is for them alone.
        self._parameters: list[Tensor] = sorted(parameters, key=lambda each: each.ndim <= 1)
        sizes = [each.numel() for each in self._parameters]
        flat = torch.empty(4, sum(sizes), device=job.device)
        if not parameters[0].is_meta:  # then the model is only being measured; see memory.py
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
        self._rows = [[row] for row in flat]  # as torch's `adam` takes them
        self._decayed, self._gradient = self.array(flat[0, :decayed]), self.array(flat[1])
        self._steps, self._rate, self._kept = torch.ones(3, device=job.device)
        self._arrays = [self.array(each) for each in (self._steps, flat[3], flat[1])]
        self._clip = job.config.grad_clip or math.inf
        self._update = Replayed(self._on_device) if uses_graphs(job) else self._on_device

    def array(self, tensor: Tensor) -> Array:
        return tensor.numpy() if self.xp is np else tensor

    @contextmanager
    def open(self, optimizer: Optimizer) -> Iterator[None]:
        """Inside, `weights` are current and `run` moves them. The parameters follow at the end."""
        with torch.no_grad(), np.errstate(all="ignore"):  # `StepStats` reports what is not finite
            self._take_from(optimizer)
            with torch.inference_mode() if self.xp is np else nullcontext():  # calls cost less
                yield
            for ours, theirs in self._pairs(optimizer):
                theirs.copy_(ours)

    def run(self, columns: Sequence[Tensor], stats: StepStats) -> None:
        """One update for each `batch_size` rows of the columns."""
        size, arrays = self.job.hardware.batch_size, list(map(self.array, columns))
        batches = [[x[at : at + size] for x in arrays] for at in range(0, len(arrays[0]), size)]
        if self.xp is np:
            figures = torch.tensor([self._on_host(*batch) for batch in batches])
        else:
            figures = torch.stack([x for batch in batches for x in self._update(*batch)])
        stats.add(figures.view(-1, 2), [len(batch[0]) for batch in batches])

    def _on_host(self, *batch: Array) -> tuple[float, float]:
        """The loss and its gradient's norm."""
        count, ranks, gradient = len(batch[0]), self._ranks, self._gradient
        if ranks.size == 1:
            loss = float(self._differentiate(*batch))
        else:
            mine = (ranks.share(torch.from_numpy(x)).numpy() for x in batch)
            (loss,) = ranks.sum_in_place(self._rows[1], float(self._differentiate(*mine)))
        if math.isfinite(loss + (norm := math.sqrt(gradient @ gradient))):
            gradient /= max(norm / self._clip, count)
            self._adamw_on_host()
        return loss, norm

    def _adamw_on_host(self) -> None:
        """By hand, since the overhead of torch's `adam` makes a DQN's step 27% longer."""
        (weights,), (gradient,), (means,), (squares,) = self._rows
        (first, second), rate = self._group["betas"], self._rate_on_host
        steps, squares_array, root = self._arrays
        steps[()] = step = steps.item() + 1
        self._decayed *= 1 - rate * self._group["weight_decay"]
        means.lerp_(gradient, 1 - first)
        squares_array *= second
        squares.addcmul_(gradient, gradient, value=1 - second)
        np.sqrt(squares_array, out=root)  # in the gradient's place, which is free by now
        root /= math.sqrt(1 - second**step)
        root += self._group["eps"]
        weights.addcdiv_(means, gradient, value=-rate / (1 - first**step))

    def _on_device(self, *batch: Tensor) -> tuple[Tensor, Tensor]:
        """The same, without reading a value."""
        loss = self._differentiate(*map(self._ranks.share, batch))
        self._ranks.sum_in_place([self._gradient, loss])
        norm = torch.linalg.vector_norm(self._gradient)
        skip, divisor = is_not_finite(loss + norm), (norm / self._clip).clamp_(min=len(batch[0]))
        # AdamW is Adam after the decay. Done so, it is one call of torch's and not two.
        self._decayed *= torch.maximum(self._kept, skip)
        weights, gradient, means, squares = self._rows
        adam(
            weights,
            gradient,
            means,
            squares,
            [],
            [self._steps],
            fused=True,
            lr=self._rate,
            beta1=self._group["betas"][0],
            beta2=self._group["betas"][1],
            weight_decay=0,
            eps=self._group["eps"],
            amsgrad=False,
            maximize=False,
            grad_scale=divisor,
            found_inf=skip,
        )
        return loss, norm

    def _take_from(self, optimizer: Optimizer) -> None:
        self._group = optimizer.param_groups[0]  # the other differs only in having no decay
        rate = self._rate_on_host = float(np.float32(self._group["lr"]))
        self._rate.fill_(rate)  # tensors, so that a CUDA graph sees them change
        self._kept.fill_(1 - rate * self._group["weight_decay"])
        for each in self._parameters:
            if not optimizer.state[each]:
                zeros = {name: torch.zeros_like(each) for name in ("exp_avg", "exp_avg_sq")}
                optimizer.state[each] = {"step": each.new_zeros(())} | zeros
        for ours, theirs in self._pairs(optimizer):
            ours.copy_(theirs)

    def _pairs(self, optimizer: Optimizer) -> Iterator[tuple[Tensor, Tensor]]:
        for each in self._parameters:
            state = optimizer.state[each]
            yield self._weights[each], each
            yield self._means[each], state["exp_avg"]
            yield self._squares[each], state["exp_avg_sq"]
            yield self._steps, state["step"]


def _shaped(part: Tensor, like: Tensor) -> Tensor:
    """A matrix is stored by columns, which makes the product of a linear layer faster."""
    return part.view(like.shape[::-1]).t()
