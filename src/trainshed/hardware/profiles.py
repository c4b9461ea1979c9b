"""Memory tiers, the profiles in conf/hardware, and how several runs share one machine."""

import math
import re
from dataclasses import replace

import yaml

from trainshed.config.catalog import choices
from trainshed.config.schema import Hardware, Nccl, Tier
from trainshed.hardware.probe import Gpu, Machine

TIERS: tuple[Tier, ...] = ("cpu", "low", "medium", "high", "max")
LEAST_GB: dict[Tier, int] = {"max": 16, "high": 8, "medium": 4, "low": 0}
ALLOWANCE = 0.9  # a card sold as 16 GB may report 15,360 MiB
PROCESS_MIB = 1536  # torch, Lightning and a small model's data


def tier_of(mib: int) -> Tier:
    return next(tier for tier, gb in LEAST_GB.items() if mib >= gb * 1024 * ALLOWANCE)


def profiles() -> list[Hardware]:
    """The built-in profiles: auto, the tiers, then the cards."""
    found = []
    for path in choices("hardware").values():
        keys = yaml.safe_load(path.read_text())
        keys.pop("defaults", None)
        found.append(Hardware(**keys))
    return sorted(found, key=lambda p: (p.card is not None, ("auto", *TIERS).index(p.tier)))


def is_card(gpu: Gpu, card: str) -> bool:
    """Whole words only: an L40 is no L4."""
    return re.search(rf"\b{re.escape(card)}\b", gpu.name, re.IGNORECASE) is not None


def meets(gpu: Gpu, profile: Hardware) -> bool:
    if profile.card:
        return is_card(gpu, profile.card)
    if profile.tier == "auto":
        return True
    return TIERS.index(tier_of(gpu.total_mib)) >= TIERS.index(profile.tier)


def nccl_for(gpu: Gpu) -> Nccl:
    for profile in profiles():
        if profile.card and is_card(gpu, profile.card) and profile.nccl != "auto":
            return profile.nccl
    return "consumer" if "GeForce" in gpu.name else "default"


def runs_that_fit(machine: Machine, profile: Hardware) -> int:
    """With GPUs of its own for each, or else cores of its own."""
    if gpus := _usable(machine, profile):
        processes = len(gpus)
    else:
        processes = machine.cores // (1 if profile.threads == "auto" else profile.threads)
    return max(1, min(processes, machine.memory_mib // PROCESS_MIB) // profile.devices)


def share_of(machine: Machine, profile: Hardware) -> Machine:
    """The part that `profile.share` names. Free memory, which changes, has no say in it."""
    if profile.share is None:
        return machine
    index, count = profile.share
    gpus = _usable(machine, profile)
    pools = max(1, min(count, len(gpus) // profile.devices))
    tenants = math.ceil((count - index % pools) / pools)
    mine = [
        replace(gpu, free_mib=min(gpu.free_mib, gpu.total_mib // tenants))
        for gpu in gpus[index % pools :: pools]
    ]
    return replace(machine, cores=max(1, machine.cores // count), gpus=tuple(mine))


def _usable(machine: Machine, profile: Hardware) -> list[Gpu]:
    if profile.tier == "cpu":
        return []
    named = [gpu for gpu in machine.gpus if meets(gpu, profile)]
    return named if len(named) >= profile.devices else list(machine.gpus)
