"""CUDA graphs, for work whose kernels are so small that launching them is the cost."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

from trainshed.contract.workload import Job

WARM_UP_CALLS = 3  # libraries set themselves up in the first calls, which a capture forbids


def uses_graphs(job: Job) -> bool:
    return (
        job.config.hardware.compile
        and torch.device(job.device).type == "cuda"
        and job.ranks.size == 1
    )


class Replayed:
    """A function of tensors that is captured once for each shape, and then replayed.

    All else that it reads or writes must stay at its address; Python numbers are frozen.
    """

    def __init__(self, function: Callable[..., Sequence[Tensor]]) -> None:
        self._function, self._calls = function, Counter[Any]()
        self._graphs: dict[Any, tuple[torch.cuda.CUDAGraph, list[Tensor], Sequence[Tensor]]] = {}

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        shapes = _shapes(inputs)
        self._calls[shapes] += 1
        if self._calls[shapes] <= WARM_UP_CALLS:
            with _side_stream():
                return self._function(*inputs)
        if shapes not in self._graphs:
            graph, places = torch.cuda.CUDAGraph(), [each.clone() for each in inputs]
            with torch.cuda.graph(graph):  # records, and runs nothing
                self._graphs[shapes] = graph, places, self._function(*places)
        graph, places, outputs = self._graphs[shapes]
        torch._foreach_copy_(places, list(inputs))
        graph.replay()
        return [each.clone() for each in outputs]


def graphed(network: nn.Module, batch: int) -> Callable[..., Any]:
    """The network's forward and backward as graphs, for batches of that size. Others run plain."""
    plain, captured = network.forward, dict[Any, Callable[..., Any]]()

    def forward(*inputs: Any) -> Any:
        shapes = _shapes(tree_leaves(inputs))
        if not captured and shapes[0][0] == batch:
            captured[shapes] = _capture(network, plain, inputs)
        return captured.get(shapes, plain)(*inputs)

    return forward


def _capture(network: nn.Module, forward: Callable[..., Any], inputs: Any) -> Callable[..., Any]:
    device = tree_leaves(inputs)[0].device
    kind = device.type
    dtype, enabled = torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)
    holder: Any = nn.ModuleList([network])  # torch replaces this one's forward
    # Autocast is for the forward alone: around the capture it would round the backward too.
    holder.forward = torch.autocast(kind, dtype, enabled, cache_enabled=False)(forward)
    with (
        torch.autocast(kind, enabled=False),
        # The warm-up draws dropout, and a resumed run warms up at another step.
        torch.random.fork_rng([device] if kind == "cuda" else []),
    ):
        fast = torch.cuda.make_graphed_callables(
            holder, tree_map(torch.clone, inputs), WARM_UP_CALLS, allow_unused_input=True
        )
    for parameter in filter(lambda each: each.requires_grad, network.parameters()):
        # Or .grad would be the graph's own memory, which the next micro-batch overwrites.
        parameter.register_hook(lambda gradient: None if gradient is None else gradient.clone())
    return fast


def _shapes(tensors: Sequence[Tensor]) -> tuple[torch.Size, ...]:
    return tuple(each.shape for each in tensors)


@contextmanager
def _side_stream() -> Iterator[None]:
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    side.wait_stream(main)
    with torch.cuda.stream(side):
        yield
    main.wait_stream(side)
