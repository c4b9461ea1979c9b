"""The processes that train one model together. With one process, every operation is free."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from pydantic import BaseModel
from torch import Tensor

from trainshed.engine.messages import decode, encode
from trainshed.runs.nodes import Sync

T = TypeVar("T")
CPU = torch.device("cpu")


class Member(BaseModel, frozen=True):
    """What each rank of a cluster tells the others as they join."""

    node: str
    head: bool  # the node is; its first rank writes the run
    local_rank: int
    weight: float | None
    device: str  # a card's name, or "cpu"
    precision: str


@dataclass
class Cluster:
    """What ranks on several machines have besides. Its lists have one entry for each rank."""

    members: list[Member]
    sync: Sync
    backend: str
    shares: list[float]  # of each batch; only their ratios count
    checks: dict[str, dict[str, Any]] = field(default_factory=dict)  # the launcher's, by node
    records: list[dict[str, Any]] = field(default_factory=list)  # the phases of each fit

    @property
    def nodes(self) -> dict[str, list[int]]:
        """The ranks of each node, the head's first."""
        nodes: dict[str, list[int]] = {}
        for rank, member in enumerate(self.members):
            nodes.setdefault(member.node, []).append(rank)
        return nodes


@dataclass
class Waits:
    """The exchanges of one process, and the time that it spent in them."""

    count: int = 0
    seconds: float = 0.0

    @contextmanager
    def timed(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.count += 1
        self.seconds += time.perf_counter() - began


@dataclass(frozen=True)
class TorchRanks:
    rank: int = 0  # the head is always 0; see joining.py
    size: int = 1
    device: torch.device = CPU
    cluster: Cluster | None = None
    group: dist.ProcessGroup | None = None  # None: all the processes
    island: "TorchRanks | None" = None  # under local SGD, the ranks of this node
    waits: Waits = field(default_factory=Waits)

    @property
    def is_head(self) -> bool:
        return self.rank == 0

    def share(self, indices: Tensor) -> Tensor:
        """This rank's part of a batch. Nothing is padded, so a part may be empty."""
        if self.size == 1:
            return indices
        if not self.cluster:
            return indices.tensor_split(self.size)[self.rank]
        edges = [0.0, *accumulate(self.cluster.shares)]
        start, end = (round(len(indices) * e / edges[-1]) for e in edges[self.rank : self.rank + 2])
        return indices[start:end]

    def sum(self, *values: float) -> list[float]:
        return self.sum_in_place([], *values)

    def sum_in_place(self, tensors: Sequence[Tensor], *values: float) -> list[float]:
        """One exchange for all the tensors and the values, whose sums are returned."""
        if self.size == 1:
            return list(values)
        total = torch.tensor(values, dtype=torch.float64, device=self._wire)
        flat = torch.cat([t.flatten() for t in tensors]).to(self._wire) if tensors else total[:0]
        with self.waits.timed():  # side by side, so that a slow link's delay is paid once
            sent = (each for each in (total, flat) if len(each))
            for work in [dist.all_reduce(each, group=self.group, async_op=True) for each in sent]:
                work.wait()
            sums = total.tolist()
        if tensors:
            for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
                tensor.copy_(part.view_as(tensor))
        return sums

    def gather(self, *values: float) -> list[list[float]]:
        """The values of every rank."""
        table = torch.zeros(self.size, len(values), dtype=torch.float64)
        table[self.rank] = torch.tensor(values, dtype=torch.float64)
        self.sum_in_place([table])
        return table.tolist()

    def copy_from_head(self, tensors: Iterable[Tensor]) -> None:
        if self.size == 1 or not (pairs := [(each, each.to(self._wire)) for each in tensors]):
            return
        with self.waits.timed():
            for work in [dist.broadcast(sent, src=0, async_op=True) for _, sent in pairs]:
                work.wait()
        for tensor, sent in pairs:
            if sent is not tensor:
                tensor.copy_(sent)

    def from_head(self, value: T) -> T:
        return self.from_rank(0, value)

    def from_rank(self, source: int, value: T) -> T:
        """The value of one rank, on all. It must be plain data; see messages.py."""
        if self.size == 1:
            return value
        is_source = self.rank == source
        message = encode(value).to(self._wire) if is_source else self._buffer(0)
        length = torch.tensor([len(message)], device=self._wire)
        dist.broadcast(length, source)
        message = message if is_source else self._buffer(int(length))
        dist.broadcast(message, source)
        return value if is_source else decode(message.cpu())

    def to_head(self, value: T) -> list[T]:
        """On the head, the value of every rank; on the others, nothing."""
        if self.size == 1:
            return [value]
        message = encode(None if self.is_head else value)
        longest = max(length for (length,) in self.gather(len(message)))
        padded = self._buffer(int(longest))
        padded[: len(message)] = message
        received = [torch.empty_like(padded) for _ in range(self.size)] if self.is_head else None
        dist.gather(padded, received, dst=0)
        return [value, *(decode(each.cpu()) for each in received[1:])] if received else []

    def _buffer(self, length: int) -> Tensor:
        return torch.zeros(length, dtype=torch.uint8, device=self._wire)

    @property
    def _wire(self) -> torch.device:
        """Where tensors must be to travel: a GPU node talks to CPU nodes through gloo."""
        return self.device if dist.get_backend(self.group) == "nccl" else CPU


def cuda_works() -> bool:
    """A card that is too old for this build of torch is "available" and fails its first kernel."""
    if not torch.cuda.is_available():
        return False
    try:
        torch.ones(1, device=f"cuda:{os.environ.get('LOCAL_RANK', 0)}").add(1).item()
    except RuntimeError as error:
        if "no kernel image" not in str(error):
            raise
        return False
    return True
