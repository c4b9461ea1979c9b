"""Several runs on one machine: how many fit, and what each gets."""

import math
from dataclasses import replace

from trainshed.config.schema import Hardware
from trainshed.hardware.probe import Gpu, Machine
from trainshed.hardware.profiles import meets

PROCESS_MIB = 1536  # torch, Lightning and a small model's data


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
