"""Memory tiers, and the profiles in conf/hardware."""

import re

import yaml

from trainshed.config.catalog import choices
from trainshed.config.schema import Hardware, Nccl, Tier
from trainshed.hardware.probe import Gpu

TIERS: tuple[Tier, ...] = ("cpu", "low", "medium", "high", "max")
LEAST_GB: dict[Tier, int] = {"max": 16, "high": 8, "medium": 4, "low": 0}
ALLOWANCE = 0.9  # a card sold as 16 GB may report 15,360 MiB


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
