"""The processes that train one model together. With one process, every operation is free."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1
    device: torch.device = CPU

    @property
    def is_head(self) -> bool:
        return self.rank == 0

    def share(self, indices: Tensor) -> Tensor:
        """This rank's part of a batch. Nothing is padded, so a part may be empty."""
        return indices if self.size == 1 else indices.tensor_split(self.size)[self.rank]

    def sum(self, *values: float) -> list[float]:
        if self.size == 1:
            return list(values)
        total = torch.tensor(values, dtype=torch.float64, device=self.device)
        dist.all_reduce(total)
        return total.tolist()

    def sum_in_place(self, tensors: list[Tensor]) -> None:
        """One exchange for all the tensors."""
        if self.size > 1:
            flat = torch.cat([tensor.flatten() for tensor in tensors])
            dist.all_reduce(flat)
            for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
                tensor.copy_(part.view_as(tensor))

    def copy_from_head(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            dist.broadcast(tensor, src=0)

    def from_head(self, value: T) -> T:
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, src=0, device=self.device)
        return box[0]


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


@contextmanager
def joined(*, devices: int, on_gpu: bool) -> Iterator[Ranks]:
    """Join the other processes that torchrun started, if there are any."""
    local_rank = int(os.environ["LOCAL_RANK"]) if devices > 1 else 0
    device = torch.device("cuda", local_rank) if on_gpu else CPU
    if on_gpu:
        torch.cuda.set_device(device)
    if devices == 1:
        yield Ranks(device=device)
        return
    dist.init_process_group("nccl" if on_gpu else "gloo")
    yield Ranks(dist.get_rank(), dist.get_world_size(), device)
    dist.destroy_process_group()  # not after an error: it could wait for a rank that never comes
