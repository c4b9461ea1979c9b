"""Join the other processes that torchrun's agents started, on this machine or on several."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.distributed import PrefixStore, Store  # type: ignore[attr-defined]

from trainshed.distributed.stores import store_for
from trainshed.engine.ranks import CPU, Cluster, Member, TorchRanks
from trainshed.hardware.choice import Choice
from trainshed.runs.nodes import Node

# A rank may wait for hours while another prepares data or runs a callback. A dead node is noticed
# by its agent's heartbeat, and a hang by the supervisor.
TIMEOUT = timedelta(days=7)


@contextmanager
def join_ranks(hardware: Choice, node: Node | None) -> Iterator[TorchRanks]:
    together = node is not None or hardware.devices > 1
    local_rank = int(os.environ["LOCAL_RANK"]) if together else 0
    device = torch.device("cuda", local_rank) if hardware.gpus else CPU
    if hardware.gpus:
        torch.cuda.set_device(device)
        torch.backends.cudnn.allow_tf32 = False  # or an LSTM would use it even in 32-true
    if not together:
        yield TorchRanks(device=device)
        return
    if node:
        yield _join_cluster(node, local_rank, hardware, device)
    else:
        backend, size = "nccl" if hardware.gpus else "gloo", int(os.environ["WORLD_SIZE"])
        store = store_for(None, TIMEOUT)
        dist.init_process_group(
            backend, store=store, rank=local_rank, world_size=size, timeout=TIMEOUT
        )
        yield TorchRanks(local_rank, size, device)
    dist.destroy_process_group()  # not after an error: it could wait for a rank that never comes


def _join_cluster(
    node: Node, local_rank: int, hardware: Choice, device: torch.device
) -> TorchRanks:
    """The ranks are numbered anew, the head's first: Lightning and callbacks expect it at 0."""
    me = Member(
        node=node.name,
        head=node.head,
        local_rank=local_rank,
        weight=node.weight,
        device=hardware.gpus[local_rank].name if hardware.gpus else "cpu",
        precision=hardware.precision,
    )
    store, members = _introduce(me, node)
    if not members[0].head:
        raise dist.DistError("The head is not among the nodes.")
    rank, size, backend = members.index(me), len(members), backend_for(members)
    os.environ["RANK"] = str(rank)
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=TIMEOUT)
    cluster = Cluster(members, node.sync, backend, shares=[1.0] * size, checks=node.checks)
    ranks = TorchRanks(rank, size, device, cluster)
    return replace(ranks, island=_island(ranks, cluster)) if node.sync.sync != "ddp" else ranks


def _introduce(me: Member, node: Node) -> tuple[Store, list[Member]]:
    store = PrefixStore("trainshed", store_for(node, TIMEOUT))
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    store.set(f"member/{rank}", me.model_dump_json())
    members = [Member.model_validate_json(store.get(f"member/{each}")) for each in range(size)]
    return store, sorted(members, key=lambda each: (not each.head, each.node, each.local_rank))


def backend_for(members: list[Member]) -> str:
    return "gloo" if any(member.device == "cpu" for member in members) else "nccl"


def _island(ranks: TorchRanks, cluster: Cluster) -> TorchRanks:
    island = TorchRanks(device=ranks.device, waits=ranks.waits)
    for together in cluster.nodes.values():  # every rank must take part in making every group
        if len(together) > 1:
            backend = backend_for([cluster.members[rank] for rank in together])
            group = dist.new_group(together, TIMEOUT, backend)
            if ranks.rank in together:
                place = together.index(ranks.rank)
                island = replace(island, rank=place, size=len(together), group=group)
    return island
