"""From a hardware profile to what sbatch is asked for."""

import re
from dataclasses import dataclass

from trainshed.config.schema import Hardware
from trainshed.errors import UserError, suggest
from trainshed.launchers.slurm.commands import call

CORES_A_DEVICE = 4


@dataclass(frozen=True)
class Partition:
    cores: int  # of its largest node
    gpu_types: list[str]  # "" for a GPU without a type


def ask_partition(names: str | None) -> Partition:
    rows = [line.split("|") for line in call("sinfo", "-h", "--all", "-o", "%P|%c|%G").splitlines()]
    known = [row[0].rstrip("*") for row in rows]
    for name in names.split(",") if names else ():
        if name not in known:
            raise UserError(f"launcher.partition: Slurm has no {name}. {suggest(name, set(known))}")
    default = [row for row in rows if row[0].endswith("*")] or rows
    chosen = [row for row in rows if row[0].rstrip("*") in names.split(",")] if names else default
    gres = ",".join(row[2] for row in chosen)
    return Partition(
        cores=max((int(row[1].rstrip("+")) for row in chosen), default=1),
        gpu_types=re.findall(r"\bgpu:(?:([^:,(]*[a-zA-Z][^:,(]*|\d+(?=:)):)?\d+", gres),
    )


def resources(profile: Hardware, partition: Partition | None) -> tuple[list[str], list[str]]:
    """Options for sbatch, and notes where the partition falls short of the profile."""
    cores = CORES_A_DEVICE if profile.threads == "auto" else profile.threads
    if partition and profile.threads == "auto":
        cores = max(1, min(cores, partition.cores // profile.devices))
    options = [f"--ntasks-per-node={profile.devices}", f"--cpus-per-task={cores}"]
    has_gpus = bool(partition.gpu_types) if partition else profile.tier != "auto"
    if profile.tier == "cpu" or (profile.tier == "auto" and not has_gpus):
        return options, []
    if not has_gpus:
        problem = f"hardware={profile.name} was asked for, but the partition has no GPU"
        if profile.strict:
            raise UserError(f"{problem}. Set launcher.partition; `sinfo -o '%P %G'` lists them.")
        return options, [f"{problem}. Training on the CPU, with the same batch size."]
    kind = _type_of(profile.card, partition.gpu_types) if profile.card and partition else None
    return [*options, f"--gres=gpu:{f'{kind}:' if kind else ''}{profile.devices}"], []


def _type_of(card: str, types: list[str]) -> str | None:
    """Sites spell a card freely: a100, nvidia_a100-sxm4, rtx_4090. An l40 is no l4."""
    letters = r"[\W_]*".join(map(re.escape, re.findall(r"[a-z]+|\d+", card.lower())))
    pattern = rf"(?<![a-z\d]){letters}(?![a-z\d])"
    return next((name for name in types if re.search(pattern, name.lower())), None)
